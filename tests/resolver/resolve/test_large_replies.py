"""Replies that are small on the wire, and large once their names are expanded."""

import asyncio
import struct

import pytest
from dns.rdatatype import MX, NSEC

from resolver.wire import reader
from resolver.wire.writer import Writer
from tests.support.core import with_rig
from tests.support.hierarchy.internet import Internet, failure, in_virtual_time
from tests.support.hierarchy.sample import LEAF

OWN_NAME = b"\xc0\x0c"


def record(owner, rdtype, data):
    return owner + struct.pack("!HHIH", rdtype, 1, 60, len(data)) + data


def reply(question, records):
    return struct.pack("!6H", 0, 0x8400, 1, len(records), 0, 0) + question + b"".join(records)


def with_exchangers(count):
    internet = Internet.small()
    records = [record(OWN_NAME, MX, n.to_bytes(2) + OWN_NAME) for n in range(count)]
    internet.faults[LEAF] = lambda query, _: reply(query.to_wire()[12:-11], records)
    return internet.resolver(settings={"qname_minimisation": False})


@in_virtual_time
async def test_a_reply_with_too_many_labels_is_refused():
    assert "labels" in (await failure(with_exchangers(3900), "a." * 115 + "plain.com", "MX")).text


@pytest.mark.plain
@with_rig
async def test_the_largest_honest_reply_is_packed_in_turns(rig, monkeypatch):
    run, longest, real = 0, 0, Writer.add

    def pause():
        nonlocal run
        run = 0

    def counted(*args):
        nonlocal run, longest
        run, longest = run + 1, max(longest, run + 1)
        asyncio.get_running_loop().call_soon(pause)
        return real(*args)

    rig.core.resolutions.resolver = with_exchangers(4000)
    monkeypatch.setattr(Writer, "add", counted)
    assert len((await rig.ask("www.plain.com", "MX")).answer[0]) == 4000
    assert 0 < longest <= 128


def test_only_so_many_rrsets_of_a_section_are_kept():
    records = [record(b"\4%04d" % n + OWN_NAME, NSEC, b"\0") for n in range(3000)]
    assert len(reader.parse(reply(b"\1x\0\0\1\0\1", records)).answer) == 128
