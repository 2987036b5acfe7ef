"""dnstap: protobuf messages in Frame Streams. Workers encode them, and the supervisor writes the one stream."""

import logging
import os
import socket
import struct
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from itertools import chain
from pathlib import Path

from boundary.items import Client
from sheetbend.admin.control import connect_unix
from sheetbend.config.service import LogConfig
from sheetbend.logs.spool import Spool

log = logging.getLogger(__name__)

BUFFER_BYTES = 8 * 2**20
RECONNECT_SECONDS = 1
HANDSHAKE_SECONDS = 2

# From dnstap.proto.
CLIENT_QUERY, CLIENT_RESPONSE = 5, 6
PROTOCOLS = {"udp": 1, "tcp": 2, "tls": 3, "https": 4, "http": 4, "h3": 4, "quic": 7}

# The control frames of Frame Streams.
ACCEPT, START, STOP, READY = 1, 2, 3, 4
CONTENT_TYPE = b"protobuf:dnstap.Dnstap"


def encode(client: Client, query: bytes, answer: bytes, now_ns: int, identity: bytes) -> bytes:
    """A frame for the query and, unless it was met with silence, one for its answer."""
    address = ip_address(client.address)
    seconds, nanoseconds = divmod(now_ns, 10**9)
    peer = _number(2, 1 if address.version == 4 else 2) + _number(3, PROTOCOLS.get(client.transport, PROTOCOLS["tcp"]))
    peer += _bytes(4, address.packed)
    messages = [_number(1, CLIENT_QUERY) + peer + _number(8, seconds) + _fixed(9, nanoseconds) + _bytes(10, query)]
    if answer:
        stamp = _number(12, seconds) + _fixed(13, nanoseconds)
        messages.append(_number(1, CLIENT_RESPONSE) + peer + stamp + _bytes(14, answer))
    frames = (_bytes(1, identity) + _bytes(2, b"sheetbend") + _bytes(14, each) + _number(15, 1) for each in messages)
    return b"".join(len(frame).to_bytes(4) + frame for frame in frames)


class Dnstap:
    """Where the frames go."""

    def __init__(self, limits: Counter[str]) -> None:
        self._limits = limits
        self._places: tuple[Path | None, Path | None] = (None, None)
        self._spool: Spool | None = None

    def configure(self, settings: LogConfig) -> None:
        """A file that has been moved away is begun anew."""
        file, collector = places = settings.dnstap_file, settings.dnstap_socket
        if places != self._places or (file and _rotated(file)):
            self.close(patience=0)
            self._places = places
            if file:
                self._spool = Spool(lambda frames: _to_file(file, frames), BUFFER_BYTES)
            elif collector:
                self._spool = Spool(lambda frames: _to_socket(collector, frames), BUFFER_BYTES)

    def put(self, frames: bytes, queries: int) -> None:
        if self._spool and not self._spool.put(frames):
            self._limits["dnstap_buffer"] += queries

    def close(self, patience: float) -> None:
        if self._spool:
            self._spool.close(patience)
        self._spool = None


def _rotated(path: Path) -> bool:
    """Whether the file is gone, or an empty one stands in its place. Ours begins with a control frame."""
    try:
        return path.stat().st_size == 0 and path.is_file()
    except OSError:
        return True


def _to_file(path: Path, frames: Iterator[bytes]) -> None:
    try:
        if path.is_file() and path.stat().st_size:  # readers take one stream from a file
            path.replace(f"{path}.1")
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            for piece in chain([_control(START)], frames, [_control(STOP)]):
                file.write(piece)
                file.flush()
    except OSError as error:
        log.warning("cannot write dnstap to %s: %s", path, error.strerror)


def _to_socket(path: Path, frames: Iterator[bytes]) -> None:
    """While the collector is away, frames are let go."""
    retry_at, failing = 0.0, False
    for first in chain([b""], frames):
        if time.monotonic() < retry_at:
            continue
        try:
            with connect_unix(path, HANDSHAKE_SECONDS) as sock:
                _handshake(sock)
                failing = False
                for piece in chain([_control(START), first], frames, [_control(STOP)]):
                    sock.sendall(piece)
                with suppress(OSError):
                    sock.settimeout(HANDSHAKE_SECONDS)
                    sock.recv(64)  # FINISH
        except OSError as error:
            if not failing:
                log.warning("cannot send dnstap to %s: %s; trying again", path, error.strerror or error)
            retry_at, failing = time.monotonic() + RECONNECT_SECONDS, True


def _handshake(sock: socket.socket) -> None:
    sock.sendall(_control(READY))
    with sock.makefile("rb") as reader:
        length = int.from_bytes(reader.read(8))
        if not 4 <= length <= 512 or int.from_bytes(reader.read(length)[:4]) != ACCEPT:
            raise OSError("the collector did not accept the stream")
    sock.settimeout(None)


def _control(kind: int) -> bytes:
    body = kind.to_bytes(4) + (b"" if kind == STOP else struct.pack("!II", 1, len(CONTENT_TYPE)) + CONTENT_TYPE)
    return struct.pack("!II", 0, len(body)) + body


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _fixed(field: int, value: int) -> bytes:
    return _varint(field << 3 | 5) + value.to_bytes(4, "little")


def _bytes(field: int, value: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(value)) + value
