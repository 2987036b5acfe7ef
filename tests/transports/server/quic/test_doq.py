from asyncio import sleep

import dns.edns
import dns.message
import pytest

from tests.support.quic_lab import ANSWER, QUERY, Lab, in_virtual_time
from transports.doq import DoqError
from transports.framing import frame


def with_options(*options):
    return frame(dns.message.make_query("example.com", "A", id=0, options=list(options)).to_wire())


PADDING = dns.edns.GenericOption(dns.edns.OptionType.PADDING, b"\0\x0b\0\0")
KEEPALIVE = dns.edns.GenericOption(dns.edns.OptionType.KEEPALIVE, b"")

VIOLATIONS = {
    "message ID": {"data": frame(b"\0\1" + QUERY[2:])},
    "early FIN": {"data": frame(QUERY)[:-1]},
    "FIN alone": {"data": b""},
    "no header": {"data": frame(b"\0\0\0")},
    "a response": {"data": frame(b"\0\0\x80" + QUERY[3:])},
    "two queries": {"data": frame(QUERY) * 2},
    "two queries and no FIN": {"data": frame(QUERY) * 2, "end": False},
    "an empty message and a query": {"data": frame(b"") + frame(QUERY)},
    "keepalive": {"data": with_options(PADDING, KEEPALIVE)},
    "one-way stream": {"stream": 2},
}


@pytest.mark.parametrize("violation", VIOLATIONS)
@in_virtual_time
async def test_a_violation_closes_the_connection_after_the_owed_answer(violation):
    lab = Lab()
    lab.delay = 1
    peer = await lab.connect()
    good = peer.send()
    peer.send(**VIOLATIONS[violation])
    await sleep(2)
    assert peer.answer(good) == ANSWER
    assert (peer.closure.error_code, peer.closure.frame_type) == (DoqError.PROTOCOL_ERROR, None)
    assert (lab.outcomes, lab.endings) == ({"answered": 1}, ["protocol_error"])


@pytest.mark.parametrize(
    "data", [with_options(PADDING), frame(QUERY[:12]), frame(QUERY + bytes(65535 - len(QUERY)))], ids=len
)
@in_virtual_time
async def test_other_messages_are_for_the_resolver_to_judge(data):
    lab = Lab()
    peer = await lab.connect()
    peer.send(data)
    await sleep(1)
    assert [wire for _, wire, _ in lab.asked] == [data[2:]]


@in_virtual_time
async def test_a_query_that_kdig_sends_again_with_zero_for_its_length_is_answered():
    lab = Lab()
    peer = await lab.connect()
    stream = peer.send(b"\0\0" + QUERY)
    await sleep(1)
    assert ([wire for _, wire, _ in lab.asked], peer.answer(stream), lab.endings) == ([QUERY], ANSWER, [])
