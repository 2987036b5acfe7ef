"""A UDP socket that many clients share, and that answers from the address that was asked."""

import socket
import struct
import sys
from contextlib import suppress
from typing import Any

from boundary.items import Answer
from transports.server.options import IP_PKTINFO, SO_MEMINFO

BATCH = 128
"""Datagrams for each wake-up."""
LARGEST_DATAGRAM = 8192
"""That we read. No query comes near it."""
SOCKET_BUFFER_BYTES = 4 * 2**20
"""Rides out a burst; the system may grant less."""

_CONTROL_BYTES = socket.CMSG_SPACE(20)

Route = tuple[Any, tuple[tuple[int, int, bytes], ...]]
"""The peer's socket address, and the control message that names our own address if the socket's does not."""


class UdpSocket:
    """A listener's UDP socket, which sends each reply from the address that was asked."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.wildcard = sock.getsockname()[0] in ("0.0.0.0", "::")
        for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            with suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, option, SOCKET_BUFFER_BYTES)
        if self.wildcard and sock.family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        elif self.wildcard:
            sock.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)

    def receive(self, limit: int) -> list[tuple[bytes, Route]]:
        """Returns the datagrams that wait, up to `limit`."""
        datagrams: list[tuple[bytes, Route]] = []
        try:
            for _ in range(limit):
                if self.wildcard:
                    data, control, _, peer = self.socket.recvmsg(LARGEST_DATAGRAM, _CONTROL_BYTES)
                    datagrams.append((data, (peer, tuple(_as_source(*message) for message in control))))
                else:
                    data, peer = self.socket.recvfrom(LARGEST_DATAGRAM)
                    datagrams.append((data, (peer, ())))
        except OSError:  # none is left, or the system reports an earlier datagram's fate
            pass
        return datagrams

    def fullness(self) -> float:
        """Returns the part of the receive buffer that unread datagrams take. Only Linux tells; elsewhere it is 0."""
        if sys.platform == "linux":
            with suppress(OSError):
                used, size = struct.unpack("II", self.socket.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 8))
                return float(used / size)
        return 0.0

    def send(self, data: bytes, route: Route) -> bool:
        """Sends a datagram, and returns whether the system took it."""
        peer, control = route
        try:
            if control:
                self.socket.sendmsg([data], control, 0, peer)
            else:
                self.socket.sendto(data, peer)
        except OSError:
            return False
        return True


class OneByOne:
    """Sends and receives batches of datagrams with a system call for each. `transports.server.mmsg` needs only one."""

    def __init__(self, udp: UdpSocket) -> None:
        self._udp = udp

    def receive(self, limit: int = BATCH) -> list[tuple[Any, bytes, Any]]:
        """Returns the datagrams that wait, each as its route, its bytes and its sender's host."""
        return [(route, data, route[0][0]) for data, route in self._udp.receive(limit)]

    def host(self, route: Any) -> Any:
        return route[0][0]

    def address(self, host: Any) -> str:
        return str(host)

    def send(self, answers: list[Answer]) -> list[int]:
        """Sends the answers, and returns the positions of those that the system did not take."""
        return [at for at, (route, data, _) in enumerate(answers) if not self._udp.send(data, route)]


def _as_source(level: int, kind: int, info: bytes) -> tuple[int, int, bytes]:
    """Turns the address that a query went to into the source of its reply.

    It clears the interface, so that routing picks the way back, unless a link-local address needs it.
    """
    if level == socket.IPPROTO_IPV6 and info[0] == 0xFE and info[1] & 0xC0 == 0x80:
        return level, kind, info
    return level, kind, bytes(4) + info[4:] if level == socket.IPPROTO_IP else info[:16] + bytes(4)
