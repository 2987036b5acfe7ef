"""How long rows stay, whatever the next start is told, and how often the disk is written."""

import asyncio
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

import sheetbend
from sheetbend.config.history import HistoryConfig
from sheetbend.config.schema import Config
from sheetbend.control.history import writer
from sheetbend.control.history.search import HistoryFilter, search
from tests.sheetbend.control.history.test_store import add

DAY = 86400
WEEK, UNSET, CONSOLE = HistoryConfig(keep=7 * DAY), HistoryConfig(), HistoryConfig().recording(DAY)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a server on a day from now on, asks it for a name, and returns the names in the history."""
    began = time.time()

    async def run(day, history, name):
        clock = SimpleNamespace(time=lambda: began + day * DAY, monotonic=time.monotonic)
        monkeypatch.setattr(writer, "time", clock)
        monkeypatch.setattr("sheetbend.observe.history_recorder.time", clock.time)
        config = Config(state_dir=tmp_path).model_copy(update={"listen": (), "history": history})
        async with sheetbend.Server(config) as server:
            await server.resolve(f"{name}.localhost")
            await server._plane.history.write()
        return "".join(sorted(row["name"][0] for row in search(tmp_path, HistoryFilter(), 100)))

    return run


async def test_rows_expire_by_the_keep_that_they_were_written_under(run):
    assert await run(0, WEEK, "a") == "a"
    assert await run(2, UNSET, "b") == "a"
    assert await run(3, CONSOLE, "c") == "ac"
    assert await run(5, UNSET, "d") == "a"
    assert await run(6.5, CONSOLE, "e") == "ae"
    assert await run(7.1, UNSET, "f") == "e"
    assert await run(7.2, HistoryConfig(keep=60), "g") == "g"


async def test_a_clock_that_jumps_years_ahead_and_back_erases_nothing(run, monkeypatch):
    assert await run(0, WEEK, "a") == "a"
    assert await run(11 * 365, WEEK, "b") == "ab"
    assert await run(1, WEEK, "c") == "abc"
    monkeypatch.setattr(writer, "CLOCK_TRUSTED_AFTER", 0)
    assert await run(11 * 365, WEEK, "d") == "bd"


def test_two_queries_a_second_write_little_to_an_sd_card(tmp_path):
    """It counts what is handed to the kernel in half an hour in which old rows expire, at the writer's pace."""

    def rows(since, until):
        return [(n / 2, f"host{n % 997}.example.com.", f"c{n % 10}", "cached") for n in range(2 * since, 2 * until)]

    with closing(writer.HistoryStore(tmp_path / "history.sqlite")) as store:
        add(store, rows(0, 4500))
        before = psutil.Process().io_counters().write_chars
        for now in range(4500, 6300, writer.WRITE_SECONDS):
            add(store, rows(now, now + writer.WRITE_SECONDS))
            if now % writer.EXPIRE_SECONDS < writer.WRITE_SECONDS:
                store.expire(now - 4000)
    assert 0 < (psutil.Process().io_counters().write_chars - before) * 48 < 200 * 2**20


async def test_a_trickle_of_queries_is_gathered_into_few_writes(tmp_path, monkeypatch):
    speed, writes, append = 1000, [], writer.HistoryStore.append
    monkeypatch.setattr(writer, "LOOK_SECONDS", 1 / speed)
    monkeypatch.setattr(writer, "time", SimpleNamespace(time=time.time, monotonic=lambda: now))
    monkeypatch.setattr(writer.HistoryStore, "append", lambda *given: (writes.append(bool(given[1])), append(*given)))
    now = 0
    async with sheetbend.Server({"listen": [], "state_dir": tmp_path, "history": {"keep": DAY}}) as server:
        for now in range(120):
            await server.resolve(f"n{now}.localhost")
            await server.stats()
            await asyncio.sleep(1 / speed)
    assert sum(writes) <= 6 and len(search(tmp_path, HistoryFilter(), 1000)) == 120
