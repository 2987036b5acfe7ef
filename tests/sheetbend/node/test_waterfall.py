"""A trace says what ran side by side, and which of it the answer waited for."""

import asyncio

from resolver.rrcache.effort import Subscribers
from resolver.wire.records import make_key
from sheetbend.node.waterfall import Waterfall, describe_steps, describe_wait
from tests.support.hierarchy.internet import Internet, in_virtual_time, name
from tests.support.hierarchy.sample import COM, LEAF, ROOT, leaf


async def traced(resolver, host):
    subscribers, waterfall = Subscribers(), Waterfall()
    subscribers.trace = waterfall.add
    await resolver.resolve(make_key(name(host), 1), False, asyncio.get_running_loop().time() + 5, subscribers)
    return waterfall.finish()


@in_virtual_time
async def test_the_wait_is_put_down_to_zones_and_keys_run_beside_it():
    internet = Internet.of(leaf("example.com.", denial=None))
    internet.delays = {ROOT: 0.02, COM: 0.03, LEAF: 0.05}
    report = await traced(internet.resolver(settings={"prime": False}), "www.example.com")
    assert describe_wait(report) == "100 ms: 20 ms for the root, 30 ms for com., 50 ms for example.com."
    bars = [line.split("|")[1] for line in describe_steps(report) if "overdue" not in line]
    assert sorted(bar.strip() for bar in bars if "-" in bar) == ["----", "------"]
    assert [bar.index("#") for bar in bars if "#" in bar] == [0, 4, 10]


@in_virtual_time
async def test_a_lost_datagram_counts_against_its_zone():
    internet = Internet.of(leaf("example.com.", denial=None))
    internet.faults[LEAF] = lambda _, reply: reply if len(internet.asked(LEAF)) > 1 else None
    report = await traced(internet.resolver(validate=False), "www.example.com")
    assert report["waits"] == {".": 10, "com.": 10, "example.com.": 260}
    assert [step["waited_for"] for step in report["steps"] if step["kind"] == "overdue"] == [False]
