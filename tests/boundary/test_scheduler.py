import asyncio
from collections import namedtuple
from functools import partial

import pytest

from boundary.scheduler import Scheduler
from tests.support import virtual

ROUTE = namedtuple("Route", "sockets capacity")(0, 10_000)


async def refusals(scheduler, asking, stall, cost, patience=2.5):
    """When `asking` is refused, in the second after a stall that came while one client had 100 misses queued."""
    loop, refused = asyncio.get_running_loop(), []
    for _ in range(100):
        scheduler.submit("queued", ROUTE, loop.time(), loop.time() + 60, lambda _: loop.call_soon(virtual.spend, cost))
    virtual.spend(stall)
    resumed = loop.time()
    while loop.time() < resumed + 1:
        if limit := scheduler.refusal(asking, ROUTE, loop.time(), patience):
            refused.append((limit, loop.time() - resumed))
        await asyncio.sleep(0.001)
    return refused


@pytest.mark.parametrize("asking", ["queued", "another"])
@pytest.mark.parametrize("stall", [0.3, 3])
def test_a_stall_now_and_then_refuses_nobody(asking, stall):
    async def main():
        scheduler = Scheduler()
        return [await refusals(scheduler, asking, stall, 0.0001) for _ in range(3)]

    assert virtual.run(main()) == [[], [], []]


def test_a_stall_does_not_use_up_the_patience_with_a_burst():
    assert virtual.run(refusals(Scheduler(), "queued", 3, 0.01)) == []


def test_a_backlog_beyond_the_patience_refuses_its_own_client_only():
    limit, when = virtual.run(refusals(Scheduler(), "queued", 0, 0.02, patience=1))[0]
    assert limit == "overload" and when < 0.6
    assert virtual.run(refusals(Scheduler(), "another", 0, 0.02, patience=1)) == []
    assert virtual.run(refusals(Scheduler(), "queued", 0, 0.02, patience=2.5)) == []


def test_accepted_work_goes_on_when_refusals_alone_make_every_turn_long():
    async def main():
        loop, scheduler, started = asyncio.get_running_loop(), Scheduler(), []
        for _ in range(20):
            for _ in range(1500):
                if not scheduler.refusal("flood", ROUTE, loop.time(), 0):
                    scheduler.submit("flood", ROUTE, loop.time(), loop.time() + 60, started.append)
                else:
                    scheduler.note_overload("flood", loop.time())
            virtual.spend(0.02)
            await asyncio.sleep(0)
        return len(started)

    assert virtual.run(main()) > 500


def test_a_light_client_does_not_wait_for_a_round_of_many_flooders():
    async def main():
        loop, scheduler, started = asyncio.get_running_loop(), Scheduler(), []
        for number in range(500):
            scheduler.submit(f"flood {number % 100}", ROUTE, loop.time(), 60, lambda _: virtual.spend(0.001))
        await asyncio.sleep(0.02)
        scheduler.submit("light", ROUTE, asked := loop.time(), 60, started.append)
        await asyncio.sleep(1)
        return started[0] - asked

    assert virtual.run(main()) < 0.015


def test_a_pause_postpones_the_deadline_of_a_miss_that_waits_for_a_slot():
    async def main():
        scheduler, started, route = Scheduler(), [], ROUTE._replace(sockets=1)
        scheduler.sockets, began = 2, asyncio.get_running_loop().time()
        for _ in range(2):
            scheduler.submit("client", route, began, began + 5, started.append)
        await asyncio.sleep(0.5)
        virtual.spend(6)
        await asyncio.sleep(10)
        return [when - began for when in started]

    assert virtual.run(main()) == pytest.approx([0, 6.5 + 1.5], abs=0.01)


def test_the_time_to_take_a_burst_in_does_not_count_as_the_cost_of_its_starts():
    async def main():
        loop, scheduler = asyncio.get_running_loop(), Scheduler()
        for _ in range(10):
            for _ in range(500):
                assert not scheduler.refusal("burst", ROUTE, loop.time(), 2.5)
                scheduler.submit("burst", ROUTE, loop.time(), loop.time() + 5, lambda _: None)
            virtual.spend(0.02)
            await asyncio.sleep(0)

    virtual.run(main())


def test_a_crowd_whose_queues_empty_in_turn_is_a_flood_and_no_series_of_bursts():
    """Ever new clients each ask a few names, twice as fast as they can start."""

    async def main():
        loop, scheduler, waits, number = asyncio.get_running_loop(), Scheduler(), [], 0

        def start(asked, now):
            virtual.spend(0.001)
            waits.append(now - asked)

        while (now := loop.time()) < 8:
            while number < now * 2000:
                if not scheduler.refusal(client := str(number // 4), ROUTE, now, 2.5):
                    scheduler.submit(client, ROUTE, now, now + 60, partial(start, now))
                number += 1
            await asyncio.sleep(0.001)
        return max(waits[-500:])

    assert virtual.run(main()) < 1.5


def test_a_prefetch_leaves_three_quarters_of_the_slots_to_clients():
    async def main():
        scheduler, route, spare = Scheduler(), ROUTE._replace(capacity=40), 0
        while scheduler.has_spare(route):
            scheduler.submit("client", route, 0, 60, bool)
            spare += 1
            await asyncio.sleep(0)
        return spare

    assert virtual.run(main()) == 10
