"""The relay's shortcut for plain address replies gives what the full lookup gives."""

import struct
from collections import Counter
from random import Random

import dns.name
from hypothesis import given, settings
from hypothesis import strategies as st

from resolver.cache import stored
from resolver.cache.packing import pack, pack_addresses
from resolver.lookup.assembly import assemble
from resolver.lookup.relay import Relay, plain_addresses
from resolver.lookup.routing import Route
from resolver.recursion.hints import ROOT_HINTS
from resolver.recursion.settings import RecursionSettings
from resolver.result import Addresses, Question, ResolutionError
from tests.support import virtual

NOW = 1_800_000_000
NAME = dns.name.from_text("www.example.")


def rarely(usual, *others):
    return st.sampled_from([usual] * 12 * len(others) + list(others))


@st.composite
def replies(draw):
    rdtype = draw(st.sampled_from([1, 28]))
    size, ttl = 4 if rdtype == 1 else 16, draw(st.sampled_from([0, 7, 300, 2**31 - 1, 2**31]))
    records = [
        draw(rarely(b"\xc0\x0c", b"\xc0\x10", NAME.to_wire()))
        + struct.pack("!HHIH", draw(rarely(rdtype, 16, 99)), draw(rarely(1, 3)), draw(rarely(ttl, 5)), length)
        + bytes([draw(st.integers(0, 30))]) * length
        for length in draw(st.lists(rarely(size, 4, 5, 16), max_size=4))
    ]
    question = Question(NAME, rdtype)
    header = struct.pack("!6H", 0, 0x8180 | draw(rarely(0, 3)), 1, len(records) + draw(rarely(0, 1)), 0, 0)
    return question, header + question.key + b"".join(records)


class Once:
    """A forwarder with one upstream."""

    def __init__(self, reply):
        self.reply, self.asked = reply, 0

    async def ask(self, question, checking_disabled, deadline, skip=()):
        if skip:
            raise ResolutionError(22, "no upstream is left")
        self.asked += 1
        return self.reply, "upstream"


def resolve(question, reply, wrap):
    forwarder = Once(reply)
    lookup = assemble(
        settings=RecursionSettings(),
        hints=ROOT_HINTS,
        anchors=None,
        dial=None,
        clock=lambda: NOW,
        random=Random(0),
        limits=Counter(),
        routes=[Route((), forwarder)],
    )
    try:
        result = virtual.run(wrap(lookup).resolve(question, False, 5))
    except ResolutionError as error:
        return error.error, forwarder.asked
    limits = NOW, 10, 86400
    entry = pack_addresses(result, *limits) if isinstance(result, Addresses) else pack(question, result, *limits)
    return stored.encode(entry), forwarder.asked


@settings(max_examples=400)
@given(replies())
def test_the_shortcut_and_the_lookup_agree(case):
    assert resolve(*case, Relay) == resolve(*case, lambda lookup: lookup)


def test_a_plain_reply_takes_the_shortcut():
    key = Question(NAME, 1).key
    record = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 60, 4)
    reply = struct.pack("!6H", 0, 0x8180, 1, 2, 0, 0) + key + record + b"abcd" + record + b"efgh"
    assert plain_addresses(key, reply) == Addresses(60, [b"abcd", b"efgh"])


@given(st.binary(max_size=80), st.integers(0, 0xFFFF))
def test_no_bytes_make_the_shortcut_raise(rest, count):
    key = Question(NAME, 1).key
    addresses = plain_addresses(key, struct.pack("!6H", 0, 0x8180, 1, count, 0, 0) + key + rest)
    assert addresses is None or len(addresses.packed) == count
