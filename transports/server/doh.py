"""DNS over HTTP (RFC 8484), whatever the HTTP version: from a request to a query, and the headers of a response."""

import binascii
from http import HTTPStatus
from urllib.parse import unquote_to_bytes

from boundary.items import Client
from boundary.networks import within
from transports.endpoint import Endpoint
from transports.framing import LARGEST_MESSAGE, is_query
from transports.http_fields import Headers
from transports.server.frontend import Frontend
from transports.server.proxy import forwarded_client

MEDIA_TYPE = b"application/dns-message"

_FROM_URL_ALPHABET = bytes.maketrans(b"-_+/=", b"+/!!!")
_PADDING = (b"", b"===", b"==", b"=")


class HttpRefusal(Exception):
    """An HTTP request gets this status, and no query is accepted."""

    body = b""

    def __init__(self, status: HTTPStatus) -> None:
        self.status = status


class AcmeResponse(HttpRefusal):
    """The request is a certificate authority's HTTP-01 challenge, and gets this body in place of a DNS answer."""

    def __init__(self, body: bytes) -> None:
        super().__init__(HTTPStatus.OK)
        self.body = body


class BadLength(HttpRefusal):
    """The body's length is not the declared one, which makes an HTTP/2 or HTTP/3 request malformed."""

    def __init__(self) -> None:
        super().__init__(HTTPStatus.BAD_REQUEST)


class DohRequest:
    """One DoH request, in any HTTP version. Its constructor and methods raise HttpRefusal as soon as a fault shows."""

    __slots__ = ("_length", "_message", "body", "client")

    def __init__(self, headers: Headers, client: Client, endpoint: Endpoint, frontend: Frontend) -> None:
        """`headers` have names in lower case, and include `:method` and `:path`."""
        fields = dict(headers)
        method, target = fields.get(b":method"), fields.get(b":path")
        if method == b"CONNECT":  # which has no path
            raise HttpRefusal(HTTPStatus.METHOD_NOT_ALLOWED)
        if not method or not target:
            raise HttpRefusal(HTTPStatus.BAD_REQUEST)
        raw_path, _, parameters = target.partition(b"?")
        path = raw_path.decode("latin-1")
        if path != endpoint.path:
            if endpoint.scheme != "h3" and method == b"GET" and frontend.tls and path in frontend.tls.challenges.pages:
                raise AcmeResponse(frontend.tls.challenges.pages[path])
            base, _, last = path.rpartition("/")
            if base != endpoint.path or not (last in frontend.doh_groups or last.lower() in frontend.client_ids):
                raise HttpRefusal(HTTPStatus.NOT_FOUND)
        self.body = bytearray()
        self._length = _declared_length(fields[b"content-length"]) if b"content-length" in fields else None
        if method == b"GET":
            self._message: bytes | None = _from_parameters(parameters)
        elif method != b"POST":
            raise HttpRefusal(HTTPStatus.METHOD_NOT_ALLOWED)
        elif (
            fields.get(b"content-type", b"").partition(b";")[0].strip().lower() != MEDIA_TYPE
            or fields.get(b"content-encoding", b"").lower() not in (b"", b"identity")  # RFC 9110 §8.4
        ):
            raise HttpRefusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        else:
            self._message = None
        self.client = client if client.path == path else client._replace(path=path)
        if frontend.proxy.headers_from and within(client.address, frontend.proxy.headers_from):
            try:
                address = forwarded_client(headers, frontend.proxy.headers_from)
            except ValueError:
                raise HttpRefusal(HTTPStatus.BAD_REQUEST) from None
            # The proxy has taken the TLS off, so its client's padding deserves ours.
            self.client = self.client._replace(address=address or client.address, encrypted=True)

    def add(self, data: bytes | bytearray) -> None:
        if len(self.body) + len(data) > LARGEST_MESSAGE:
            raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        self.body += data

    def message(self) -> bytes:
        """Returns the DNS query, once the request is whole."""
        message = bytes(self.body) if self._message is None else self._message
        if self._length not in (None, len(self.body)):
            raise BadLength
        if not is_query(message):
            raise HttpRefusal(HTTPStatus.BAD_REQUEST)
        return message


def answer_headers(length: int, lifetime: int, h3_port: int = 0) -> Headers:
    """Returns the header fields of a response with a DNS answer, without the status."""
    return [*content_headers(length, h3_port), cache_control(lifetime)]


def content_headers(length: int, h3_port: int) -> Headers:
    headers = [(b"content-type", MEDIA_TYPE), (b"content-length", b"%d" % length)]
    return [*headers, (b"alt-svc", b'h3=":%d"' % h3_port)] if h3_port else headers


def cache_control(lifetime: int) -> tuple[bytes, bytes]:
    """Returns the field that keeps HTTP caches from holding an answer past its TTL (RFC 8484 §5.1)."""
    return b"cache-control", b"max-age=%d" % lifetime


def refusal_headers(status: HTTPStatus, length: int = 0) -> Headers:
    """Returns the header fields of a response without a DNS answer, without the status."""
    headers = [(b"content-length", b"%d" % length)]
    return [*headers, (b"allow", b"GET, POST")] if status is HTTPStatus.METHOD_NOT_ALLOWED else headers


def _declared_length(value: bytes) -> int:
    if not value.isdigit():
        raise BadLength
    if len(value) > 20 or int(value) > LARGEST_MESSAGE:
        raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return int(value)


def from_base64url(text: bytes) -> bytes:
    """Decodes base64url without padding. Returns empty bytes for any other text."""
    try:
        return binascii.a2b_base64(text.translate(_FROM_URL_ALPHABET) + _PADDING[len(text) & 3], strict_mode=True)
    except binascii.Error:
        return b""


def _from_parameters(parameters: bytes) -> bytes:
    """Returns the query in a GET's `dns` parameter. It should have no padding, but some clients send that anyway."""
    for parameter in parameters.split(b"&"):
        if parameter.startswith(b"dns="):
            text = (unquote_to_bytes(parameter) if b"%" in parameter else parameter)[4:].rstrip(b"=")
            if message := from_base64url(text):
                return message
            break
    raise HttpRefusal(HTTPStatus.BAD_REQUEST)
