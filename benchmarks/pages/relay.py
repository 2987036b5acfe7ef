"""Puts distance and loss between a resolver and the real servers that answer it, and notes what passes."""

import asyncio
import math
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import cycle
from random import Random

from benchmarks.pages.faults import spoil
from benchmarks.pages.tally import Traffic
from benchmarks.pages.world import Level, NameServer

LOOPBACK = "127.0.0.1"

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Backend:
    """A server on loopback that is asked over one UDP socket."""

    def __init__(self, port: int) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.connect((LOOPBACK, port))
        self._ids = cycle(number.to_bytes(2) for number in range(2**16))
        self._waiting: dict[bytes, tuple[bytes, Callable[[bytes], object]]] = {}
        self.port = port
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def send(self, query: bytes, done: Callable[[bytes], object]) -> None:
        self._waiting[ours := next(self._ids)] = query[:2], done
        with suppress(ConnectionError):  # the run is over
            self._socket.send(ours + query[2:])

    async def ask(self, query: bytes) -> bytes:
        replies: asyncio.Queue[bytes] = asyncio.Queue()
        self.send(query, replies.put_nowait)
        return await replies.get()

    def _read(self) -> None:
        try:
            reply = self._socket.recv(65535)
        except ConnectionError:
            return
        if waiting := self._waiting.pop(reply[:2], None):
            waiting[1](waiting[0] + reply[2:])


class Relay:
    """Only datagrams are lost. A TCP connection takes one more round trip to open."""

    def __init__(self, traffic: Traffic, loss: float, random: Random) -> None:
        self._traffic, self._loss, self._random = traffic, loss, random
        self.halfway = math.inf
        """The loop's time at which some servers change."""
        self._connections: list[object] = []
        """Their tasks, which asyncio would not keep alive."""
        self._loop = asyncio.get_running_loop()

    async def serve_name_server(self, address: str, server: NameServer, backends: Mapping[Level, Backend]) -> None:
        listener = socket.socket(type=socket.SOCK_DGRAM)
        listener.bind((address, 53))
        self._loop.add_reader(listener, self._datagram, listener, server, backends)
        if not (lasting := server.later or server).fault:
            await self.serve_stream(address, 53, server.round_trip, backends[lasting.level].port)

    async def serve_stream(
        self,
        address: str,
        port: int,
        round_trip: float,
        backend: int,
        tls: ssl.SSLContext | None = None,
        idle: float | None = None,
    ) -> None:
        """The bytes are delayed below TLS, so that its handshake takes its round trip too."""
        tap = await asyncio.start_server(partial(self._tap, round_trip, backend, idle), LOOPBACK, 0, ssl=tls)
        await asyncio.start_server(partial(self._delay, round_trip, tap.sockets[0].getsockname()[1]), address, port)

    def _datagram(self, listener: socket.socket, server: NameServer, backends: Mapping[Level, Backend]) -> None:
        query, sender = listener.recvfrom(65535)
        server = server.later if server.later and self._loop.time() >= self.halfway else server
        self._traffic.queries += 1
        if server.fault == "silent" or self._random.random() < self._loss:
            return
        arrival = self._loop.time() + server.round_trip

        def reply_with(reply: bytes) -> None:
            if sent := spoil(server.fault, reply):
                self._traffic.replies.append((arrival, reply if server.fault == "no OPT" else sent))
                self._loop.call_at(arrival, listener.sendto, sent, sender)

        backends[server.level].send(query, reply_with)

    async def _delay(
        self, round_trip: float, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._traffic.connections += 1
        self._connections.append(asyncio.current_task())
        opened = self._loop.time() + round_trip
        inner_reader, inner_writer = await asyncio.open_connection(LOOPBACK, port)
        await asyncio.gather(
            self._carry((reader, writer), inner_writer, round_trip / 2, opened),
            self._carry((inner_reader, inner_writer), writer, round_trip / 2, opened),
        )

    async def _carry(self, source: Stream, writer: asyncio.StreamWriter, delay: float, opened: float) -> None:
        """Carries one direction's bytes and their end, in order."""
        under_way: asyncio.Queue[bytes] = asyncio.Queue()

        def arrive() -> None:
            if not (data := under_way.get_nowait()):
                writer.close()
            elif not writer.is_closing():
                writer.write(data)

        data = b"none yet"
        while data:
            data = b""
            with suppress(OSError):
                data = await source[0].read(65536)
                _acknowledge(source[1])
            under_way.put_nowait(data)
            self._loop.call_at(max(self._loop.time(), opened) + delay, arrive)

    async def _tap(
        self,
        round_trip: float,
        port: int,
        idle: float | None,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """Passes whole messages on, and closes once nothing has passed for `idle` seconds."""
        try:
            inner_reader, inner_writer = await asyncio.open_connection(LOOPBACK, port)
        except ConnectionError:  # the run is over
            writer.close()
            return

        async def pass_on(
            source: asyncio.StreamReader, sink: asyncio.StreamWriter, note: Callable[[bytes], None]
        ) -> None:
            while True:
                length = await source.readexactly(2)
                note(message := await source.readexactly(int.from_bytes(length)))
                sink.write(length + message)
                if idle and not timeout.expired():
                    timeout.reschedule(self._loop.time() + idle)

        def note_query(_: bytes) -> None:
            self._traffic.queries += 1

        def note_reply(reply: bytes) -> None:
            self._traffic.replies.append((self._loop.time() + round_trip / 2, reply))
            _acknowledge(inner_writer)

        try:
            async with asyncio.timeout(idle) as timeout, asyncio.TaskGroup() as tasks:
                tasks.create_task(pass_on(reader, inner_writer, note_query))
                tasks.create_task(pass_on(inner_reader, writer, note_reply))
        except* (OSError, EOFError):
            pass
        finally:
            writer.close()
            inner_writer.close()


def _acknowledge(writer: asyncio.StreamWriter) -> None:
    """A delayed acknowledgement would add 40 ms for every program that leaves Nagle's algorithm on."""
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
