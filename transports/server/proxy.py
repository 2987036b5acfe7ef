"""The real client behind a proxy: PROXY protocol v2, and the `Forwarded` and `X-Forwarded-For` headers."""

from __future__ import annotations

import asyncio
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import cast

from boundary.networks import Network, within
from transports.h2_engine import Headers
from transports.server.frontend import Frontend

SIGNATURE = b"\r\n\r\n\x00\r\nQUIT\n"
_FIXED_BYTES = 16
_LOCAL, _PROXY = 0x20, 0x21
_FAMILIES = {1: (socket.AF_INET, 4), 2: (socket.AF_INET6, 16)}

_FOR = re.compile(rb'(?:^|;)\s*for="?([^";]*)', re.IGNORECASE)
_NODE = re.compile(r"\[(.*)\](?::\w+)?|([\d.]+):\w+")
"""An address with a port, or in brackets."""


def read_header(data: bytes) -> tuple[str | None, bytes] | None:
    """The client's address (None if the proxy speaks for itself) and the bytes after the header.

    Returns None if the header is not yet whole. Raises ValueError if these bytes are no such header.
    """
    if not SIGNATURE.startswith(data[: len(SIGNATURE)]):
        raise ValueError("no PROXY protocol v2 header")
    end = _FIXED_BYTES + int.from_bytes(data[14:_FIXED_BYTES])
    if len(data) < end:
        return None
    if data[12] == _LOCAL or (data[12] == _PROXY and data[13] >> 4 in (0, 3)):  # unspecified, or a Unix socket
        return None, data[end:]
    family, size = _FAMILIES.get(data[13] >> 4, (None, 0))
    if data[12] != _PROXY or family is None or end < _FIXED_BYTES + 2 * size + 4:
        raise ValueError("a malformed PROXY protocol v2 header")
    return socket.inet_ntop(family, data[_FIXED_BYTES : _FIXED_BYTES + size]), data[end:]


def unwrap_datagram(data: bytes, sender: str, frontend: Frontend) -> tuple[bytes, str]:
    """The payload and the client's address. A proxy's datagram without a good header has no payload."""
    if not within(sender, frontend.proxy.protocol_from):
        return data, sender
    with suppress(ValueError):
        if header := read_header(data):
            return header[1], header[0] or sender
    frontend.gate.ledger.limits["proxy_protocol"] += 1
    return b"", sender


class ProxyHeader(asyncio.Protocol):
    """Reads the header, if the peer is one of our proxies, and then gives the connection to a link."""

    def __init__(self, frontend: Frontend, link: Callable[[str | None], asyncio.Protocol]) -> None:
        self._frontend = frontend
        self._link = link
        self._data = b""
        self._socket: asyncio.Transport
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        peer = transport.get_extra_info("peername")
        if peer and within(peer[0], self._frontend.proxy.protocol_from):
            patience = self._frontend.gate.times.handshake_timeout
            self._timer = asyncio.get_running_loop().call_later(patience, self._socket.abort)
        else:
            self._hand_over(None, b"")

    def data_received(self, data: bytes) -> None:
        self._data += data
        try:
            header = read_header(self._data)
        except ValueError:
            self._frontend.gate.ledger.limits["proxy_protocol"] += 1
            self._socket.abort()
        else:
            if header:
                self._hand_over(*header)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()

    def _hand_over(self, address: str | None, rest: bytes) -> None:
        self.connection_lost(None)
        link = self._link(address)
        self._socket.set_protocol(link)
        link.connection_made(self._socket)
        if rest:
            link.data_received(rest)


def forwarded_client(headers: Headers, proxies: Sequence[Network]) -> str | None:
    """The last address in the chain that is not one of our proxies: those before it are the client's own claims.

    Raises ValueError if it is no address, or if the two headers disagree. A proxy that writes one of them lets
    the other through as the client wrote it, and we cannot tell which is which.
    """
    found = set()
    for name in (b"forwarded", b"x-forwarded-for"):
        address = None
        for hop in reversed([hop for field, value in headers if field == name for hop in value.split(b",")]):
            address = _address_of(b"".join(_FOR.findall(hop)[:1]) if name == b"forwarded" else hop)
            if not within(address, proxies):
                break
        if address:
            found.add(address)
    if len(found) > 1:
        raise ValueError("Forwarded and X-Forwarded-For name different clients")
    return found.pop() if found else None


def _address_of(node: bytes) -> str:
    text = node.strip().decode("ascii")
    match = _NODE.fullmatch(text)
    return str(ip_address(((match[1] or match[2] or "") if match else text).partition("%")[0]))
