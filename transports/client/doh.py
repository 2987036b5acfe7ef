"""A client's side of DNS over HTTP (RFC 8484), whatever the HTTP version."""

from collections.abc import Sequence
from urllib.parse import quote

from boundary.exchange import Cause, Failure
from transports.client.connection import UpstreamConnection
from transports.client.trust import expected_name
from transports.endpoint import DEFAULT_PORTS, Endpoint
from transports.framing import LARGEST_MESSAGE

_MEDIA_TYPE = b"application/dns-message"
_GREATEST_AGE = 2**31
"""RFC 9111 §1.2.2."""


class DohPosts:
    """The POST requests of one DoH connection, and their responses as they arrive."""

    def __init__(self, connection: UpstreamConnection, server: Endpoint) -> None:
        self._connection = connection
        self._bodies: dict[int, bytearray] = {}
        self._ages: dict[int, int] = {}
        host = expected_name(server)
        authority = f"[{host}]" if ":" in host else host
        if server.port != DEFAULT_PORTS[server.scheme]:
            authority += f":{server.port}"
        self._headers = [
            (b":method", b"POST"),
            (b":scheme", b"https" if server.encrypted else b"http"),
            (b":authority", authority.encode()),
            (b":path", quote(server.path, safe="/?&=%:@+,;!$'()*").encode()),
            (b"accept", _MEDIA_TYPE),
            (b"content-type", _MEDIA_TYPE),
        ]

    def request(self, wire: bytes) -> tuple[list[tuple[bytes, bytes]], bytes]:
        """Returns the headers and the body that carry a query. Its message ID is set to zero (§4.1)."""
        return [*self._headers, (b"content-length", b"%d" % len(wire))], b"\0\0" + wire[2:]

    def headers(self, stream_id: int, headers: Sequence[tuple[bytes, bytes]]) -> None:
        status = dict(headers).get(b":status", b"")
        if stream_id not in self._connection.pending or stream_id in self._bodies or status.startswith(b"1"):
            return
        if status.startswith(b"2"):
            self._bodies[stream_id] = bytearray()
            self._ages[stream_id] = _age(headers)
        else:
            self._connection.heard()
            self._refuse(stream_id, f"HTTP status {status[:3].decode() if status.isdigit() else 'missing'}")

    def data(self, stream_id: int, data: bytes) -> None:
        if (body := self._bodies.get(stream_id)) is not None:
            body += data
            if len(body) > LARGEST_MESSAGE:
                self._refuse(stream_id, "longer than any DNS message")

    def end(self, stream_id: int) -> None:
        self._connection.replied(stream_id, bytes(self._bodies.pop(stream_id, b"")), age=self._ages.pop(stream_id, 0))

    def forget(self, stream_id: int) -> None:
        self._bodies.pop(stream_id, None)
        self._ages.pop(stream_id, None)

    def _refuse(self, stream_id: int, reason: str) -> None:
        self._connection.abandon(stream_id)
        self._connection.failed(stream_id, Failure(Cause.BAD_REPLY, reason))


def _age(headers: Sequence[tuple[bytes, bytes]]) -> int:
    """Returns a response's `age`.

    Of several values the first counts, and one that is no number is ignored (RFC 9111 §5.1).
    """
    for name, value in headers:
        if name == b"age":
            first = value.partition(b",")[0].strip()
            return min(int(first.lstrip(b"0")[:11] or 0), _GREATEST_AGE) if first.isdigit() else 0
    return 0
