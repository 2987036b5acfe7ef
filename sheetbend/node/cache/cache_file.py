"""The cache on disk, a file for each worker. docs/cache.md describes the format."""

import asyncio
import hashlib
import logging
import math
import os
import struct
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO

import dns.rcode

from resolver.cache import stored
from resolver.cache.entry import Entry
from resolver.cache.table import Cache
from sheetbend.base import durable
from sheetbend.base.files import replacing
from sheetbend.base.threads import in_thread

log = logging.getLogger(__name__)

MAGIC = b"sheetbend cache\n"
VERSION = 1
PIECE_BYTES = 2**18
_HEAD = struct.Struct("!16sH32s")
_LENGTHS = struct.Struct("!HI")
_DIGEST_BYTES = 32

ENTRIES_PER_TURN = 128


class _DamagedError(Exception):
    pass


def path_of(folder: Path, slot: int) -> Path:
    return folder / f"cache-{slot}.bin"


async def remove_files(folder: Path, keep: int = 0) -> None:
    """Removes the saved caches, except those of the first `keep` workers."""
    for path in set(_files(folder)) - {path_of(folder, slot) for slot in range(keep)}:
        await remove_file(path)


async def remove_file(path: Path) -> None:
    """Removes a saved cache, and any damaged one that was set aside, since that also shows what has been asked."""
    for each in (path, *path.parent.glob(f"{path.name}*{durable.SUFFIX}")):
        with suppress(OSError):
            if each.exists():
                await in_thread(each.unlink)  # freeing a large file's blocks takes tens of milliseconds


async def save(cache: Cache, path: Path, fingerprint: bytes, now: int, deadline: float = math.inf) -> int:
    """Saves the cache while queries are served, as far as `deadline` (loop time) allows. Returns the size.

    The thread that writes fetches one piece at a time from the loop, so the file is never in memory as a whole.
    """
    loop, turns, stop, size = asyncio.get_running_loop(), in_turns(cache), threading.Event(), 0

    async def next_piece() -> bytes:
        piece = bytearray()
        async for turn in turns:
            for slot, entry in turn:
                if _worth_keeping(cache, entry, now):
                    piece += _LENGTHS.pack(len(slot), len(data := stored.encode(entry))) + slot + data
            if loop.time() > deadline:
                await turns.aclose()
            if stop.is_set():
                raise InterruptedError
            if len(piece) >= PIECE_BYTES:
                break
        return bytes(piece)

    pieces = iter(lambda: asyncio.run_coroutine_threadsafe(next_piece(), loop).result(), b"")
    async with aclosing(turns):
        with durable.reporting(path):
            size = await in_thread(lambda: _write(path, _HEAD.pack(MAGIC, VERSION, fingerprint), pieces), stop)
    return size


async def load(cache: Cache, folder: Path, slot: int, fingerprint: bytes, now: int) -> None:
    """Loads this worker's file, and then the others' while there is room, since a client may reach any worker.

    Queries may be served meanwhile.
    """
    for path in sorted(_files(folder), key=lambda each: each != path_of(folder, slot)):
        try:
            with path.open("rb") as file:
                await _take(cache, _entries(file, await in_thread(partial(_check, file, fingerprint))), now)
        except FileNotFoundError:
            continue
        except _DamagedError as error:
            durable.set_aside(path, str(error))
        except (OSError, ValueError, struct.error) as error:
            if slot == 0:  # every worker reads every file, and one warning will do
                log.warning("ignoring the cache file %s: %s", path, getattr(error, "strerror", error))
    for _ in cache.reverse():  # a file has the newest first
        await asyncio.sleep(0)


async def _take(cache: Cache, entries: Iterator[tuple[bytes, bytes]], now: int) -> None:
    for count, (key, data) in enumerate(entries, 1):
        if cache.bytes + 4 * len(data) + 1024 > cache.settings.size:
            break
        if cache.peek(key) is None and _worth_keeping(cache, entry := stored.decode(data), now):
            cache.put(key, entry)
        if not count % ENTRIES_PER_TURN:
            await asyncio.sleep(0)


def _files(folder: Path) -> Iterator[Path]:
    return folder.glob("cache-*.bin")


def _worth_keeping(cache: Cache, entry: Entry, now: int) -> bool:
    usable = entry.fresh(now) or cache.may_serve_stale(entry, now)
    return usable and entry.stored <= now and entry.rcode != dns.rcode.SERVFAIL and not entry.unfinished


def _write(path: Path, head: bytes, pieces: Iterator[bytes]) -> int:
    if not (first := next(pieces, None)):
        path.unlink(missing_ok=True)
        return 0
    digest = hashlib.sha256()
    with replacing(path) as file:
        for piece in chain([head, first], pieces):
            digest.update(piece)
            file.write(piece)
        file.write(digest.digest())
        return file.tell()


def _check(file: IO[bytes], fingerprint: bytes) -> int:
    """Checks the whole file, which also brings it into the system's memory. Returns where its entries end."""
    end, head = os.fstat(file.fileno()).st_size - _DIGEST_BYTES, file.read(_HEAD.size)
    if end < _HEAD.size or not head.startswith(MAGIC):
        raise _DamagedError("it does not begin as a cache file does")
    _, version, origin = _HEAD.unpack(head)
    if version != VERSION:
        raise ValueError(f"it has format {version}, and this release reads format {VERSION}")
    digest = hashlib.sha256(head)
    while piece := file.read(min(PIECE_BYTES, end - file.tell())):
        digest.update(piece)
    if digest.digest() != file.read():
        raise _DamagedError("its checksum is wrong")
    if origin != fingerprint:
        raise ValueError("it was saved with other trust, forwarding or TTL settings")
    return end


def _entries(file: IO[bytes], end: int) -> Iterator[tuple[bytes, bytes]]:
    at = file.seek(_HEAD.size)
    while at < end:
        key_length, entry_length = _LENGTHS.unpack(file.read(_LENGTHS.size))
        if (at := at + _LENGTHS.size + key_length + entry_length) > end:
            raise ValueError("an entry runs past its end")
        yield file.read(key_length), file.read(entry_length)


async def in_turns(cache: Cache) -> AsyncGenerator[list[tuple[bytes, Entry]], None]:
    """Yields the cache's entries, a few for each turn of the loop."""
    items = cache.items(newest_first=True)
    while turn := list(islice(items, ENTRIES_PER_TURN)):
        yield turn
        await asyncio.sleep(0)
