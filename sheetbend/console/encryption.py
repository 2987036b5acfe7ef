"""TLS for the admin port, with the certificates of the DNS listeners."""

import asyncio
from typing import Any

from transports.server.tls import ServerTls, TlsSession

HANDSHAKE = b"\x16"
"""The first byte of a TLS connection. No HTTP request begins with it."""


class OptionalTls:
    """Stands in for a connection's transport, and encrypts if the client has begun with a TLS handshake."""

    def __init__(self, transport: asyncio.Transport, tls: ServerTls | None) -> None:
        self._transport, self._tls = transport, tls
        self.session: TlsSession | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def receive(self, data: bytes) -> bytes:
        """Returns the plain text that has arrived, which may be none."""
        if self._tls and data.startswith(HANDSHAKE):
            self.session = self._tls.accept((b"http/1.1",))
        self._tls = None
        if not self.session:
            return data
        plain = self.session.decrypt(data)
        self._transport.write(self.session.output())
        if self.session.failed:
            self._transport.close()
            return b""
        return plain

    def write(self, data: bytes) -> None:
        self._transport.write(self.session.encrypt(data) if self.session else data)

    def close(self) -> None:
        if self.session and not self._transport.is_closing():
            self._transport.write(self.session.close_notify())
        self._transport.close()
