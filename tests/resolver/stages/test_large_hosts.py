"""The entries of a hosts file are packed, and answer as the same records would one by one."""

import gc
import tracemalloc
from ipaddress import ip_address
from random import Random

import pytest
from dns.rdatatype import RdataType

from resolver.stages.blocking.tally import Tally
from resolver.stages.own import hosts, nodes
from resolver.stages.own.special import zone_cuts
from resolver.stages.own.table import RecordSource
from resolver.stages.own.zones import OwnNames
from resolver.stages.records import DataError, Record
from resolver.wire.names import from_text, lineage
from sheetbend.policy.formats.own_names import read_hosts, read_zone

TYPES = RdataType.A, RdataType.AAAA, RdataType.PTR, RdataType.ANY


def own_names():
    return OwnNames(zone_cuts([], [from_text("routed.test")], special_use=True), 60)


def with_hosts(lines, own=None):
    read_hosts(lines, Tally("hosts", "hosts"), own := own or own_names(), 60)
    own.finish_hosts()
    return own


def seen(own, name, rdtype):
    answer = own.answer(lineage(name), rdtype)
    return answer and (answer.entry.rcode, answer.entry.plain.wire, answer.verdict)


@pytest.mark.parametrize("seed", range(5))
def test_packed_entries_answer_as_single_records_do(monkeypatch, seed):
    monkeypatch.setattr(hosts, "SORTED_AT_ONCE", 7)
    monkeypatch.setattr("sheetbend.policy.formats.own_names.CHUNK_LINES", 5)
    random, lines, model, asked = Random(seed), [], own_names(), set()
    pointed = set()
    for number in range(1, 150):
        address = ip_address(random.choice(["10.0.%d.1", "93.184.0.%d", "fd00::%d"]) % random.randrange(12))
        zone = random.choice(["example.com", "home.arpa", "test", "routed.test", "localhost"])
        name = ".".join([*random.choice([[], [], ["*"]]), *random.choices("ab", k=random.randrange(4)), zone])
        lines.append(f"{address} {name}\n")
        wire, reverse = from_text(name), from_text(address.reverse_pointer)
        source = RecordSource("hosts", f"hosts: line {number}")
        model.add(Record(wire, TYPES[address.version == 6], 60, address.packed), source)
        if name[0] != "*" and reverse not in pointed:
            pointed.add(reverse)
            model.add(Record(reverse, RdataType.PTR, 60, wire), source)
        asked.update(
            lineage(b"\1c" + wire), lineage(b"\x011" + reverse), lineage(b"\x0299" + reverse[reverse[0] + 1 :])
        )
    own = with_hosts(lines)
    for name in sorted(asked):
        for rdtype in TYPES * 2:
            assert seen(own, name, rdtype) == seen(model, name, rdtype), (name, rdtype)


def hosts_file(addresses):
    return with_hosts(f"{address} host{number}.home.arpa\n" for number, address in enumerate(addresses))


def zone_file(addresses):
    records = [f"host{number} {'AAAA' if ':' in each else 'A'} {each}\n" for number, each in enumerate(addresses)]
    zone = read_zone(["$ORIGIN home.arpa.\n", "@ SOA a b 1 1 1 1 1\n", *records], Tally("zone", "zone"), None, 60)
    return OwnNames(zone_cuts([zone], [], special_use=True), 60)


@pytest.mark.parametrize("load", [hosts_file, zone_file])
@pytest.mark.parametrize(("network", "bits"), [("10.0.0.0", 24), ("fd00::", 64)])
def test_a_large_file_takes_few_bytes_and_no_objects_for_each_entry(load, network, bits):
    random = Random(1)
    addresses = [str(ip_address(network) + random.getrandbits(bits)) for _ in range(2000)]

    def cost(count):
        gc.collect()
        objects = len(gc.get_objects())
        tracemalloc.start()
        try:
            own = load(addresses[:count])
            gc.collect()
            return own, tracemalloc.get_traced_memory()[0], len(gc.get_objects()) - objects
        finally:
            tracemalloc.stop()

    (_, small_size, few), (own, size, objects) = cost(300), cost(2000)
    assert size - small_size < 100 * 1700 and objects - few < 100
    last = ip_address(addresses[-1])
    assert seen(own, from_text("host1999.home.arpa"), TYPES[last.version == 6])[1].endswith(last.packed)


def test_only_the_latest_nodes_are_kept_and_their_addresses_take_turns(monkeypatch):
    monkeypatch.setattr(nodes, "RECENT_NODES", 10)
    own = with_hosts([f"10.0.{third}.{number} pc{number}.lan\n" for number in range(200) for third in (1, 2)])
    gc.collect()
    objects = len(gc.get_objects())
    for number in range(200):
        first, second = (seen(own, from_text(f"pc{number}.lan"), RdataType.A)[1][-2] for _ in range(2))
        assert (first, second) == (2, 1)
    assert len(gc.get_objects()) - objects < 100


def test_bad_lines_among_many_cost_only_themselves():
    lines = [f"10.0.1.{number} pc{number}.lan # a comment\n" for number in range(200)]
    lines[7], lines[8], lines[150] = "10.0.1.7\n", "10.0.1.800 pc8.lan\n", "10.0.1.150 pc150.lan a..b\n"
    read_hosts(lines, tally := Tally("hosts", "hosts"), own := own_names(), 60)
    own.finish_hosts()
    assert str(tally) == "hosts hosts: 197 loaded, 3 skipped (3 junk, first on line 8)"
    assert [number for number in range(200) if not seen(own, from_text(f"pc{number}.lan"), RdataType.A)] == [7, 8, 150]


@pytest.mark.parametrize("name", ["a.example", "a.home.arpa"])
def test_an_entry_beside_a_cname_is_refused_with_its_line(name):
    (own := own_names()).add(
        Record(from_text(name), RdataType.CNAME, 60, from_text("b")), RecordSource("records", "there")
    )
    with pytest.raises(DataError, match=r"hosts: line 2: a name with a CNAME can have no other record \(see there\)"):
        with_hosts(["10.0.0.1 other\n", f"10.0.0.2 {name}\n"], own)


def test_too_many_addresses_for_one_name_are_refused_with_their_line():
    lines = [f"10.0.{number >> 8}.{number & 255} one.example\n" for number in range(4000)]
    with pytest.raises(DataError, match="hosts: line 3751: the records of one name must fit"):
        with_hosts(lines)


def test_a_cname_that_a_delegation_hides_does_not_clash_with_an_entry():
    lines = ["$ORIGIN corp.example.\n", "@ SOA a b 1 1 1 1 1\n", "pc.lab CNAME old\n", "lab NS ns.example.\n"]
    own = OwnNames(zone_cuts([read_zone(lines, Tally("zone", "zone"), None, 60)], [], special_use=True), 60)
    with_hosts(["10.0.0.1 pc.lab.corp.example\n"], own)
    assert seen(own, from_text("pc.lab.corp.example"), RdataType.A)[1].endswith(bytes([10, 0, 0, 1]))
