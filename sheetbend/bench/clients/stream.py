"""The forwarder's connections over TCP, extended so that they send in batches and can end in every way."""

import asyncio
import socket
import struct
from contextlib import suppress

from sheetbend.bench.clients.h2_gets import GetEngine
from sheetbend.bench.clients.http import DohGets
from sheetbend.bench.clients.peer import BenchPeer
from sheetbend.bench.clients.session import UNLIMITED, BenchConnection
from sheetbend.bench.clients.tls import OpenSslChannel
from sheetbend.bench.plan import ClientEnding
from transports.client.connection import ConnectionOwner
from transports.client.http2 import Http2Connection
from transports.client.sockets import family_of, from_error
from transports.client.stream import StreamConnection
from transports.client.tcp import TcpConnection
from transports.framing import frame

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class BenchStream(StreamConnection, BenchConnection):
    _writable = True

    def begin(self, peer: BenchPeer) -> None:
        self._queued: list[bytes] = []
        self.tls = self._channel = OpenSslChannel(peer) if peer.target.endpoint.encrypted else None

    def established(self) -> None:
        self.resumed = bool(self._channel and self._channel.resumed)
        super().established()

    def write(self, data: bytes) -> None:
        self._queued.append(data)

    def flush(self) -> None:
        if self._queued and self._writable:
            super().write(b"".join(self._queued))
        self._queued.clear()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self.owner.dispatch()

    def end(self, ending: ClientEnding) -> None:
        assert self._transport
        self.flush()
        if ending is ClientEnding.CLOSE_NOTIFY and self._channel:
            self._write(self._channel.goodbye())
        elif ending is ClientEnding.HALF_CLOSE and not self._transport.is_closing():
            with suppress(OSError):  # a reset that is already here reports itself through connection_lost
                self._transport.write_eof()
        elif ending is ClientEnding.ABORT:
            # uvloop holds writes until the end of this turn of the loop, and the queries must leave before the RST.
            self.loop.call_later(0.001, self.abort)
        self._writable = ending not in (ClientEnding.CLOSE_NOTIFY, ClientEnding.HALF_CLOSE, ClientEnding.ABORT)

    async def stall(self, seconds: float, query: bytes) -> None:
        assert self._transport
        self._transport.pause_reading()
        await asyncio.sleep(seconds)
        self.transmit(query)
        self.flush()
        await asyncio.sleep(0.05)  # a server that has closed its socket now resets the connection
        self._transport.resume_reading()

    def close(self) -> None:
        self.flush()
        super().close()
        if self._channel:
            self._channel.keep_ticket()

    def abort(self) -> None:
        self._writable = False
        if self._transport and not self._transport.is_closing():
            with suppress(OSError):
                sock = self._transport.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self._transport.abort()
        elif not self._transport:
            super().close()

    def _write(self, data: bytes) -> None:
        if self._writable:
            super()._write(data)

    async def _connect(self, address: str, port: int) -> None:
        if not self.prepare:
            return await super()._connect(address, port)
        try:
            with socket.socket(family_of(address)) as sock:
                sock.setblocking(False)
                self.prepare(sock)
                await self.loop.sock_connect(sock, (address, port))
                await self.loop.create_connection(lambda: self, sock=sock.dup())
        except OSError as error:
            self.ended(from_error(error))


class BenchTcp(TcpConnection, BenchStream):
    limit = UNLIMITED

    def __init__(self, owner: ConnectionOwner, peer: BenchPeer) -> None:
        super().__init__(owner, peer.target.address, peer.port, None)
        self.begin(peer)

    def transmit(self, wire: bytes) -> int:
        key, query = self.numbered(wire)
        self._queued.append(frame(query))
        return key


class BenchHttp2(Http2Connection, BenchStream):
    _h2: GetEngine

    def __init__(self, owner: ConnectionOwner, peer: BenchPeer) -> None:
        super().__init__(owner, peer.target.endpoint, peer.target.address, None)
        self._posts = DohGets(self, peer.target.endpoint)
        settings, self._h2 = self._h2.local_settings, GetEngine()
        self._h2.local_settings = settings
        self.begin(peer)

    @property
    def limit(self) -> int:
        return self._h2.remote_settings.max_concurrent_streams

    def transmit(self, wire: bytes) -> int:
        return self._h2.get(self._posts.request(wire)[0])

    def abandon(self, key: int) -> None:
        """Forgets a stream that has ended or was refused. Only `cancel` resets one."""
        self._posts.forget(key)

    def cancel(self, key: int) -> None:
        super().abandon(key)

    def flush(self) -> None:
        if data := self._h2.data_to_send():
            self.write(data)
        super().flush()

    def end(self, ending: ClientEnding) -> None:
        if ending is ClientEnding.GOAWAY:
            self._h2.send_goaway(0)
        super().end(ending)
