import asyncio

import dns.edns
import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import pytest
from dns.edns import EDECode, OptionType
from dns.flags import AD, CD, QR, RA, RD, TC

from tests.support.core import DOT, TCP, UDP, address, ede, rrset, with_rig
from tests.support.objects import Result

SIGNATURE = "a.example. 100 RRSIG A 13 2 100 20400101000000 20200101000000 1 example. AAAA"


def signed(question):
    return Result(dns.rcode.NOERROR, [*address(question).answer, rrset(SIGNATURE)], secure=True)


def texts(count):
    line = " | ".join(f"{number:03}{'x' * 97}" for number in range(count))
    return lambda question: Result(dns.rcode.NOERROR, [rrset(f"{question.name} 100 TXT {line}")])


def option(code, data=b""):
    return dns.edns.GenericOption(code, data)


@with_rig
async def test_clients_share_one_resolution_and_each_gets_its_own_form(rig):
    rig.script = signed
    for _ in range(3):  # as subscribers, as cache hits, and as repeats within the second
        bare, with_do, with_ad = await asyncio.gather(
            rig.ask("A.exAMPLE.", use_edns=False, flags=0), rig.ask(want_dnssec=True), rig.ask(flags=RD | AD)
        )
        assert (bare.flags, bare.edns, len(bare.answer)) == (QR | RA, -1, 1)
        assert bare.question[0].name.labels == bare.answer[0].name.labels == (b"A", b"exAMPLE", b"")
        assert (with_do.flags, with_do.ednsflags, len(with_do.answer)) == (QR | RA | RD | AD, dns.flags.DO, 2)
        assert (with_ad.flags, with_ad.ednsflags, len(with_ad.answer)) == (QR | RA | RD | AD, 0, 1)
    assert rig.resolved == [("a.example.", False)]


@with_rig
async def test_what_is_fetched_with_cd_reaches_no_other_client(rig):
    assert (await rig.ask(flags=RD | CD)).flags & CD
    assert not (await rig.ask()).flags & CD
    assert rig.resolved == [("a.example.", True), ("a.example.", False)]


@with_rig
async def test_a_type_is_not_lowered_like_a_letter(rig):
    rig.script = lambda question: Result(
        dns.rcode.NOERROR, [rrset(rf"a.example. 9 TYPE{question.rdtype:d} \# 3 000100")]
    )
    for rdtype in (65, 97):
        assert (await rig.ask("A.example.", rdtype)).answer[0].rdtype == rdtype


@with_rig
async def test_each_datagram_client_is_truncated_at_its_own_size(rig):
    rig.script = texts(8)
    for options, whole in [({"use_edns": False}, False), ({"payload": 1232}, True), ({"payload": 600}, False)]:
        answer = await rig.ask(rdtype="TXT", client=UDP, **options)
        assert (bool(answer.answer), bool(answer.flags & TC)) == (whole, not whole)
    assert len((await rig.ask(rdtype="TXT", client=TCP, use_edns=False)).answer[0]) == 8
    assert not rig.limits
    rig.configure(limits={"udp_answer_bytes": 512})
    for _ in range(3):
        assert (await rig.ask(rdtype="TXT", client=UDP, payload=1232)).flags & TC
    assert rig.limits == {"udp_answer_bytes": 3}


@with_rig
async def test_an_answer_beyond_any_message_is_a_failure(rig):
    rig.script = texts(600)
    assert ede(await rig.ask(rdtype="TXT")) == [(EDECode.OTHER, "the answer is too large for a DNS message")]


@pytest.mark.parametrize(("client", "pad", "padded"), [(DOT, 128, True), (DOT, 0, False), (TCP, 128, False)])
@with_rig
async def test_padding_needs_encryption_and_a_client_that_pads(rig, client, pad, padded):
    wire, _ = await rig.send(dns.message.make_query("a.example.", "A", use_edns=0, pad=pad).to_wire(), client)
    assert (len(wire) == 468) is padded
    assert bool(dns.message.from_wire(wire).get_options(OptionType.PADDING)) is padded


@pytest.mark.parametrize(("client", "announced"), [(TCP, [b"\x00\x7d"]), (UDP, [])])
@with_rig
async def test_keepalive_announces_the_idle_timeout_on_a_stream(rig, client, announced):
    rig.configure(idle_timeout=12.5)
    answer = await rig.ask(client=client, options=[option(OptionType.KEEPALIVE)])
    assert [each.to_wire() for each in answer.options] == announced


@with_rig
async def test_client_subnet_of_any_family_is_ignored(rig):
    query = dns.message.make_query("a.example.", "A", options=[option(OptionType.ECS, bytes(4))])
    answer = dns.message.from_wire((await rig.send(query.to_wire()))[0])
    assert (answer.rcode(), answer.options) == (dns.rcode.NOERROR, ())


@with_rig
async def test_a_newer_edns_version_gets_badvers(rig):
    answer = await rig.ask(use_edns=1)
    assert (answer.rcode(), answer.edns, rig.resolved) == (dns.rcode.BADVERS, 0, [])


@pytest.mark.parametrize(
    ("options", "rcode"),
    [
        ({"rdtype": "AXFR"}, dns.rcode.REFUSED),
        ({"rdclass": "CH"}, dns.rcode.REFUSED),
        ({"rdtype": "MAILA"}, dns.rcode.NOTIMP),
        ({"flags": 4 << 11}, dns.rcode.NOTIMP),
    ],
)
@with_rig
async def test_what_is_not_served_is_explained(rig, options, rcode):
    answer = await rig.ask(**options)
    assert (answer.rcode(), ede(answer)[0][0], rig.resolved) == (rcode, EDECode.NOT_SUPPORTED, [])


QUESTION = b"\x01a\x00\x00\x01\x00\x01"
OPT = b"\x00\x00\x29\x04\xd0" + bytes(6)


@pytest.mark.parametrize(
    ("questions", "additionals", "body"),
    [
        (0, 0, b""),
        (1, 0, b""),
        (2, 0, QUESTION * 2),
        (1, 0, QUESTION[:-1]),
        (1, 0, QUESTION + b"junk"),
        (1, 0, b"\xc0\x0c\x00\x01\x00\x01"),
        (1, 0, b"\x01a" * 128 + QUESTION[2:]),
        (1, 1, QUESTION),
        (1, 2, QUESTION + OPT * 2),
        (1, 1, QUESTION + b"\x01a" + OPT),
        (1, 1, QUESTION + OPT[:-1] + b"\x03abc"),
    ],
)
@with_rig
async def test_a_malformed_query_gets_formerr(rig, questions, additionals, body):
    wire, _ = await rig.send(bytes([7, 7, 1, 0, 0, questions, 0, 0, 0, 0, 0, additionals]) + body)
    answer = dns.message.from_wire(wire)
    assert (answer.id, answer.rcode()) == (0x0707, dns.rcode.FORMERR)


@with_rig
async def test_an_answer_carries_its_remaining_lifetime(rig):
    wire = dns.message.make_query("a.example.", "A").to_wire()
    assert (await rig.send(wire))[1] == 100
    await asyncio.sleep(30)
    assert [(await rig.send(wire))[1] for _ in range(2)] == [70, 70]
