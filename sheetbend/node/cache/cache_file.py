"""The cache on disk, a file for each worker. docs/cache.md describes the format."""

import asyncio
import hashlib
import logging
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import dns.rcode

from resolver.cache import stored
from resolver.cache.entry import Entry
from resolver.cache.table import Cache
from sheetbend.base import durable
from sheetbend.base.files import replacing
from sheetbend.base.threads import in_thread
from sheetbend.node.cache.scan import ENTRIES_PER_TURN, in_turns

log = logging.getLogger(__name__)

MAGIC = b"sheetbend cache\n"
VERSION = 1
_HEAD = struct.Struct("!16sH32s")
_LENGTHS = struct.Struct("!HI")
_DIGEST_BYTES = 32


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
    """Saves the cache while queries are served, as far as `deadline` (loop time) allows. Returns the size."""
    pieces = [_HEAD.pack(MAGIC, VERSION, fingerprint)]
    async for turn in in_turns(cache):
        entries = ((slot, stored.encode(entry)) for slot, entry in turn if _worth_keeping(cache, entry, now))
        pieces.append(b"".join(_LENGTHS.pack(len(slot), len(data)) + slot + data for slot, data in entries))
        if asyncio.get_running_loop().time() > deadline:
            break
    with durable.reporting(path):
        await in_thread(lambda: _write(path, pieces))
    return sum(map(len, pieces))


async def load(cache: Cache, folder: Path, slot: int, fingerprint: bytes, now: int) -> None:
    """Loads this worker's file, and then the others' while there is room, since a client may reach any worker.

    Queries may be served meanwhile.
    """
    for path in sorted(_files(folder), key=lambda each: each != path_of(folder, slot)):
        try:
            await _take(cache, await in_thread(partial(_read, path, fingerprint)), now)
        except FileNotFoundError:
            continue
        except _DamagedError as error:
            durable.set_aside(path, str(error))
        except (OSError, ValueError, struct.error) as error:
            if slot == 0:  # every worker reads every file, and one warning will do
                log.warning("ignoring the cache file %s: %s", path, getattr(error, "strerror", error))
    for _ in cache.reverse():  # a file has the newest first
        await asyncio.sleep(0)


async def _take(cache: Cache, content: bytes, now: int) -> None:
    for count, (key, data) in enumerate(_entries(content), 1):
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


def _write(path: Path, pieces: list[bytes]) -> None:
    if not any(pieces[1:]):
        path.unlink(missing_ok=True)
        return
    digest = hashlib.sha256()
    with replacing(path) as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        file.write(digest.digest())


def _read(path: Path, fingerprint: bytes) -> bytes:
    data = path.read_bytes()
    end = len(data) - _DIGEST_BYTES
    if end < _HEAD.size or not data.startswith(MAGIC):
        raise _DamagedError("it does not begin as a cache file does")
    _, version, origin = _HEAD.unpack_from(data)
    if version != VERSION:
        raise ValueError(f"it has format {version}, and this release reads format {VERSION}")
    if hashlib.sha256(memoryview(data)[:end]).digest() != data[end:]:
        raise _DamagedError("its checksum is wrong")
    if origin != fingerprint:
        raise ValueError("it was saved with other trust, forwarding or TTL settings")
    return data


def _entries(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, end = _HEAD.size, len(data) - _DIGEST_BYTES
    while at < end:
        key_length, entry_length = _LENGTHS.unpack_from(data, at)
        middle = at + _LENGTHS.size + key_length
        yield data[at + _LENGTHS.size : middle], data[middle : middle + entry_length]
        at = middle + entry_length
