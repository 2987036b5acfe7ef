"""UDP sockets for one request at a time, each on a port that the kernel has just drawn at random."""

import asyncio
import os
import socket
from functools import partial
from typing import Protocol
from weakref import ref

from boundary.pauses import note_turn, postponed
from boundary.waiting import Alarm
from transports.client.sockets import family_of
from transports.client.syscalls import connect, wipe

SWEEP = 0.25
"""The longest that a socket lies spare, or a request goes without a timer of its own."""


class PortUser(Protocol):
    """The request that holds a port, and is told what happens on it."""

    deadline: float

    def read(self) -> None: ...

    def expire(self) -> None: ...


class Port:
    """A socket that the event loop watches."""

    __slots__ = ("descriptor", "family", "socket", "timer", "user")

    def __init__(self, family: int) -> None:
        self.family = family
        self.socket = socket.SocketType(family, socket.SOCK_DGRAM)
        self.socket.setblocking(False)
        self.descriptor = self.socket.fileno()
        self.user: PortUser | None = None
        self.timer: Alarm | None = None

    def readable(self) -> None:
        if self.user:
            self.user.read()


class Ports:
    """A pool of UDP sockets for one event loop. Opening, watching and timing a socket costs more than an exchange.

    So a socket that is done with gives up its port and serves again, and only a slow request gets a timer.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._spare: dict[int, list[Port]] = {socket.AF_INET: [], socket.AF_INET6: []}
        self._untimed: set[Port] = set()
        self._next_sweep: float | None = None
        self._random = b""

    def draw_id(self) -> bytes:
        """Returns two random bytes for a message ID. One system call serves many requests."""
        random = self._random or os.urandom(128)
        self._random = random[2:]
        return random[:2]

    def take(self, address: str, number: int, user: PortUser) -> Port:
        """Returns a connected socket. Until it is given back, `user` is told of its datagrams and its deadline."""
        family = family_of(address)
        if spare := self._spare[family]:
            port = spare.pop()
        else:
            port = Port(family)
            self._loop.add_reader(port.descriptor, port.readable)
        try:
            connect(port.socket, address, number)
        except OSError:
            self._close(port)
            raise
        port.user = user
        if self._next_sweep is None:
            self._next_sweep = self._loop.time() + SWEEP
            self._loop.call_at(self._next_sweep, self._sweep, self._next_sweep)
        if user.deadline > self._next_sweep:
            self._untimed.add(port)
        else:
            port.timer = Alarm(postponed(user.deadline), user.expire)
        return port

    def give_back(self, port: Port) -> None:
        port.user = None
        if port.timer:
            port.timer.disarm()
            port.timer = None
        else:
            self._untimed.remove(port)
        if self._next_sweep is not None and wipe(port.descriptor):
            self._spare[port.family].append(port)
        else:
            self._close(port)

    def _sweep(self, due: float) -> None:
        note_turn(due)
        self._next_sweep = None
        for port in self._untimed:
            assert port.user
            port.timer = Alarm(postponed(port.user.deadline), port.user.expire)
        self._untimed.clear()
        for spare in self._spare.values():
            while spare:
                self._close(spare.pop())

    def _close(self, port: Port) -> None:
        self._loop.remove_reader(port.descriptor)
        port.socket.close()


_BY_LOOP: dict[int, ref[Ports]] = {}
"""Each is kept alive by its requests and its timer, and keeps its loop alive."""


def running_ports() -> Ports:
    loop = asyncio.get_running_loop()
    known = _BY_LOOP.get(id(loop))
    if (ports := known() if known else None) is None:
        ports = Ports(loop)
        _BY_LOOP[id(loop)] = ref(ports, partial(_BY_LOOP.pop, id(loop)))
    return ports
