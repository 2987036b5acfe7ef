import asyncio
from pathlib import Path

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from dns.edns import EDECode

from sheetbend.node.wiring.root_data import ROOT_HINTS
from sheetbend.node.wiring.root_files import read_hints
from tests.support.hierarchy.internet import Internet, failure, in_virtual_time, rcode, resolve, silence, texts
from tests.support.hierarchy.sample import LEAF, ROOT, SECOND


def refers_upwards(query, _):
    reply = dns.message.make_response(query)
    reply.authority.append(dns.rrset.from_text(".", 60, "IN", "NS", "a.root-servers.net."))
    return reply


def answers_from_cache(query, _):
    reply = dns.message.make_response(query, recursion_available=True)
    reply.answer.append(dns.rrset.from_text(query.question[0].name, 60, "IN", "A", "203.0.113.66"))
    return reply


def cuts_short(_, reply):
    return reply.to_wire()[:-15]


def answers_another_question(_, reply):
    reply.question = dns.message.make_query("other.example.", "A").question
    return reply


async def twenty_questions(internet):
    resolver = internet.resolver(validate=False)
    for number in range(20):
        assert texts((await resolve(resolver, f"n{number}.wild.good.com")).answer) == ["192.0.2.5"]
    return resolver


@in_virtual_time
async def test_the_faster_server_gets_the_load():
    internet = Internet.small()
    internet.delays = {LEAF: 0.25, SECOND: 0.05}
    await twenty_questions(internet)
    assert {asked.split(".")[0] for asked in internet.asked(LEAF)} <= {"n0", "n1"}  # until it has been timed
    assert asyncio.get_running_loop().time() == pytest.approx(2 * 0.01 + 20 * 0.05)


@pytest.mark.parametrize(
    "fault", [silence, rcode(dns.rcode.REFUSED), refers_upwards, answers_from_cache, answers_another_question]
)
@in_virtual_time
async def test_a_dead_or_lame_server_is_remembered_but_not_for_ever(fault):
    internet = Internet.small()
    internet.delays[SECOND] = 0.05
    internet.faults[LEAF] = fault
    resolver = await twenty_questions(internet)
    assert {asked.split(".")[0] for asked in internet.asked(LEAF)} <= {"n0", "n1"}
    assert asyncio.get_running_loop().time() == pytest.approx(2 * 0.01 + 20 * 0.05)
    await asyncio.sleep(1000)
    internet.sent.clear()
    for number in range(5):
        await resolve(resolver, f"later{number}.good.com")
    assert internet.asked(LEAF) == ["later0.good.com. A"]


@pytest.mark.parametrize("fault", [rcode(dns.rcode.SERVFAIL), cuts_short])
@in_virtual_time
async def test_a_failing_server_costs_no_answer(fault):
    internet = Internet.small()
    internet.faults[LEAF] = fault
    await twenty_questions(internet)


@in_virtual_time
async def test_the_only_server_is_asked_again_once_it_recovers():
    internet = Internet.small()
    resolver = internet.resolver()
    internet.faults[LEAF] = silence
    assert (await failure(resolver, "www.plain.com")).code == EDECode.NO_REACHABLE_AUTHORITY
    assert asyncio.get_running_loop().time() == pytest.approx(5)
    del internet.faults[LEAF]
    assert (await resolve(resolver, "www.plain.com")).answer


@in_virtual_time
async def test_a_late_reply_to_the_first_try_counts():
    internet = Internet.small()
    internet.delays[LEAF] = 3
    internet.faults[LEAF] = lambda _, reply: reply if len(internet.asked(LEAF)) == 1 else None
    assert (await resolve(internet.resolver(), "www.plain.com")).answer


@in_virtual_time
async def test_a_server_that_loses_datagrams_is_tried_over_tcp():
    internet = Internet.small()
    internet.faults[LEAF] = lambda _, reply: reply if internet.sent[-1].stream else None
    assert (await resolve(internet.resolver(), "www.plain.com")).answer


@in_virtual_time
async def test_a_server_without_edns_is_asked_without_it_from_then_on():
    internet, sizes = Internet.small(), []

    def old(query, reply):
        sizes.append(query.payload)
        return reply if query.edns < 0 else b"\0\0\x80\1" + bytes(8)

    internet.faults[LEAF] = old
    resolver = internet.resolver()
    for host in ("www.plain.com", "mail.plain.com"):
        assert (await resolve(resolver, host)).answer
    assert sizes == [1232, 0, 0]


@in_virtual_time
async def test_one_formerr_with_an_opt_record_does_not_cost_a_server_its_signatures():
    internet = Internet.small()
    refuse = rcode(dns.rcode.FORMERR)
    internet.faults[LEAF] = lambda query, reply: refuse(query, reply) if len(internet.asked(LEAF)) == 1 else reply
    resolver = internet.resolver()
    await resolve(resolver, "www.plain.com")
    assert (await resolve(resolver, "www.hashed.org")).secure


@pytest.mark.parametrize("fault", [silence, rcode(dns.rcode.REFUSED)])
@in_virtual_time
async def test_a_network_that_blocks_port_53_is_told_from_a_dead_zone(fault):
    internet = Internet.small()
    internet.faults[ROOT] = fault
    resolver = internet.resolver()
    for host in ("www.good.com", "www.hashed.org"):
        code, text = await failure(resolver, host)
        assert code == EDECode.NO_REACHABLE_AUTHORITY and text.startswith("no server for . answered")


@in_virtual_time
async def test_no_route_to_any_built_in_root_server_fails_at_once():
    await failure(Internet.small().resolver(hints=ROOT_HINTS), "www.good.com")
    assert asyncio.get_running_loop().time() == 0


def test_the_built_in_hints_are_debians():
    if not (path := Path("/usr/share/dns/root.hints")).exists():
        pytest.skip("root.hints is missing: install the Debian package dns-root-data")
    assert read_hints(path) == ROOT_HINTS
