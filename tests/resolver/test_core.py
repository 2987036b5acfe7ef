import asyncio
from ipaddress import ip_network

import dns.flags
import dns.message
import dns.rcode
import pytest
from dns.edns import EDECode

from resolver.result import ResolutionError
from tests.support.core import TCP, UDP, address, ede, with_rig
from tests.support.local import SOA, Home


def client(number):
    return TCP._replace(address=f"192.0.2.{number}")


@with_rig
async def test_a_client_outside_allow_gets_nothing_from_the_cache(rig):
    for _ in range(3):
        await rig.ask()
    answer = await rig.ask(client=TCP._replace(address="203.0.113.9"))
    assert (answer.rcode(), ede(answer)[0][0], answer.answer) == (dns.rcode.REFUSED, EDECode.PROHIBITED, [])
    assert (await rig.ask(client=TCP._replace(address="::ffff:192.0.2.9"))).answer


@with_rig
async def test_over_its_rate_a_datagram_client_is_sent_to_tcp(rig):
    rig.configure(limits={"queries_per_second": 3}, exempt=[ip_network("192.0.2.9")])
    assert [bool((await rig.ask(client=UDP)).flags & dns.flags.TC) for _ in range(4)] == [False] * 3 + [True]
    assert [(await rig.ask(client=TCP)).rcode() for _ in range(4)] == [dns.rcode.NOERROR] * 3 + [dns.rcode.REFUSED]
    assert all([(await rig.ask(client=client(9))).answer for _ in range(9)])
    assert rig.limits == {"queries_per_second": 2}
    await asyncio.sleep(1)
    assert (await rig.ask(client=UDP)).answer


@pytest.mark.parametrize(("delay", "counted"), [(4, 0), (4.9, 1), (15, 1)])
@with_rig
async def test_a_failure_at_the_deadline_counts_against_the_time_limit(rig, delay, counted):
    def fail(_):
        raise ResolutionError(EDECode.NO_REACHABLE_AUTHORITY, "no reply")

    rig.script, rig.delay = fail, delay
    assert (await rig.ask()).rcode() == dns.rcode.SERVFAIL
    assert rig.limits["resolution_time"] == counted


@pytest.mark.parametrize(("limit", "name"), [("resolutions", "{}.example."), ("waiting_queries", "same.example.")])
@with_rig
async def test_a_saturated_core_answers_hits_and_refuses_misses_at_once(rig, limit, name):
    await rig.ask("known.example.")
    rig.configure(limits={limit: 4, "client_share": 0.5})
    rig.delay, began = 3, rig.clock()
    held = [asyncio.create_task(rig.ask(name.format(n), client=client(n // 2))) for n in range(2)]
    await asyncio.sleep(0)
    assert "this address" in ede(await rig.ask("more.example.", client=client(0)))[0][1]
    held += [asyncio.create_task(rig.ask(name.format(n), client=client(n // 2))) for n in range(2, 4)]
    await asyncio.sleep(0)
    assert "the server has too many" in ede(await rig.ask("more.example.", client=client(5)))[0][1]
    assert (await rig.ask("known.example.", client=client(0))).answer
    assert (rig.clock(), rig.limits) == (began, {"client_share": 1, limit: 1})
    assert all(answer.answer for answer in await asyncio.gather(*held))
    assert (await rig.ask("more.example.", client=client(0))).answer


@with_rig
async def test_an_exception_in_a_resolution_fails_that_question_alone(rig, caplog):
    rig.script = lambda question: 1 / 0 if question.name[0] == b"bad" else address(question)
    bad, good = await asyncio.gather(rig.ask("bad.example."), rig.ask("good.example."))
    assert (bad.rcode(), ede(bad)[0][0], good.rcode()) == (dns.rcode.SERVFAIL, EDECode.OTHER, dns.rcode.NOERROR)
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.plain
@pytest.mark.parametrize("method", ["get", "put"])
@with_rig
async def test_an_exception_in_shared_state_ends_the_core(rig, method):
    setattr(rig.core.cache, method, lambda *_: 1 / 0)
    rig.send(dns.message.make_query("a.example.", "A").to_wire())
    with pytest.raises(ZeroDivisionError):
        await rig.task


@with_rig
async def test_stopping_waits_for_resolutions(rig):
    rig.delay = 4
    answer = asyncio.create_task(rig.ask())
    await asyncio.sleep(1)
    rig.core.stop()
    await rig.task
    assert (len(rig.core.resolutions), len(rig.core.cache)) == (0, 1)
    assert (await answer).answer


@with_rig
async def test_a_new_policy_applies_to_names_already_cached(rig, tmp_path):
    for _ in range(3):
        await rig.ask()
    rig.configure(policies=Home(tmp_path, 'rpz = ["z"]', {"z": SOA + "a.example CNAME rpz-drop."}).local.groups.of)
    assert (await rig.ask()).rcode() == dns.rcode.REFUSED
    assert await rig.send(dns.message.make_query("a.example.", "A").to_wire(), UDP) == (b"", 0)
