"""The entries of a hosts file are packed, and answer as the same records would one by one."""

import gc
import tracemalloc
from ipaddress import ip_address
from random import Random

import pytest
from dns.rdatatype import RdataType

from resolver.stages.blocking.tally import Tally
from resolver.stages.own import nodes
from resolver.stages.own.special import zone_cuts
from resolver.stages.own.zones import OwnNames
from resolver.stages.records import DataError, Record
from resolver.wire.names import from_text, lineage
from sheetbend.policy.formats.own_names import read_hosts

TYPES = RdataType.A, RdataType.AAAA, RdataType.PTR, RdataType.ANY


def own_names():
    return OwnNames(zone_cuts([], [from_text("routed.test")], special_use=True), 60)


def seen(own, name, rdtype):
    answer = own.answer(lineage(name), rdtype)
    return answer and (answer.entry.rcode, answer.entry.plain.wire, answer.verdict)


@pytest.mark.parametrize("seed", range(5))
def test_packed_entries_answer_as_single_records_do(monkeypatch, seed):
    monkeypatch.setattr(nodes, "BUCKETS", 3)
    random, lines, model, asked = Random(seed), [], own_names(), set()
    for number in range(1, 150):
        address = ip_address(random.choice(["10.0.%d.1", "93.184.0.%d", "fd00::%d"]) % random.randrange(12))
        zone = random.choice(["example.com", "home.arpa", "test", "routed.test", "localhost"])
        name = ".".join([*random.choice([[], [], ["*"]]), *random.choices("ab", k=random.randrange(4)), zone])
        lines.append(f"{address} {name}\n")
        wire, reverse, source = from_text(name), from_text(address.reverse_pointer), f"hosts: line {number}"
        model.add(Record(wire, TYPES[address.version == 6], 60, address.packed), "hosts", source)
        if name[0] != "*" and not model.has_records(reverse):
            model.add(Record(reverse, RdataType.PTR, 60, wire), "hosts", source)
        asked.update(lineage(b"\1c" + wire), lineage(reverse))
    read_hosts(lines, Tally("hosts", "hosts"), own := own_names(), 60)
    for name in sorted(asked):
        for rdtype in TYPES * 2:
            assert seen(own, name, rdtype) == seen(model, name, rdtype), (name, rdtype)


def test_a_large_file_takes_few_bytes_and_no_objects_for_each_entry(monkeypatch):
    monkeypatch.setattr(nodes, "BUCKETS", 256)
    lines = [f"10.0.{number >> 8}.{number & 255} host{number}.home.arpa\n" for number in range(4000)]
    own = own_names()
    gc.collect()
    objects = len(gc.get_objects())
    tracemalloc.start()
    try:
        read_hosts(lines, Tally("hosts", "hosts"), own, 60)
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size < 200 * len(lines) and len(gc.get_objects()) - objects < 100
    assert seen(own, from_text("host3999.home.arpa"), RdataType.A)[1].endswith(bytes([10, 0, 15, 159]))


def test_too_many_addresses_for_one_name_are_refused_with_their_line():
    lines = [f"10.0.{number >> 8}.{number & 255} one.example\n" for number in range(4000)]
    with pytest.raises(DataError, match="hosts: line 3751: the records of one name must fit"):
        read_hosts(lines, Tally("hosts", "hosts"), own_names(), 60)
