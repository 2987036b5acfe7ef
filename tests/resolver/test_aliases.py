"""The policy sees each alias before its target is asked upstream."""

import asyncio

import pytest
from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL

from resolver.verdict import Kind
from tests.support.core import TCP, with_rig
from tests.support.hierarchy.internet import Internet, silence
from tests.support.hierarchy.sample import leaf
from tests.support.local import Home, data
from tests.support.terse import Terse

LOCAL = """blocklists = ["ads"]
records = ["nas.lan A 10.0.0.5"]
groups = [{name = "free", networks = ["192.0.2.9"]}]"""
FREE = TCP._replace(address="192.0.2.9")
CHAIN = ("a.example. 100 CNAME b.example.", "b.example. 100 CNAME ads.example.", "ads.example. 100 A 192.0.2.7")


def serve(rig, folder, *records, **options):
    upstream = Terse(*records, **options)
    policies = Home(folder, LOCAL, {"ads": "! head\nads.example\nads.evil.com"}).local.groups.of
    rig.configure(policies=policies, resolver=upstream.resolver(rig.clock))
    return upstream


@with_rig
async def test_a_listed_target_is_blocked_at_once_and_never_asked_for(rig, tmp_path):
    upstream, began = serve(rig, tmp_path, *CHAIN, silent=["ads.example."]), rig.clock()
    assert [(await rig.ask()).rcode() for _ in range(2)] == [NXDOMAIN] * 2
    assert (upstream.asked, rig.clock() - began) == (["a.example.", "b.example."], pytest.approx(0.02, abs=1e-4))
    place, target = f"{tmp_path}/ads: line 2", b"\3ads\7example\0"
    assert set(rig.verdicts) == {(Kind.BLOCKED, "blocklist", place, "", target, "ads.example")}


@pytest.mark.parametrize(
    ("target", "rcode", "address"), [("nas.lan.", NOERROR, ["10.0.0.5"]), ("x.onion.", NXDOMAIN, [])]
)
@with_rig
async def test_an_own_target_stays_here(rig, tmp_path, target, rcode, address):
    upstream = serve(rig, tmp_path, f"a.example. 100 CNAME {target}")
    for _ in range(2):
        answer = await rig.ask()
        assert (answer.rcode(), data(answer), upstream.asked) == (rcode, [target, *address], ["a.example."])


@pytest.mark.parametrize("pause", [0, 1, 6], ids=["together", "while the target is awaited", "after its failure"])
@with_rig
async def test_another_group_s_wait_for_the_target_does_not_delay_the_block(rig, tmp_path, pause):
    upstream = serve(rig, tmp_path, *CHAIN, silent=["ads.example."])
    free = asyncio.create_task(rig.ask(client=FREE))
    await asyncio.sleep(pause)
    began = rig.clock()
    assert (await rig.ask()).rcode() == NXDOMAIN
    assert rig.clock() - began < 0.03
    assert (await free).rcode() == SERVFAIL
    assert upstream.asked == ["a.example.", "b.example.", "ads.example."]


@with_rig
async def test_a_chain_that_one_group_left_unfinished_is_finished_for_another(rig, tmp_path):
    serve(rig, tmp_path, *CHAIN)
    await rig.ask()
    assert data(await rig.ask(client=FREE)) == ["b.example.", "ads.example.", "192.0.2.7"]
    assert (await rig.ask()).rcode() == NXDOMAIN


@pytest.mark.parametrize(("age", "delay"), [(95, 0.01), (200, 2)], ids=["prefetch", "behind a stale answer"])
@pytest.mark.parametrize(("target", "expected"), [("ads.example.", []), ("c.example.", ["c.example.", "192.0.2.3"])])
@with_rig
async def test_the_policy_sees_the_aliases_of_a_refresh(rig, tmp_path, age, delay, target, expected):
    upstream = serve(rig, tmp_path, "a.example. 100 A 192.0.2.1", "c.example. 100 A 192.0.2.3")
    await rig.ask()
    await asyncio.sleep(age)
    upstream.records[0], upstream.delay = f"a.example. 100 CNAME {target}", delay
    assert data(await rig.ask()) == ["192.0.2.1"]
    await asyncio.sleep(3)
    asked = list(upstream.asked)
    assert data(await rig.ask()) == expected
    assert upstream.asked == asked == ["a.example.", "a.example.", *expected[:1]]


@pytest.mark.parametrize("forwarded", [False, True])
@with_rig
async def test_not_even_the_keys_of_a_listed_target_are_asked_for(rig, tmp_path, forwarded):
    zones = (
        leaf("shop.com.", "www CNAME ads.evil.com.", "192.0.2.101"),
        leaf("evil.com.", "ads A 192.0.2.7", "192.0.2.102"),
    )
    internet = Internet.of(*zones)
    internet.faults["192.0.2.102"] = silence
    route = internet.forward()
    serve(rig, tmp_path)
    rig.core.resolutions.resolver = internet.resolver(routes=[route] * forwarded)
    assert (await rig.ask("www.shop.com.")).rcode() == NXDOMAIN
    asked = [each[0] for each in route.forwarder.asked] + [each.name for each in internet.sent]
    assert "www.shop.com." in asked and not [name for name in asked if "evil" in name]


@with_rig
async def test_a_chain_that_one_group_cuts_short_leaves_another_its_stale_answer(rig, tmp_path):
    upstream = serve(rig, tmp_path, *CHAIN)
    whole = data(await rig.ask(client=FREE))
    await asyncio.sleep(200)
    assert (await rig.ask()).rcode() == NXDOMAIN
    asked = list(upstream.asked)
    assert ((await rig.ask()).rcode(), upstream.asked) == (NXDOMAIN, asked)
    upstream.delay = 100
    assert data(await rig.ask(client=FREE)) == whole
    assert rig.verdicts[-1].kind is Kind.STALE
