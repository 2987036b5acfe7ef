"""DoH by GET (RFC 8484 §4.1), as browsers and caches prefer. The forwarder's client sends POST."""

from base64 import urlsafe_b64encode

from transports.client.connection import UpstreamConnection
from transports.client.doh import DohPosts
from transports.endpoint import Endpoint

BAD_STATUS = "HTTP status"


def request_path(path: str, query: bytes) -> str:
    return f"{path}{'&' if '?' in path else '?'}dns={urlsafe_b64encode(query).rstrip(b'=').decode()}"


class DohGets(DohPosts):
    def __init__(self, connection: UpstreamConnection, server: Endpoint) -> None:
        super().__init__(connection, server)
        fields = dict(self._headers)
        self._path = fields[b":path"].decode()
        self._before = [(b":method", b"GET"), (b":scheme", fields[b":scheme"]), (b":authority", fields[b":authority"])]
        self._after = (b"accept", fields[b"accept"])

    def request(self, wire: bytes) -> tuple[list[tuple[bytes, bytes]], bytes]:
        return [*self._before, (b":path", request_path(self._path, wire).encode()), self._after], b""
