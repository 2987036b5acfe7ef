import asyncio
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from resolver import sharded
from resolver.sharded import Sharded


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(sharded, "LARGEST_SHARD", 32)


def filled(count):
    table = Sharded()
    for number in range(count):
        table.set(b"%d" % number, number)
    return table


def test_it_holds_what_a_dict_holds():
    random, table, model = Random(1), Sharded(), {}
    for step in range(10_000):
        key = b"%d" % random.randrange(2000)
        if random.random() < 0.7:
            table.set(key, model.setdefault(key, step))
        else:
            assert table.pop(key) == model.pop(key, None)
    assert len(table) == len(model) and {key: table.get(key) for key in table.keys()} == model  # noqa: SIM118


def test_no_step_handles_more_than_a_shard():
    assert sum(1 for _ in filled(2000).reverse()) >= 2000 / 32


def test_going_through_it_misses_nothing_while_it_grows():
    table, seen = filled(500), Counter()
    for number, key in enumerate(table.keys()):
        seen[key] += 1
        if number < 500:
            for more in range(4):
                table.set(b"new %d %d" % (number, more), 0)
    assert {seen[b"%d" % number] for number in range(500)} == {1}


def test_the_oldest_go_first_however_long_it_runs():
    table = filled(1000)
    for number in range(1000, 20_000):
        age = number - table.pop(table.oldest(key := b"%d" % number))
        assert age > 100 or number < 2000
        table.set(key, number)
    assert min(map(table.get, table.keys())) > 10_000


async def test_clearing_frees_a_shard_in_each_turn():
    freed, table = [], Sharded()
    item = type("Item", (), {"__del__": lambda _: freed.append(None)})
    for number in range(1000):
        table.set(b"%d" % number, item())
    table.clear()
    assert len(table) == 0 and table.get(b"1") is None
    for _ in range(1000):
        before = len(freed)
        await asyncio.sleep(0)
        assert len(freed) - before <= 64
    assert len(freed) == 1000


FILLS_AFTER_FREEZING = """
import asyncio, gc
from resolver.sharded import Sharded

async def main():
    gc.freeze()
    table = Sharded()
    for _ in range(3):
        for number in range(10_000):
            table.set(b"%d" % number, b"")
        print(len(gc.get_referents(*gc.get_objects())))
        table.clear()
        for _ in range(100):
            await asyncio.sleep(0)

asyncio.run(main())
"""


def test_the_collector_walks_no_shard_that_is_filled_after_it_was_frozen():
    """From Python 3.14 it would walk every item of a dict that was made later."""
    run = subprocess.run([sys.executable, "-c", FILLS_AFTER_FREEZING], capture_output=True, text=True, check=True)
    walked = [int(line) for line in run.stdout.split()]
    assert len(walked) == 3 and max(walked) < 2000


async def test_a_shard_that_serves_again_brings_nothing_with_it():
    first = filled(1000)
    walk = first.keys()
    next(walk)
    first.clear()
    await asyncio.sleep(0)
    second = Sharded()
    for number in range(1000):
        second.set(key := b"other %d" % number, key)
        await asyncio.sleep(0)
    assert not [key for key in walk if key.startswith(b"other")] and not list(first.keys())
    assert sorted(second.keys()) == sorted(b"other %d" % number for number in range(1000))
