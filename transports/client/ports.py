"""UDP sockets for one request at a time, each on a port that the kernel has just drawn at random."""

import asyncio
import os
import resource
import socket
from functools import partial
from typing import Protocol
from weakref import ref

from boundary.pauses import note_turn, postponed
from boundary.waiting import Alarm
from transports.client.sockets import family_of
from transports.client.syscalls import connect, wipe

SWEEP = 1.0
"""The longest that a request goes without a timer of its own, or that more than KEPT sockets lie spare."""
KEPT = 32
"""Spare sockets of each family that outlast a sweep, if any request was made since the one before."""
ABANDONED_SHARE, MOST_ABANDONED = 16, 1024
"""Requests that no question waits for may hold one in so many of the process's descriptors, and so many at most."""


class PortUser(Protocol):
    """The request that holds a port, and is told what happens on it."""

    deadline: float

    def read(self) -> None: ...

    def expire(self) -> None: ...

    def evict(self) -> None: ...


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
        self._abandoned: dict[Port, None] = {}
        """Oldest first."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_abandoned = min(MOST_ABANDONED, limit // ABANDONED_SHARE) if limit > 0 else MOST_ABANDONED
        self._next_sweep = 0.0
        self._timer: asyncio.Handle | None = None
        self._is_in_use = False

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
        self._is_in_use = True
        if self._timer is None:
            self._plan_sweep()
        if user.deadline > self._next_sweep:
            self._untimed.add(port)
        else:
            port.timer = Alarm(postponed(user.deadline), user.expire)
        return port

    def abandon(self, port: Port) -> None:
        """Lets a request that no question waits for go on, since its reply tells of the server, while few others do."""
        self._abandoned[port] = None
        if len(self._abandoned) > self._most_abandoned:
            oldest = next(iter(self._abandoned)).user
            assert oldest
            oldest.evict()

    def give_back(self, port: Port) -> None:
        port.user = None
        self._abandoned.pop(port, None)
        if port.timer:
            port.timer.disarm()
            port.timer = None
        else:
            self._untimed.remove(port)
        if self._timer is not None and wipe(port.descriptor):
            self._spare[port.family].append(port)
        else:
            self._close(port)

    def close_spare(self) -> None:
        """Closes the spare sockets now, and leaves no timer but those of requests."""
        if self._timer is not None:
            self._timer.cancel()
            self._is_in_use = False
            self._sweep()

    def _plan_sweep(self) -> None:
        self._next_sweep = self._loop.time() + SWEEP
        self._timer = self._loop.call_at(self._next_sweep, self._sweep)

    def _sweep(self) -> None:
        note_turn(self._next_sweep)
        for port in self._untimed:
            assert port.user
            port.timer = Alarm(postponed(port.user.deadline), port.user.expire)
        self._untimed.clear()
        for spare in self._spare.values():
            while len(spare) > KEPT * self._is_in_use:
                self._close(spare.pop())
        self._timer = None
        if self._is_in_use:
            self._is_in_use = False
            self._plan_sweep()

    def _close(self, port: Port) -> None:
        self._loop.remove_reader(port.descriptor)
        port.socket.close()


_IDS: list[bytes] = []
os.register_at_fork(after_in_child=_IDS.clear)


def draw_id() -> bytes:
    """Returns two random bytes for a message ID. One system call serves many requests."""
    try:
        return _IDS.pop()
    except IndexError:
        random = os.urandom(128)
        _IDS.extend([random[at : at + 2] for at in range(2, len(random), 2)])
        return random[:2]


_BY_LOOP: dict[int, ref[Ports]] = {}
"""Each is kept alive by its requests and its timer, and keeps its loop alive."""


def running_ports() -> Ports:
    loop = asyncio.get_running_loop()
    known = _BY_LOOP.get(id(loop))
    if (ports := known() if known else None) is None:
        ports = Ports(loop)
        _BY_LOOP[id(loop)] = ref(ports, partial(_BY_LOOP.pop, id(loop)))
    return ports
