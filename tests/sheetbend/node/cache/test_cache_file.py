import asyncio
from collections import Counter

import dns.name
import pytest

from resolver.cache.table import Cache
from resolver.settings import CacheSettings
from sheetbend.config.operating import CacheConfig
from sheetbend.node.cache import cache_file
from sheetbend.node.cache.caches import pause_after_save
from tests.support.local import rrsets
from tests.support.objects import Question, Result, pack
from tests.support.programs import wait_until
from tests.support.server import Server
from tests.support.service import command

ORIGIN = bytes(32)
NOW = 1_800_000_000


def new_cache(names=0, **settings):
    cache = Cache(CacheSettings(**settings), Counter())
    for number in range(names):
        question = Question(dns.name.from_text(f"n{number}.example"), 1)
        cache.put(question.key, pack(question, Result(0, rrsets(f"{question.name} 300 A 192.0.2.1")), NOW))
    return cache


def slots(cache):
    return [slot for slot, _ in cache.items()]


async def loaded(folder, origin=ORIGIN, now=NOW, **settings):
    await cache_file.load(cache := new_cache(**settings), folder, 0, origin, now)
    return cache


async def test_entries_come_back_aged_and_in_their_order(tmp_path):
    await cache_file.save(cache := new_cache(300), tmp_path / "cache-1.bin", ORIGIN, NOW)
    assert slots(await loaded(tmp_path)) == slots(cache)
    assert {entry.age(NOW + 100) for _, entry in (await loaded(tmp_path, now=NOW + 100)).items()} == {100}
    assert not await loaded(tmp_path, now=NOW + 300, serve_stale=0)
    assert not await loaded(tmp_path, now=NOW - 1)
    few = slots(await loaded(tmp_path, size=20_000))
    assert few == slots(cache)[-len(few) :] != slots(cache)


async def test_a_deadline_keeps_the_newest(tmp_path):
    past = asyncio.get_running_loop().time() - 1
    await cache_file.save(cache := new_cache(300), tmp_path / "cache-0.bin", ORIGIN, NOW, past)
    some = slots(await loaded(tmp_path))
    assert some == slots(cache)[-len(some) :] != slots(cache)


async def test_any_damage_is_a_warning(tmp_path, caplog):
    await cache_file.save(new_cache(2), path := tmp_path / "cache-0.bin", ORIGIN, NOW)
    assert not await loaded(tmp_path, origin=b"x" * 32)
    assert "other trust" in caplog.text
    good = path.read_bytes()
    for at in range(len(good)):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]):
            caplog.clear()
            path.write_bytes(bad)
            assert not await loaded(tmp_path)
            aside = list(tmp_path.glob("*.damaged"))
            assert "so it is set aside" in caplog.text if aside else "it has format" in caplog.text
            await cache_file.remove_file(path)
            assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [2**10, 16 * 2**20, 2**30])
def test_by_default_the_saves_of_a_day_spare_an_sd_card(size):
    assert 86400 / pause_after_save(CacheConfig(), size) * size < 170 * 2**20
    assert (pause_after_save(CacheConfig(), 2**10), pause_after_save(CacheConfig(save_interval=9), size)) == (300, 9)


def test_every_worker_has_the_cache_after_a_restart_with_the_same_trust(tmp_path, upstream):
    server = Server(tmp_path, upstream.url, top="workers = 2")
    with server:
        server.ask("example.com")
    with server:
        assert all(server.ask("example.com").answer[0].ttl <= 300 for _ in range(20))
        assert upstream.asked["example.com."] == 1
    server.configure(tables="[dnssec]\nnegative_anchors = ['com']")
    with server:
        assert not command(server, "lookup", "example.com")
        wait_until(lambda: "warning: ignoring the cache file" in server.log)


@pytest.mark.parametrize("flushed", [False, True])
def test_the_periodic_save_outlives_a_kill_but_not_a_flush(tmp_path, upstream, flushed):
    server = Server(tmp_path, upstream.url, tables="[cache]\nsave_interval = 0.1")
    with server:
        server.ask("example.com")
        wait_until((tmp_path / "state" / "cache-0.bin").exists)
        if flushed:
            command(server, "flush", "com")
        server.process.kill()
    with server:
        assert bool(command(server, "lookup", "example.com")) != flushed


def test_what_a_flush_leaves_is_saved_again(tmp_path, upstream):
    saved = tmp_path / "state" / "cache-0.bin"
    server = Server(tmp_path, upstream.url, tables="[cache]\nsave_interval = 0.1")
    with server:
        server.ask("example.com")
        wait_until(saved.exists)
        command(server, "flush", "net")
        wait_until(saved.exists)
        server.process.kill()
    with server:
        assert command(server, "lookup", "example.com")
