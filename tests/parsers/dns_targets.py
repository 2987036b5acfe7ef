"""Clients' queries, upstreams' replies and stored entries."""

from collections import Counter
from contextlib import suppress
from random import Random

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdatatype
from dns.edns import OptionType

from resolver.cache import packing, stored
from resolver.cache.packing import names_in
from resolver.cache.table import stale
from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route
from resolver.result import ResolutionError
from resolver.settings import RecursionSettings
from resolver.stages.admission import check_message
from resolver.wire import names, reader, requests
from resolver.wire.answers import Shaper
from resolver.wire.queries import parse_query
from resolver.wire.records import ExtendedError
from tests.parsers.targets import target
from tests.support import virtual
from tests.support.core import EPOCH, rrset
from tests.support.objects import Question, Result, as_objects, pack
from transports.framing import is_query
from transports.server.quic.doq import _asks_for_keepalive

QUESTION = Question(dns.name.from_text("www.example."), dns.rdatatype.MX)
SIGNATURE = "13 2 300 20300101000000 20200101000000 1 example. AAAA"
ALIAS = rrset("www.example. 300 CNAME mail.example.")
SOA = rrset("example. 300 SOA ns.example. admin.example. 1 2 3 4 60")
RESULTS = (
    Result(
        dns.rcode.NOERROR,
        [
            ALIAS,
            rrset(f"www.example. 300 RRSIG CNAME {SIGNATURE}"),
            rrset("mail.example. 60 MX 1 a.example. | 2 b.example."),
        ],
    ),
    Result(
        dns.rcode.NXDOMAIN,
        [ALIAS],
        [SOA, rrset("a.example. 60 NSEC z.example. A")],
        error=ExtendedError(dns.edns.EDECode.FILTERED, "why"),
    ),
    Result(
        dns.rcode.NOERROR,
        [rrset("example. 9 DNAME other."), rrset("www.other. 9 MX 1 .")],
        [],
        [rrset('n.example. 1 NAPTR 1 1 "a" "b" "c" d.example.'), rrset("n.example. 1 A 192.0.2.1")],
    ),
)
DATAGRAMS = Shaper(datagram_size=1232, pads=True, idle_timeout=30, nsid=b"here")


def oracle(wire, **options):
    """dnspython's reading, or None."""
    with suppress(dns.exception.DNSException, ValueError, NotImplementedError):
        return dns.message.from_wire(wire, keyring=False, **options)
    return None


def _query(**options):
    return dns.message.make_query("wWw.example.", "MX", id=1, **options).to_wire()


def _reply(result):
    reply = dns.message.make_response(dns.message.make_query("www.example.", "MX", id=0, use_edns=0))
    reply.answer, reply.authority, reply.additional = result.answer, result.authority, result.additional
    reply.use_edns(options=[dns.edns.EDEOption(*result.error)] if result.error else [])
    reply.set_rcode(result.rcode)
    return reply.to_wire(want_shuffle=False)


@target(
    _query(),
    _query(want_dnssec=True, pad=128),
    _query(options=[dns.edns.GenericOption(code, b"") for code in (OptionType.KEEPALIVE, OptionType.NSID)]),
    _query(options=[dns.edns.ECSOption("192.0.2.0", 24), dns.edns.CookieOption(bytes(8), b"")]),
)
def query(wire):
    if not is_query(wire):
        return
    key, flags = parse_query(wire)
    refusal = check_message(key, flags, "udp")
    keepalive = _asks_for_keepalive(wire)
    entry = refusal.entry if refusal else pack(key, Result(dns.rcode.NXDOMAIN, [], [SOA]))
    answer = DATAGRAMS.shape(wire, key, flags, entry, 0)
    assert len(answer) <= min(flags.size, 1232) and answer[2] & 0xF8 == 0x80 | wire[2] & 0x78
    plain_query = not wire[2] & 0x78
    if plain_query:
        assert dns.message.from_wire(answer).rcode() == entry.rcode

    theirs = oracle(wire)
    if not refusal:
        (asked,) = dns.message.from_wire(wire, question_only=True).question
        assert key == asked.name.to_digestable() + asked.rdtype.to_bytes(2) + asked.rdclass.to_bytes(2)
        assert answer[12:].startswith(asked.name.to_wire())
    if theirs and not refusal:
        codes = {option.otype for option in theirs.options}
        assert (flags.bits, flags.edns, flags.size) == (theirs.flags, theirs.edns == 0, max(512, theirs.payload))
        assert flags.dnssec_ok == bool(theirs.ednsflags & dns.flags.DO)
        wanted = OptionType.PADDING, OptionType.KEEPALIVE, OptionType.NSID
        assert (flags.padded, flags.keepalive, flags.nsid) == tuple(code in codes for code in wanted)
        assert keepalive == flags.keepalive or theirs.authority or theirs.additional
    if theirs and plain_query and _is_ordinary(theirs, wire):
        assert not refusal


def _is_ordinary(query, wire):
    if len(query.question) != 1 or query.edns > 0 or wire[4:12] != b"\0\1\0\0\0\0\0" + bytes([query.edns + 1]):
        return False
    (question,) = query.question
    spelt = question.name.to_wire() + question.rdtype.to_bytes(2) + question.rdclass.to_bytes(2)
    uncompressed = wire[12:].startswith(spelt + b"\0" * (query.edns + 1))
    return uncompressed and len(query.options) < 64 and not (question.rdtype in (0, 41) or 128 <= question.rdtype < 255)


ENTRIES = [stored.encode(pack(QUESTION, result, EPOCH)) for result in RESULTS]
DAMAGED_ALIAS = ENTRIES[0].replace(b"\4mail", b"\x69mail")


@target(*ENTRIES, DAMAGED_ALIAS)
def stored_entry(data):
    try:
        entry = stored.decode(data)
    except ValueError:
        return
    assert stored.encode(stored.decode(stored.encode(entry))) == stored.encode(entry)
    list(names_in(QUESTION.key, entry))  # a flush reads every entry
    for served in entry, stale(entry):
        for dnssec_ok in False, True:
            query = requests.write_query(QUESTION.key, padded=True, dnssec_ok=dnssec_ok)
            assert len(DATAGRAMS.shape(query, *parse_query(query), served, served.age(entry.stored + 2**32))) <= 1232


REPLIES = tuple(map(_reply, RESULTS))


@target(*REPLIES)
def reply_records(wire):
    try:
        ours = reader.parse(wire)
    except reader.MalformedError:
        ours = None
    theirs = oracle(wire, one_rr_per_rrset=True, ignore_trailing=True)
    if not (ours and theirs) or wire[2] & 0x78:
        return
    assert (ours.flags, ours.rcode) == (theirs.flags, theirs.rcode())
    for section, expected in zip((ours.answer, ours.authority, ours.additional), theirs.sections[1:], strict=True):
        records = {(each.name.to_digestable(), each.rdtype) for each in expected if each.rdclass == 1}
        found = {(each.name, each.rdtype) for each in section.values() if each.rdatas}
        assert found | {(each.name, dns.rdatatype.RRSIG) for each in section.values() if each.signatures} == records
        for each in expected:
            if each.rdclass == 1 and each.rdtype in reader.LAYOUTS and each.rdtype in _KNOWN_TO_DNSPYTHON:
                ours_of_type = section[each.name.to_digestable(), each.covers or each.rdtype]
                assert each[0].to_wire() in ours_of_type.rdatas and ours_of_type.ttl <= each.ttl


_KNOWN_TO_DNSPYTHON = {
    dns.rdatatype.from_text(t) for t in ("A", "AAAA", "NS", "CNAME", "DNAME", "MX", "SOA", "SRV", "NAPTR")
}


class _Upstream:
    """Gives one reply, to the first question."""

    def __init__(self, wire):
        self._wires = [wire]

    async def ask(self, *_):
        if not self._wires:
            raise ResolutionError(dns.edns.EDECode.NETWORK_ERROR, "no more replies")
        return self._wires.pop(), "upstream"


@target(*REPLIES)
def forwarded_reply(wire):
    """From the first look at a reply to the client's answer: it fails as a resolution, or gives a sound message."""
    if not requests.matches(QUESTION.key, wire):
        return
    if not requests.is_answer(wire):
        _, _, explanation = requests.read_status(wire)
        assert not explanation or (explanation.text.isascii() and explanation.text.isprintable())
        return
    lookup = ChainResolver(
        settings=RecursionSettings(),
        routes=[Route(names.ROOT, _Upstream(wire), dnssec=False)],
        hints={},
        anchors=None,
        dial=None,
        clock=lambda: EPOCH,
        random=Random(0),
        limits=Counter(),
    )
    try:
        result = virtual.run(lookup.resolve(QUESTION.key, False, 5))
        entry = packing.pack(QUESTION.key, result, EPOCH)
    except ResolutionError:
        return
    query = requests.write_query(QUESTION.key)
    sent = Shaper().shape(query, *parse_query(query), entry, 0)
    answer = dns.message.from_wire(sent, continue_on_error=True)
    assert len(answer.errors) == sum(_is_odd_proof(rdata) for rrset in as_objects(result).authority for rdata in rrset)
    assert answer.rcode() == entry.rcode
    assert stored.decode(stored.encode(entry)).signed.wire == entry.signed.wire


def _is_odd_proof(rdata):
    """An NSEC or NSEC3 record that dnspython rejects. Of all that answers QUESTION, only these are opaque."""
    return rdata.rdtype in (dns.rdatatype.NSEC, dns.rdatatype.NSEC3) and rdata.to_text().startswith("\\#")
