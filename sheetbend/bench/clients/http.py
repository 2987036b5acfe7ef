"""DoH's requests and responses (RFC 8484), for HTTP/2 and HTTP/3 alike."""

from base64 import urlsafe_b64encode
from collections.abc import Iterable

from transports.endpoint import Endpoint

BAD_STATUS = "HTTP status"


def request_path(endpoint: Endpoint, query: bytes) -> str:
    encoded = urlsafe_b64encode(query).rstrip(b"=").decode()
    return f"{endpoint.path}{'&' if '?' in endpoint.path else '?'}dns={encoded}"


def request_headers(endpoint: Endpoint, query: bytes) -> list[tuple[bytes, bytes]]:
    authority = f"{endpoint.server_name}:{endpoint.port}" if endpoint.server_name else endpoint.authority
    return [
        (b":method", b"GET"),
        (b":scheme", b"https" if endpoint.encrypted else b"http"),
        (b":authority", authority.encode()),
        (b":path", request_path(endpoint, query).encode()),
        (b"accept", b"application/dns-message"),
    ]


class Responses:
    """Those that have begun to arrive, by stream."""

    def __init__(self) -> None:
        self._status: dict[int, bytes] = {}
        self._body: dict[int, bytes] = {}

    def add_headers(self, stream: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        if status := dict(headers).get(b":status"):
            self._status[stream] = status

    def add_data(self, stream: int, data: bytes) -> None:
        self._body[stream] = (self._body.get(stream, b"") + data)[:65_535]

    def finish(self, stream: int) -> bytes | str:
        """The DNS message, or why there is none."""
        status, body = self._status.pop(stream, b""), self._body.pop(stream, b"")
        return body if status.startswith(b"2") else f"{BAD_STATUS} {status.decode() if status.isdigit() else 'missing'}"

    def discard(self, stream: int) -> None:
        self.finish(stream)
