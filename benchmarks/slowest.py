"""The slowest cached answer with a full cache, while the server does each kind of housekeeping."""

import asyncio
import hashlib
import itertools
import re
import signal
import struct
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.loads import ask_checked, send_all
from benchmarks.servers import SHEETBEND, Contender, Setting
from benchmarks.tools import UnsoundError, output_of, write_questions
from benchmarks.traffic import FEW, new_names
from resolver.settings import CacheSettings
from sheetbend.bench.questions import ZONE

SIZES = {"default": CacheSettings().size, "ten times": 10 * CacheSettings().size}
PROBES_PER_SECOND = 1000
NEW_NAMES, NEW_PER_SECOND = 6000, 1500
RELOADS = 100
SMALLEST_ENTRY = 700
"""Bytes of `cache.size` that an entry takes at least, so that the file which fills the cache has enough of them."""
MODEL = b"filler0000000"
"""The label of the answer that is copied."""
POLL_SECONDS = 0.2


async def slowest(setting: Setting) -> dict[str, Any]:
    """Returns the seconds of the slowest answer during each step, and the number of entries, by the cache's size."""
    if not any(program.name == SHEETBEND.name for program in setting.programs):
        return {}
    return {title: await _with_cache_of(setting, size) for title, size in SIZES.items()}


async def _with_cache_of(setting: Setting, size: int) -> dict[str, Any]:
    tables = f'[local]\nhosts = ["hosts"]\n[cache]\nsize = {size}\nsave_interval = 86400\n'
    with tempfile.TemporaryDirectory(prefix="compare-") as path:
        folder = Path(path)
        (folder / "hosts").touch()
        async with setting.start(SHEETBEND, tables=tables, folder=folder) as server:
            await ask_checked(server, "udp", [f"{MODEL.decode()}.{ZONE} A"])
        (saved,) = await asyncio.to_thread(lambda: list(folder.rglob("cache-0.bin")))
        _multiply(saved, size // SMALLEST_ENTRY)
        async with setting.start(SHEETBEND, tables=tables, folder=folder) as server:
            await _command(server, "flush", "invalid")  # which waits until the file is loaded
            await ask_checked(server, "udp", FEW[:100])
            stats = await _command(server, "stats", "--json")
            entries, held = (int(re.findall(rf'"cache_{key}": (\d+)', stats)[0]) for key in ("entries", "bytes"))
            if held < 0.95 * size:
                raise UnsoundError(f"the cache holds only {held:,} of {size:,} bytes")
            misses = [f"{name} A" for name in itertools.islice(new_names(), NEW_NAMES)]
            steps: dict[str, Callable[[], Awaitable[object]]] = {
                "New names replace old ones": lambda: send_all(server, "udp", misses, "-Q", NEW_PER_SECOND),
                f"A hosts file is reloaded {RELOADS} times": lambda: _reload_hosts(server),
                "The cache is saved": lambda: _save(server, saved),
                "One zone is flushed": lambda: _command(server, "flush", "example.org"),
            }
            found = {title: await _slowest_during(server, step()) for title, step in steps.items()}
            found["All is flushed (own names)"] = await _slowest_during(server, _flush_all(server), ["localhost A"])
    return {"entries": entries, "seconds": found}


def _multiply(saved: Path, count: int) -> None:
    """Rewrites a cache file with copies of the model's entry. Asking for millions of names would take minutes."""
    data = saved.read_bytes()
    start = data.index(MODEL) - 7  # the two lengths of an entry, and that of the label
    entry = data[start : start + 6 + sum(struct.unpack_from("!HI", data, start))]
    content = data[:50] + b"".join(entry.replace(MODEL, b"filler%07d" % number) for number in range(count))
    saved.write_bytes(content + hashlib.sha256(content).digest())


async def _slowest_during(server: Contender, step: Awaitable[object], asked: Sequence[str] = FEW[:100]) -> float:
    where, questions = server.endpoints["udp"], write_questions(server.folder / "probes", asked)
    options = ("-s", where.host, "-p", where.port, "-d", questions, "-Q", PROBES_PER_SECOND, "-q", 5000, "-l", 170)
    probe = await asyncio.create_subprocess_exec("dnsperf", *map(str, options), stdout=asyncio.subprocess.PIPE)
    try:
        await asyncio.sleep(POLL_SECONDS)
        await step
        await asyncio.sleep(POLL_SECONDS)
    finally:
        probe.send_signal(signal.SIGINT)
        output = (await probe.communicate())[0].decode()
    if not (found := re.search(r"lost: +0 .*NOERROR \d+ \(100\.00%\).*? max ([\d.]+)", output, re.DOTALL)):
        raise UnsoundError(f"not every cached question was answered: {output[-600:]}")
    return float(found[1])


async def _command(server: Contender, *words: str) -> str:
    return await output_of(*server.program.command, *words, "--config", server.folder / "config")


async def _reload_hosts(server: Contender) -> None:
    for count in range(1, RELOADS + 1):
        (server.folder / "hosts").write_text("".join(f"10.0.0.{host} pc{host}.lan\n" for host in range(count)))
        await _command(server, "reload")


async def _save(server: Contender, saved: Path) -> None:
    """The first flush has removed the file."""
    usual = (config := server.folder / "config").read_text()
    config.write_text(usual.replace("save_interval = 86400", "save_interval = 1"))
    await _command(server, "reload")
    async with asyncio.timeout(120):
        while not saved.exists():  # noqa: ASYNC110, ASYNC240
            await asyncio.sleep(POLL_SECONDS)
    config.write_text(usual)
    await _command(server, "reload")


async def _flush_all(server: Contender) -> None:
    """The memory is freed after the command has returned."""
    await _command(server, "flush")
    await asyncio.sleep(1)
