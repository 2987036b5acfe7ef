"""Many datagrams for each system call, through Linux's recvmmsg and sendmmsg, which Python does not offer."""

import ctypes
import mmap
import socket
import struct
import sys
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from transports.server.udp_socket import LARGEST_DATAGRAM, UdpSocket

BATCH = 128
REMEMBERED_ADDRESSES = 16384

_MESSAGE = struct.Struct("PIPNPNi4xI4x")
"""struct mmsghdr: name and its length, vector and its length, control and its length, flags, bytes transferred."""
_VECTOR = struct.Struct("PN")
_CONTROL_HEAD = 16
"""struct cmsghdr. The packet information follows it."""


def available(sock: socket.socket) -> bool:
    return sys.platform == "linux" and ctypes.sizeof(ctypes.c_void_p) == 8 and isinstance(sock, socket.socket)


class _Messages:
    """One direction's array of message headers. Each points at its own route and its own one-part vector."""

    def __init__(self, name_bytes: int, control_bytes: int) -> None:
        stride = name_bytes + control_bytes
        self.headers = mmap.mmap(-1, BATCH * _MESSAGE.size, mmap.MAP_PRIVATE)
        self.routes = mmap.mmap(-1, BATCH * stride, mmap.MAP_PRIVATE)
        self.vectors = memoryview(mmap.mmap(-1, BATCH * _VECTOR.size, mmap.MAP_PRIVATE)).cast("Q")
        self.address = _address(self.headers)
        for at in range(BATCH):
            name, vector = _address(self.routes) + at * stride, _address(self.vectors) + at * _VECTOR.size
            control = name + name_bytes if control_bytes else 0
            _MESSAGE.pack_into(
                self.headers, at * _MESSAGE.size, name, name_bytes, vector, 1, control, control_bytes, 0, 0
            )


class UdpBatches:
    """A route is the peer's socket address as the kernel wrote it, then the control message of a wildcard socket."""

    def __init__(self, udp: UdpSocket) -> None:
        self._family = udp.socket.family
        self._descriptor = udp.socket.fileno()
        six = self._family == socket.AF_INET6
        name_bytes = 32 if six else 16  # sockaddr_in6 has 28; the rest aligns what follows
        control_bytes = socket.CMSG_SPACE(20 if six else 12) * udp.wildcard
        self._stride = name_bytes + control_bytes
        self._host = slice(8, 24) if six else slice(4, 8)
        self._interface = (name_bytes + _CONTROL_HEAD + 16 * six) // 4 if udp.wildcard else 0
        self._addresses: dict[bytes, str] = {}
        self._in, self._out = _Messages(name_bytes, control_bytes), _Messages(name_bytes, control_bytes)
        self._data = mmap.mmap(-1, BATCH * LARGEST_DATAGRAM, mmap.MAP_PRIVATE)
        self._starts = range(0, len(self._data), LARGEST_DATAGRAM)
        for at, start in enumerate(self._starts):
            self._in.vectors[2 * at], self._in.vectors[2 * at + 1] = _address(self._data) + start, LARGEST_DATAGRAM
        self._lengths = memoryview(self._in.headers).cast("I")[14::16]
        libc = ctypes.PyDLL(None)  # the calls never block, so they keep the interpreter's lock
        self._recvmmsg, self._sendmmsg = libc.recvmmsg, libc.sendmmsg
        self._recvmmsg.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int, ctypes.c_void_p
        self._sendmmsg.argtypes = self._recvmmsg.argtypes[:4]

    def receive(self) -> list[tuple[bytes, bytes, str]]:
        """The datagrams that wait, each as its route, its bytes and its sender's address."""
        count = self._recvmmsg(self._descriptor, self._in.address, BATCH, 0, None)
        if count <= 0:
            return []
        stride, routes, data, host, known = self._stride, self._in.routes, self._data, self._host, self._addresses
        if self._interface:  # cleared, so that routing picks the way back
            memoryview(routes).cast("I")[self._interface : count * stride // 4 : stride // 4] = array("I", [0] * count)
        return [
            (route := routes[at : at + stride], data[start : start + size], known.get(route[host]) or self._name(route))
            for at, start, size in zip(range(0, count * stride, stride), self._starts, self._lengths, strict=False)
        ]

    def send(self, routes: Sequence[bytes], datagrams: Sequence[bytes]) -> int:
        """Up to BATCH of them. Returns how many the system took."""
        count, out = len(routes), self._out
        data = b"".join(datagrams)
        sizes = array("Q", map(len, datagrams))
        out.routes[: count * self._stride] = b"".join(routes)
        out.vectors[1 : 2 * count : 2] = sizes
        first = ctypes.c_void_p.from_buffer(ctypes.c_char_p(data)).value
        out.vectors[0 : 2 * count : 2] = array("Q", accumulate(sizes[:-1], initial=first))
        sent = at = 0
        while at < count:
            taken = self._sendmmsg(self._descriptor, out.address + at * _MESSAGE.size, count - at, 0)
            sent += max(taken, 0)
            at += max(taken, 1)  # past the one that failed
        return sent

    def _name(self, route: bytes) -> str:
        if len(self._addresses) >= REMEMBERED_ADDRESSES:
            self._addresses.clear()
        address = self._addresses[route[self._host]] = socket.inet_ntop(self._family, route[self._host])
        return address


class OneByOne:
    """The same, where those calls are not to be had."""

    def __init__(self, udp: UdpSocket) -> None:
        self._udp = udp

    def receive(self) -> list[tuple[Any, bytes, str]]:
        return [(route, data, route[0][0]) for data, route in self._udp.receive(BATCH)]

    def send(self, routes: Sequence[Any], datagrams: Sequence[bytes]) -> int:
        return sum(map(self._udp.send, datagrams, routes))


def _address(buffer: mmap.mmap | memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
