"""The wire-format cache against the slow way: building each client's answer with dnspython."""

import dns.flags
import dns.message
import dns.rdatatype
from dns.edns import OptionType
from dns.rdatatype import ANY, CNAME, NSEC, NSEC3, RRSIG, SOA
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from resolver.cache import stored
from resolver.cache.packing import names_in
from resolver.result import TtlBounds
from resolver.wire.answers import Shaper
from resolver.wire.queries import parse_query
from tests.parsers.messages import NAMES, TYPES, queries, results
from tests.support.core import EPOCH
from tests.support.objects import Question, pack, unpack

SHAPERS = st.sampled_from(
    [(0, False, None, b""), (1232, False, None, b""), (4096, False, None, b"id"), (0, True, 30, b"id")]
)


@st.composite
def cases(draw):
    name, rdtype = draw(NAMES), draw(TYPES)
    result = draw(results(name, rdtype))
    assume(sum(len(rdata.to_wire()) for section in listed(sections(result)) for _, _, rdata in section) < 60_000)
    return Question(name, dns.rdatatype.from_text(rdtype)), result, queries(name, rdtype)


def sections(message):
    return [message.answer, message.authority, message.additional]


def listed(sections):
    return [[(rrset.name, rrset.ttl, rdata) for rrset in section for rdata in rrset] for section in sections]


def expected_records(question, result, dnssec_ok, age=0, min_ttl=0, max_ttl=2**31):
    """RFC 2308 §5 and RFC 4035 §3.2.1, written out plainly."""
    soa = [rrset for rrset in result.authority if rrset.rdtype == SOA]
    expected = [[], [], []]
    for at, section in enumerate(listed(sections(result))):
        for name, ttl, rdata in section:
            if soa and at == 1:
                ttl = min(ttl, soa[0].ttl, soa[0][0].minimum)
            if dnssec_ok or rdata.rdtype not in (RRSIG, NSEC, NSEC3) or (at, rdata.rdtype) == (0, question.rdtype):
                expected[at].append((name, min(max(ttl, min_ttl), max_ttl) - age, rdata))
    return expected


@settings(max_examples=300)
@given(cases(), SHAPERS, st.sampled_from([(0, 86400), (30, 100)]), st.data())
def test_a_patched_answer_is_the_one_that_dnspython_would_build(case, transport, ttl_bounds, data):
    question, result, query_strategy = case
    bounds = TtlBounds(ttl_bounds[0], *ttl_bounds)
    query, entry = data.draw(query_strategy), pack(question, result, EPOCH, bounds)
    age = data.draw(st.integers(0, entry.ttl))
    shaper, (_, pads, idle_timeout, nsid) = Shaper(*transport), transport
    key, flags = parse_query(query.to_wire())
    wire = shaper.shape(query.to_wire(), key, flags, entry, entry.age(EPOCH + age))
    answer = dns.message.from_wire(wire, one_rr_per_rrset=True)

    assert key == question.key and query.is_response(answer)
    assert answer.question[0].name.labels == query.question[0].name.labels
    dnssec_ok = bool(query.ednsflags & dns.flags.DO)
    slow = dns.message.make_response(query, recursion_available=True)
    slow.set_rcode(result.rcode)
    slow.flags |= query.flags & dns.flags.CD | dns.flags.AA * result.authoritative
    slow.flags |= dns.flags.AD * (result.secure and (dnssec_ok or bool(query.flags & dns.flags.AD)))
    assert answer.flags & ~dns.flags.TC == slow.flags
    assert (answer.edns, answer.ednsflags) == (query.edns, dns.flags.DO * dnssec_ok)

    limit = min(max(query.payload, 512), shaper.datagram_size) if shaper.datagram_size else 65535
    whole = Shaper().shape(query.to_wire(), key, flags, pack(question, _without_error(result), EPOCH), 0)
    assert len(wire) <= limit and bool(answer.flags & dns.flags.TC) == (len(whole) > limit)
    expected = expected_records(question, result, dnssec_ok, age, *ttl_bounds)
    assert listed(sections(answer)) == ([[], [], []] if answer.flags & dns.flags.TC else expected)

    asked, given_back = ({option.otype for option in each.options} for each in (query, answer))
    offered = {OptionType.PADDING: pads, OptionType.KEEPALIVE: idle_timeout, OptionType.NSID: nsid}
    due = {code for code in asked if offered.get(code)} | ({OptionType.EDE} if result.error and flags.edns else set())
    assert given_back == due or (shaper.datagram_size and given_back < due and len(wire) + 6 > limit)
    assert OptionType.PADDING not in given_back or len(wire) % 468 == 0


def _without_error(result):
    return type(result)(result.rcode, *sections(result))


@given(cases())
def test_an_entry_gives_back_its_records_its_aliases_and_itself(case):
    question, result, _ = case
    entry = pack(question, result, EPOCH)
    expected = expected_records(question, result, dnssec_ok=True)
    assert [
        {(name, rdata) for name, _, rdata in each} for each in listed(sections(unpack(question.key, entry, EPOCH)))
    ] == [{(name, rdata) for name, _, rdata in each} for each in expected]

    answered = any(question.rdtype in (rrset.rdtype, ANY) for rrset in result.answer)
    denied = any(rrset.rdtype == SOA for rrset in result.authority)
    assert entry.ttl == (min(ttl for section in expected for _, ttl, _ in section) if answered or denied else 0)

    targets = [rrset[0].target for rrset in result.answer if rrset.rdtype == CNAME]
    assert list(names_in(question.key, entry)) == [name.to_digestable() for name in (question.name, *targets)]

    copy = stored.decode(stored.encode(entry))
    for field in ("rcode", "flags", "error", "stored", "ttl"):
        assert getattr(copy, field) == getattr(entry, field)
    for ours, theirs in ((copy.plain, entry.plain), (copy.signed, entry.signed)):
        assert (ours.counts, ours.wire, ours.offsets) == (theirs.counts, theirs.wire, theirs.offsets)
