"""Keys are fetched beside the question, so validation adds as few round trips as it can."""

import asyncio

import pytest

from tests.support.hierarchy.internet import Internet, in_virtual_time, outcome
from tests.support.hierarchy.sample import DEEP, leaf

ROUND_TRIP = 1.0
"""To the forwarder. Beside it, what the forwarder's own lookups take is small."""


def world():
    return Internet.of(leaf("signed.com.", "* A 192.0.2.1"), leaf("plain.com.", "* A 192.0.2.1", DEEP, denial=None))


def distant_forwarder(internet, **options):
    route = internet.forward()
    ask = route.forwarder.ask

    async def slow(*arguments):
        await asyncio.sleep(ROUND_TRIP)
        return await ask(*arguments)

    route.forwarder.ask = slow
    return internet.resolver(routes=[route], aggressive=False, **options), route.forwarder.asked


async def timed(resolver, name, **options):
    now = asyncio.get_running_loop().time
    began = now()
    return await outcome(resolver, name, **options), now() - began


@pytest.mark.parametrize(("name", "security"), [("www.signed.com", "secure"), ("www.plain.com", "insecure")])
@in_virtual_time
async def test_a_cold_forwarded_question_takes_one_round_trip(name, security):
    resolver, asked = distant_forwarder(world())
    found, seconds = await timed(resolver, name)
    assert (found, int(seconds / ROUND_TRIP)) == (f"{security} 192.0.2.1", 1)
    assert len(asked) == len(set(asked)) == 6


@pytest.mark.parametrize("zone", ["signed.com", "plain.com"])
@in_virtual_time
async def test_questions_share_the_keys_and_a_further_host_costs_one_query(zone):
    resolver, asked = distant_forwarder(world())
    await asyncio.gather(*(outcome(resolver, f"www.{zone}", rdtype) for rdtype in ("A", "AAAA", "HTTPS")))
    assert len(asked) == 5 + 3
    asked.clear()
    await outcome(resolver, f"deep.down.{zone}")
    assert asked == [(f"deep.down.{zone}.", "A", True)]


@in_virtual_time
async def test_no_keys_are_fetched_for_what_is_not_validated():
    resolver, asked = distant_forwarder(world(), negative=["signed.com"])
    await outcome(resolver, "www.plain.com", cd=True)
    await outcome(resolver, "www.signed.com")
    assert [rdtype for _, rdtype, _ in asked] == ["A", "A"]


@pytest.mark.parametrize("name", ["www.signed.com", "www.plain.com"])
@in_virtual_time
async def test_validation_makes_cold_recursion_no_slower(name):
    (_, without), (found, validated) = [await timed(world().resolver(validate=each), name) for each in (False, True)]
    assert found.endswith("secure 192.0.2.1")
    assert validated == pytest.approx(without)
