import gc
import tracemalloc
from collections import Counter

import dns.name
import dns.rcode
import dns.rdatatype
import pytest

from resolver.cache import stored
from resolver.cache.table import Cache
from resolver.settings import CacheSettings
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
