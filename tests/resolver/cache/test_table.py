import asyncio
import gc
import sys
import tracemalloc
from collections import Counter
from itertools import pairwise

import dns.name
import dns.rcode
import dns.rdatatype
import pytest
from dns.edns import EDECode

from resolver.cache import stored, table
from resolver.cache.entry import Entry
from resolver.cache.table import Cache
from resolver.settings import CacheSettings
from resolver.verdict import Kind, Verdict
from resolver.wire.records import ExtendedError
from resolver.wire.writer import Records
from sheetbend.compiled import COMPILED, FORM
from tests.support.core import EPOCH, rrset
from tests.support.objects import Question, Result, pack

SIGNATURE = "RRSIG A 13 2 100 20400101000000 20200101000000 1 example. AAAA"


@pytest.mark.parametrize(
    "lines",
    [["A 192.0.2.1"], ["A " + " | ".join(f"192.0.2.{n}" for n in range(60))], ["A 192.0.2.1", SIGNATURE]],
    ids=["one record", "sixty records", "signed"],
)
def test_the_byte_limit_bounds_real_memory(lines):
    question = Question(dns.name.from_text("00000.example."), dns.rdatatype.A)
    result = Result(dns.rcode.NOERROR, [rrset(f"00000.example. 3600 {line}") for line in lines])
    template = stored.encode(pack(question, result, EPOCH))
    key, size = question.key, 2**20
    gc.collect()
    tracemalloc.start()
    try:
        cache = Cache(CacheSettings(size=size), Counter())
        for number in range(4000):
            entry = stored.decode(template)
            entry.quiet_until = EPOCH + number
            cache.put(b"\x05%05d" % number + key[6:], entry)
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size / 2 < used <= size


def answer(number, failed=False):
    records = Records((1, 0, 0), bytes.fromhex("c00c 0001 0001 00000e10 0004") + number.to_bytes(4), (6,))
    error = ExtendedError(EDECode.OTHER, f"reason {number}") if failed else None
    return Entry(2 * failed, records, error=error, stored=EPOCH, ttl=3600, upstream=f"server {number}")


def slot_of(number):
    return b"\x06%06d\0\0\1\0\1" % number


def filled(count, failed=False):
    cache = Cache(CacheSettings(), Counter())
    for number in range(count):
        cache.put(slot_of(number), answer(number, failed))
    return cache


def walked():
    """How many references a full collection follows. Before Python 3.14 it leaves out dicts of untracked objects."""
    gc.collect()
    objects = gc.get_objects()
    return len(objects) if sys.version_info >= (3, 14) else len(gc.get_referents(*objects))


@pytest.mark.parametrize("failed", [False, True], ids=["answers", "failures"])
def test_the_collector_has_no_large_cache_to_walk(monkeypatch, failed):
    monkeypatch.setattr(table, "THAWED", 20)
    before, cache = walked(), filled(10_000, failed)
    assert all(cache.get(slot_of(number)).upstream == f"server {number}" for number in range(10_000))
    assert walked() - before < 3000


def test_compiled_entries_are_not_tracked_and_so_never_copied():
    entry = answer(1)
    assert gc.is_tracked(entry) == gc.is_tracked(entry.plain) == (FORM != COMPILED)


def test_an_entry_that_was_kept_as_bytes_has_all_its_state(monkeypatch):
    monkeypatch.setattr(table, "THAWED", 1)
    cache, entry = filled(0), answer(7, failed=True)
    entry.signed, entry.head, entry.flags = answer(8).plain, answer(9), 0x20
    entry.unfinished, entry.used, entry.retry_at, entry.quiet_until = True, True, EPOCH + 1, EPOCH + 2
    entry.passed = ((4, Verdict(Kind.CACHED, source="a list")),)
    for number, each in enumerate((entry, answer(1, failed=True), answer(2, failed=True))):
        cache.put(slot_of(number), each)
    copy = cache.peek(slot_of(0))
    names = {name for name in dir(entry) if name[0] != "_"} - {"age", "fresh", "plain", "signed", "head"}
    assert copy is not entry and all(getattr(copy, name) == getattr(entry, name) for name in names)
    assert (stored.encode(copy), stored.encode(copy.head)) == (stored.encode(entry), stored.encode(entry.head))
    for number in range(3):
        cache.remove(slot_of(number))
    assert (len(cache), cache.bytes) == (0, 0)


async def test_a_smaller_size_is_reached_over_many_turns():
    cache = filled(5000)
    cache.configure(CacheSettings(size=10_000))
    counts = [5000]
    while cache.bytes > 10_000:
        counts.append(len(cache))
        await asyncio.sleep(0)
    assert max(before - after for before, after in pairwise(counts)) < 500 and len(cache) > 0
