"""A TCP connection to an upstream, with or without TLS. DNS over TCP, DoT and DoH are built on it."""

import asyncio
import socket
import sys
from abc import abstractmethod
from contextlib import suppress
from typing import Protocol, cast

from boundary.exchange import Cause, Failure
from transports.client.connection import ConnectionOwner, UpstreamConnection
from transports.client.sockets import from_error
from transports.client.tls import TlsChannel, TlsPeer

UNREAD_BYTES = 2**20
"""A server that leaves this much unread has stopped reading."""


class TlsLayer(Protocol):
    """The calls that a connection makes on its TLS, which `TlsChannel` provides."""

    verified: bool
    failure: Failure | None

    @property
    def alpn(self) -> str | None: ...

    def decrypt(self, data: bytes) -> bytes: ...

    def encrypt(self, data: bytes) -> bytes: ...

    def output(self) -> bytes: ...

    def goodbye(self) -> bytes: ...


class StreamConnection(UpstreamConnection, asyncio.Protocol):
    """The base of the connections over TCP. It connects, and encrypts and decrypts if there is TLS."""

    def __init__(self, owner: ConnectionOwner, address: str, port: int, peer: TlsPeer | None) -> None:
        super().__init__(owner)
        self.tls: TlsLayer | None = TlsChannel(peer) if peer else None
        self.closed = False
        self._opened = False
        self._transport: asyncio.Transport | None = None
        self._connecting = self.loop.create_task(self._connect(address, port), name="connect to an upstream")

    @abstractmethod
    def opened(self) -> None:
        """Is called once the server is verified, and may be written to."""

    @abstractmethod
    def received(self, data: bytes) -> None: ...

    def write(self, data: bytes) -> None:
        if data:
            self._write(self.tls.encrypt(data) if self.tls else data)

    def close(self) -> None:
        self.closed = True
        if self._transport is None:
            self._connecting.cancel()
            return
        if self.tls:
            self._write(self.tls.goodbye())
        if self._transport.get_write_buffer_size():
            self._transport.abort()
        else:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.closed:
            self._transport.abort()
        else:
            self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        if self.tls:
            data = self.tls.decrypt(data)
            self._write(self.tls.output())
        if not self._opened and (not self.tls or self.tls.verified):
            self._opened = True
            self.opened()
        if data and not self.closed:
            self.received(data)
        if self.tls and self.tls.failure:
            self._lost(self.tls.failure)
        elif self.pending and not self.closed:
            self._acknowledge()

    def eof_received(self) -> None:
        self._lost(Failure(Cause.INTERRUPTED, "closed by the server"))

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost(from_error(exc, Cause.INTERRUPTED) if isinstance(exc, OSError) else Failure(Cause.INTERRUPTED))

    def _acknowledge(self) -> None:
        """Has the kernel acknowledge at once.

        A server with Nagle's algorithm holds its next reply until then, which could otherwise take 40 ms.
        """
        if sys.platform == "linux" and self._transport:
            with suppress(OSError):
                self._transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _lost(self, failure: Failure) -> None:
        if not self.ready and failure.cause is Cause.INTERRUPTED:
            failure = Failure(Cause.UNREACHABLE, f"{failure.detail or 'closed'} during the handshake")
        self.ended(failure)

    def _write(self, data: bytes) -> None:
        if data and self._transport and not self._transport.is_closing():
            self._transport.write(data)
            if self._transport.get_write_buffer_size() > UNREAD_BYTES:
                self._transport.abort()

    async def _connect(self, address: str, port: int) -> None:
        try:
            await self.loop.create_connection(lambda: self, address, port)
        except OSError as error:
            self.ended(from_error(error))
