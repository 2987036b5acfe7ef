import asyncio
import gc
import pickle
from collections import Counter

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from resolver.dnssec.keys import Key
from resolver.result import UNBOUNDED
from resolver.rrcache import store as store_module
from resolver.rrcache.delegation import Delegation
from resolver.rrcache.rrsets import RRsetCache
from resolver.rrcache.steps import ALIAS, Origin, Step
from resolver.rrcache.store import Partition, Store
from resolver.wire.dnssec import Dnskey
from resolver.wire.names import from_text
from resolver.wire.records import RRset

LATER = 2000


@pytest.fixture(autouse=True)
def few_recent_items(monkeypatch):
    monkeypatch.setattr(store_module, "RECENT_ITEMS", 10)
    monkeypatch.setattr(store_module, "FLUSHED_PER_TURN", 20)


def name(number):
    return from_text(f"n{number}.{'odd' if number % 2 else 'even'}")


def delegation(number):
    return Delegation((b"\0", name(number)), {name(number + 1): (bytes(4),)})


def filled(count, capacity=2**30, clock=lambda: 1000):
    partition = Partition(store := Store(capacity, UNBOUNDED, clock, Counter()))
    for number in range(count):
        partition.put(name(number), delegation(number), LATER, 1000)
    return store, partition


def test_the_collector_has_only_the_recent_items_to_walk():
    gc.collect()
    before = len(gc.get_objects())
    _, partition = filled(3000)
    assert len(gc.get_objects()) - before < 200
    assert all(partition.get(name(number)) == delegation(number) for number in range(3000))


def test_an_item_keeps_its_changes_its_size_and_its_expiry():
    now = [1000]
    store, partition = filled(50, clock=lambda: now[0])
    size, partition.get(name(0)).expires = store.size, 7
    assert all(partition.get(name(number)) for number in range(1, 50))
    assert (partition.get(name(0)).expires, store.size) == (7, size)
    now[0] = LATER
    assert not any(partition.get(name(number)) for number in range(50)) and store.size == 0


def test_the_least_recently_used_makes_room():
    store, partition = filled(30, capacity=filled(30)[0].size)
    partition.get(name(0))
    partition.put(from_text("a.b"), delegation(0), LATER, 1000)
    assert [number for number in range(30) if not partition.get(name(number))] == [1] and store.size <= store.capacity


async def test_a_flush_acts_at_once_and_takes_many_turns():
    store, partition = filled(400)
    full = store.size
    store.flush(from_text("odd"))
    assert store.size > 0.9 * full and not any(partition.get(name(number)) for number in range(1, 400, 2))
    partition.put(name(1), delegation(1), LATER, 1000)
    for _ in range(25):
        await asyncio.sleep(0)
    assert store.size < 0.51 * full
    assert [number for number in range(400) if partition.get(name(number))] == [0, 1, *range(2, 400, 2)]


def test_a_key_that_has_checked_a_signature_can_be_pickled():
    private = Ed25519PrivateKey.from_private_bytes(bytes(32))
    key = Key(Dnskey.read(bytes([1, 0, 3, 15]) + private.public_key().public_bytes_raw()))
    assert key.verifies(private.sign(b"data"), b"data")
    assert pickle.loads(pickle.dumps(key)).verifies(private.sign(b"data"), b"data")


def alias(server):
    return Step(ALIAS, name(0), 1, Origin(server, 1000, (b"\0",)), (RRset(name(0), 5, 600, (name(1),)),))


@pytest.mark.parametrize("others", [0, 30], ids=["recent", "pickled"])
def test_a_bogus_alias_is_forgotten_with_its_target_but_another_servers_is_not(others):
    store, partition = filled(0)
    (rrsets := RRsetCache(store)).put(step := alias("192.0.2.1"))
    for number in range(others):
        partition.put(name(number), delegation(number), LATER, 1000)
    rrsets.forget(alias("192.0.2.2"))
    assert (rrsets.get(name(0), 1), rrsets.last_target(name(0), 1)) == (step, name(1))
    rrsets.forget(step)
    assert (rrsets.get(name(0), 1), rrsets.last_target(name(0), 1)) == (None, None)
