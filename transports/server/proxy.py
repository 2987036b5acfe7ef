"""The real client behind a proxy: PROXY protocol v2, and the `Forwarded` and `X-Forwarded-For` headers."""

from __future__ import annotations

import asyncio
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ipaddress import ip_address

from boundary.networks import Network, within
from boundary.waiting import Alarm
from transports.http_fields import Headers
from transports.server.frontend import Frontend
from transports.server.tcp_socket import TcpSocket

SIGNATURE = b"\r\n\r\n\x00\r\nQUIT\n"
_FIXED_BYTES = 16
_LOCAL, _PROXY = 0x20, 0x21
_FAMILIES = {1: (socket.AF_INET, 4), 2: (socket.AF_INET6, 16)}

_PAIR_BACKWARDS = re.compile(rb'((?:"(?:[^"]|"\\)*+"|[^",;])*+)([,;]|\Z)')
"""A parameter of `Forwarded` and the separator before it, in reversed text."""
_NODE = re.compile(r"(?:\[(.*)\]|([^:]*))(?::(?:\d{1,5}|_[\w.-]+))?")
"""RFC 7239 §6. An IPv6 address without brackets does not match."""
_HIDDEN = re.compile(r"unknown|_[\w.-]+", re.IGNORECASE)


def read_header(data: bytes) -> tuple[str | None, bytes] | None:
    """Returns the client's address from a PROXY header (None if the proxy speaks for itself), and the bytes after it.

    Returns None if the header is not yet whole. Raises ValueError if these bytes are no such header.
    """
    if not SIGNATURE.startswith(data[: len(SIGNATURE)]):
        raise ValueError("no PROXY protocol v2 header")
    end = _FIXED_BYTES + int.from_bytes(data[14:_FIXED_BYTES])
    if len(data) < end:
        return None
    if data[12] == _LOCAL:
        return None, data[end:]
    kind, transport = divmod(data[13], 16)
    if data[12] != _PROXY or kind > 3 or transport > 2:
        raise ValueError("a PROXY protocol v2 header with an unassigned value")
    if kind not in _FAMILIES or not transport:  # unspecified, or a Unix socket
        return None, data[end:]
    family, size = _FAMILIES[kind]
    if end < _FIXED_BYTES + 2 * size + 4:
        raise ValueError("a PROXY protocol v2 header without its addresses")
    return socket.inet_ntop(family, data[_FIXED_BYTES : _FIXED_BYTES + size]), data[end:]


def unwrap_datagram(data: bytes, sender: str, frontend: Frontend) -> tuple[bytes, str]:
    """Returns a datagram's payload and its client's address.

    A proxy's datagram without a good header has no payload.
    """
    if not within(sender, frontend.proxy.protocol_from):
        return data, sender
    with suppress(ValueError):
        if header := read_header(data):
            return header[1], header[0] or sender
    frontend.gate.ledger.limits["proxy_protocol"] += 1
    return b"", sender


class ProxyHeader:
    """Reads the header with which one of our proxies begins a connection, and then passes the connection on."""

    def __init__(
        self, frontend: Frontend, sock: TcpSocket, waiting: set[ProxyHeader], done: Callable[[str | None, bytes], None]
    ) -> None:
        """It is a member of `waiting` until it ends. `done` gets the result of `read_header`, unless it fails."""
        self._frontend = frontend
        self._socket = sock
        self._waiting = waiting
        self._done = done
        self._data = b""
        self._timer = Alarm(asyncio.get_running_loop().time() + frontend.gate.times.handshake_timeout, self.close)
        waiting.add(self)
        sock.start_reading(self._readable)

    def close(self) -> None:
        self._stop()
        self._socket.close()

    def _stop(self) -> None:
        self._timer.disarm()
        self._waiting.discard(self)
        self._socket.stop_reading()

    def _readable(self) -> None:
        if (data := self._socket.receive()) is None:
            return
        self._data += data
        try:
            header = read_header(self._data)
        except ValueError:
            self._frontend.gate.ledger.limits["proxy_protocol"] += 1
            self.close()
            return
        if header:
            self._stop()
            self._done(*header)
        elif not data or self._socket.was_reset():
            self.close()


def forwarded_client(headers: Headers, proxies: Sequence[Network]) -> str | None:
    """Returns the last forwarded address that is not one of our proxies. Those before it are the client's own claims.

    A chain ends at a hop that does not tell its client. Raises ValueError if a hop is malformed, or if the two
    headers disagree. A proxy that writes one of them lets the other through as the client wrote it, and we cannot
    tell which is which.
    """
    clients, proxy = set(), None
    for nodes in (_forwarded_nodes(headers), _x_forwarded_nodes(headers)):
        for address in map(_address_of, nodes):
            if address is None:
                break
            if not within(address, proxies):
                clients.add(address)
                break
            proxy = address
    if len(clients) > 1:
        raise ValueError("Forwarded and X-Forwarded-For name different clients")
    return clients.pop() if clients else proxy


def _x_forwarded_nodes(headers: Headers) -> Iterator[bytes]:
    nodes = [node.strip() for name, value in headers if name == b"x-forwarded-for" for node in value.split(b",")]
    return filter(None, reversed(nodes))


def _forwarded_nodes(headers: Headers) -> Iterator[bytes]:
    """Each element's `for` (RFC 7239 §4). We read from the end, lest a client's open quote swallow what proxies add."""
    text = b",".join(value for name, value in headers if name == b"forwarded")[::-1]
    at, pairs = 0, []
    while at <= len(text):
        if not (match := _PAIR_BACKWARDS.match(text, at)):
            raise ValueError("a quote is not closed")
        at = match.end(1) + 1
        if pair := match[1][::-1].strip():
            pairs.append(pair)
        if pairs and match[2] != b";":
            nodes = [pair[4:] for pair in pairs if pair[:4].lower() == b"for="] or [b"unknown"]
            if len(nodes) > 1:
                raise ValueError("one hop has two clients")
            yield re.sub(rb"\\(.)", rb"\1", nodes[0][1:-1]) if nodes[0].startswith(b'"') else nodes[0]
            pairs = []


def _address_of(node: bytes) -> str | None:
    """Returns the address in a node of `Forwarded`, or None if it is unknown or obfuscated."""
    text = node.decode("ascii")
    if match := _NODE.fullmatch(text):
        text = match[1] or match[2] or ""
    if _HIDDEN.fullmatch(text):
        return None
    address = ip_address(text.partition("%")[0])
    return str(getattr(address, "ipv4_mapped", None) or address)
