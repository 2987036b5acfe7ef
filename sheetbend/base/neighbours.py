"""The MAC addresses of the machines on our links, from Linux's neighbour table. Other systems give none.

Linux tells IPv6 neighbours only over netlink. The few messages that we need are those of rtnetlink(7).
"""

import errno
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_NEIGHBOUR, _ROUTE, _LINK = struct.Struct("=B3xiH2x"), struct.Struct("=BB5xB4x"), struct.Struct("=4xiI4x")
_ERROR, _DONE, _GET_LINK, _GET_ROUTE, _NEW_NEIGHBOUR, _GET_NEIGHBOUR = 2, 3, 18, 26, 28, 30
_REQUEST, _DUMP, _NEIGHBOUR_EVENTS = 1, 0x300, 4
_DESTINATION, _HARDWARE, _INTERFACE, _GATEWAY, _VIA = 1, 2, 4, 5, 18
_UNICAST = 1
_USABLE, _FAILED = 0x9E, 0x20
"""States of a neighbour. Usable are reachable, stale, delay, probe and permanent."""
_UP, _WITHOUT_NEIGHBOURS = 0x1, 0x98
"""Flags of a link. The second is the sum of loopback, point-to-point and no ARP."""
DISCARD_PORT = 9


class Neighbour(NamedTuple):
    """One entry of the neighbour table, or a change to one."""

    address: str
    mac: str
    """The MAC address, or empty if the kernel no longer has one."""
    failed: bool
    """The neighbour was asked for its MAC address, and did not answer."""


def plain_address(address: str) -> str:
    """Writes an address as the table has it: without a zone, and IPv4 as such."""
    return address.partition("%")[0].removeprefix("::ffff:" if "." in address else "")


def neighbour_table() -> dict[str, str]:
    """Returns each neighbour's MAC address, by its IP address."""
    with suppress(OSError):
        messages = _ask(_GET_NEIGHBOUR, _DUMP, _NEIGHBOUR.pack(socket.AF_UNSPEC, 0, 0))
        return {news.address: news.mac for news in _news(messages) if news.mac}
    return {}


def subscribe(groups: int = _NEIGHBOUR_EVENTS) -> socket.socket:
    """Returns a socket on which the kernel tells of changes, by default those for `read_news`. Raises OSError."""
    with _open() as sock:
        sock.bind((0, groups))
        sock.setblocking(False)
        return sock.dup()


def read_news(sock: socket.socket) -> Iterator[Neighbour]:
    """Yields the changes that wait. Raises OSError if some were lost."""
    with suppress(BlockingIOError):
        while True:
            yield from _news(list(_messages(sock.recv(65536))))


def solicit(address: str) -> bool:
    """Makes the kernel look up a neighbour, as any datagram to it does. False if the address is on no link of ours."""
    family, sent = socket.AF_INET6 if ":" in address else socket.AF_INET, False
    with suppress(OSError):
        for link in _links_to(address, family):
            place = (address, DISCARD_PORT, 0, link) if family == socket.AF_INET6 else (address, DISCARD_PORT)
            with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as sock:
                sock.sendto(b"", socket.MSG_DONTWAIT, place)
                sent = True
    return sent


def _links_to(address: str, family: int) -> list[int]:
    """Returns the links on which the address may be a neighbour's. A link-local one may be on any."""
    parsed, wanted = ip_address(address), None
    if not (family == socket.AF_INET6 and parsed.is_link_local):
        destination = _ATTRIBUTE.pack(_ATTRIBUTE.size + len(parsed.packed), _DESTINATION) + parsed.packed
        (_, route), *_ = _ask(_GET_ROUTE, 0, _ROUTE.pack(family, parsed.max_prefixlen, 0) + destination)
        attributes = _attributes(route, _ROUTE.size)
        if _ROUTE.unpack_from(route)[2] != _UNICAST or _GATEWAY in attributes or _VIA in attributes:
            return []
        (wanted,) = struct.unpack("=i", attributes[_INTERFACE])
    links = (_LINK.unpack_from(body) for _, body in _ask(_GET_LINK, 0 if wanted else _DUMP, _LINK.pack(wanted or 0, 0)))
    return [link for link, flags in links if flags & (_UP | _WITHOUT_NEIGHBOURS) == _UP]


def _open() -> socket.socket:
    if not hasattr(socket, "AF_NETLINK"):
        raise OSError(errno.EAFNOSUPPORT, "only Linux has such a table")
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)


def _ask(kind: int, flags: int, body: bytes) -> list[tuple[int, bytes]]:
    """Sends a netlink request and returns the replies, which the kernel gives at once. Raises OSError."""
    replies: list[tuple[int, bytes]] = []
    with _open() as sock:
        sock.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 1, 0) + body)
        while True:
            for message in _messages(sock.recv(65536, socket.MSG_DONTWAIT)):
                if message[0] == _ERROR:
                    raise OSError(-struct.unpack_from("=i", message[1])[0], "the kernel refused the request")
                if message[0] == _DONE:
                    return replies
                replies.append(message)
            if not flags:
                return replies


def _messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        size, kind, *_ = _HEADER.unpack_from(data, at)
        yield kind, data[at + _HEADER.size : at + size]
        at += size + -size % 4


def _attributes(body: bytes, at: int) -> dict[int, bytes]:
    found = {}
    while at < len(body):
        size, kind = _ATTRIBUTE.unpack_from(body, at)
        found[kind] = body[at + _ATTRIBUTE.size : at + size]
        at += size + -size % 4
    return found


def _news(messages: list[tuple[int, bytes]]) -> Iterator[Neighbour]:
    for kind, body in messages:
        family, _, state = _NEIGHBOUR.unpack_from(body)
        if family in (socket.AF_INET, socket.AF_INET6):  # a bridge reports its ports here too
            attributes, is_new = _attributes(body, _NEIGHBOUR.size), kind == _NEW_NEIGHBOUR
            mac = attributes.get(_HARDWARE, b"") if is_new and state & _USABLE else b""
            address = socket.inet_ntop(family, attributes[_DESTINATION])
            yield Neighbour(address, mac.hex(":") if len(mac) == 6 else "", is_new and bool(state & _FAILED))
