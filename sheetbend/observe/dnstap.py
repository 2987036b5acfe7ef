"""dnstap: protobuf messages in Frame Streams. Workers encode them, and the supervisor writes the one stream."""

import logging
import os
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from ipaddress import ip_address
from itertools import chain, count
from pathlib import Path

from boundary.items import Client
from sheetbend.base.unix_socket import connect_unix
from sheetbend.config.operating import LogConfig
from sheetbend.observe.spool import Spool

log = logging.getLogger(__name__)

BUFFER_BYTES = 8 * 2**20
RECONNECT_SECONDS = 1
HANDSHAKE_SECONDS = 2
COUNT_BYTES = 4
"""Each piece in the spool begins with the number of its queries, in so many bytes. Their frames follow."""

# From dnstap.proto.
CLIENT_QUERY, CLIENT_RESPONSE = 5, 6
PROTOCOLS = {"udp": 1, "tcp": 2, "tls": 3, "https": 4, "http": 4, "h3": 4, "quic": 7}

# The control frames of Frame Streams.
ACCEPT, START, STOP, READY = 1, 2, 3, 4
CONTENT_TYPE = b"protobuf:dnstap.Dnstap"


def encode(client: Client, query: bytes, answer: bytes, extra: bytes, now_ns: int, identity: bytes) -> bytes:
    """Returns a frame for the query and, unless the query was dropped, one for its answer.

    `extra` has the whole rcode: readers that look only at the header take BADVERS for NOERROR.
    """
    address = ip_address(client.address)
    seconds, nanoseconds = divmod(now_ns, 10**9)
    peer = _number(2, 1 if address.version == 4 else 2) + _number(3, PROTOCOLS.get(client.transport, PROTOCOLS["tcp"]))
    peer += _bytes(4, address.packed)
    messages = [_number(1, CLIENT_QUERY) + peer + _number(8, seconds) + _fixed(9, nanoseconds) + _bytes(10, query)]
    if answer:
        stamp = _number(12, seconds) + _fixed(13, nanoseconds)
        messages.append(_number(1, CLIENT_RESPONSE) + peer + stamp + _bytes(14, answer))
    start = _bytes(1, identity) + _bytes(2, b"sheetbend") + _bytes(3, extra)
    frames = (start + _bytes(14, each) + _number(15, 1) for each in messages)
    return b"".join(len(frame).to_bytes(4) + frame for frame in frames)


class Dnstap:
    """Writes dnstap frames to the file or the collector that `[log]` names."""

    def __init__(self, limits: Counter[str]) -> None:
        self._limits = limits
        self._places: tuple[Path | None, Path | None] = (None, None)
        self._spool: Spool | None = None

    def configure(self, settings: LogConfig) -> None:
        """Applies the `[log]` table. If the dnstap file has been moved away, a new one is begun."""
        file, collector = places = settings.dnstap_file, settings.dnstap_socket
        if places != self._places or (file and _rotated(file)):
            self.close(patience=0)
            self._places = places
            if file:
                self._spool = Spool(lambda pieces: _to_file(file, pieces, self._lose), BUFFER_BYTES)
            elif collector:
                self._spool = Spool(lambda pieces: _to_socket(collector, pieces, self._lose), BUFFER_BYTES)

    def put(self, frames: bytes, queries: int) -> None:
        if self._spool and not self._spool.put(queries.to_bytes(COUNT_BYTES) + frames):
            self._limits["dnstap_buffer"] += queries

    def close(self, patience: float) -> None:
        if self._spool:
            self._spool.close(patience)
        self._spool = None

    def _lose(self, piece: bytes) -> None:
        if piece:
            self._limits["dnstap_write"] += int.from_bytes(piece[:COUNT_BYTES])


def _rotated(path: Path) -> bool:
    """Whether the file is gone, or an empty one stands in its place. Ours begins with a control frame."""
    try:
        return path.stat().st_size == 0 and path.is_file()
    except OSError:
        return True


def _to_file(path: Path, pieces: Iterator[bytes], lose: Callable[[bytes], None]) -> None:
    """Writes the stream to a file. A piece that the disk refuses is lost whole, and the next is tried."""
    file, failing = None, False
    for piece in chain([b""], pieces):
        try:
            file = file or _begin_file(path)
            _append(file, piece[COUNT_BYTES:])
        except OSError as error:
            lose(piece)
            if not failing:
                log.warning("cannot write dnstap to %s: %s; trying again", path, error.strerror)
            failing = True
            if file and not file.seekable():  # a pipe's next reader needs a new stream
                file.close()
                file = None
        else:
            if failing:
                log.info("writing dnstap to %s again", path)
            failing = False
    if file:
        with suppress(OSError), file:
            _append(file, _control(STOP))


def _begin_file(path: Path) -> FileIO:
    if path.is_file() and path.stat().st_size:  # readers take one stream from a file
        _shift(path)
    with ExitStack() as undo:
        file = undo.enter_context(FileIO(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)))
        _append(file, _control(START))
        undo.pop_all()
    return file


def _shift(path: Path) -> None:
    """Renames the file to FILE.1, and each earlier one to the next number, so that a restart erases none."""
    free = next(number for number in count(1) if not os.path.lexists(f"{path}.{number}"))
    for number in range(free, 1, -1):
        Path(f"{path}.{number - 1}").rename(f"{path}.{number}")
    path.rename(f"{path}.1")


def _append(file: FileIO, data: bytes) -> None:
    """Writes all or nothing: half a frame would make the rest of the stream unreadable."""
    written = 0
    try:
        while written < len(data):
            written += os.write(file.fileno(), data[written:])
    except OSError:
        if written and file.seekable():
            file.truncate(file.tell() - written)
        raise


def _to_socket(path: Path, pieces: Iterator[bytes], lose: Callable[[bytes], None]) -> None:
    """Sends the stream to a collector, and reconnects as needed. While the collector is away, pieces are lost."""
    retry_at, failing = 0.0, False
    for first in chain([b""], pieces):
        if time.monotonic() < retry_at:
            lose(first)
            continue
        piece = first
        try:
            with connect_unix(path, HANDSHAKE_SECONDS) as sock:
                _handshake(sock)
                failing = False
                sock.sendall(_control(START))
                for piece in chain([first], pieces):
                    sock.sendall(piece[COUNT_BYTES:])
                with suppress(OSError):
                    sock.settimeout(HANDSHAKE_SECONDS)
                    sock.sendall(_control(STOP))
                    sock.recv(64)  # FINISH
        except OSError as error:
            lose(piece)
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
