"""Calibrates the deadlock detector on problems whose answers are known."""

import asyncio
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulation.loop import Deadlock, SimulatedLoop

dinners = {"seed": st.integers(0, 1000), "arrivals": st.lists(st.integers(0, 3), min_size=3, max_size=5)}


class Fork(asyncio.Lock):
    def __init__(self, number):
        super().__init__()
        self.number, self.holder = number, None

    def __str__(self):
        return f"fork {self.number}, which {self.holder} holds,"


async def philosopher(arrival, first, second):
    await asyncio.sleep(arrival)
    async with first:
        first.holder = asyncio.current_task().get_name()
        await asyncio.sleep(1)
        async with second:
            second.holder = first.holder
            await asyncio.sleep(1)
    return "fed"


async def dinner(arrivals, order):
    forks = [Fork(number) for number in range(len(arrivals))]
    diners = []
    for seat, arrival in enumerate(arrivals):
        first, second = order([seat, (seat + 1) % len(forks)])
        diners.append(asyncio.create_task(philosopher(arrival, forks[first], forks[second])))
        diners[-1].set_name(f"philosopher {seat}")
    return await asyncio.gather(*diners)


def test_the_search_finds_the_philosophers_deadlock_and_names_the_cycle():
    @settings(max_examples=200)
    @given(**dinners)
    def search(seed, arrivals):
        SimulatedLoop(seed).run(dinner(arrivals, list))

    with pytest.raises(Deadlock, match="nothing is runnable or timed") as caught:
        search()
    for seat, neighbour in (0, 1), (1, 2), (2, 0):
        assert f"philosopher {seat} waits for fork {neighbour}, which philosopher {neighbour} holds" in str(
            caught.value
        )


@settings(max_examples=300)
@given(**dinners)
def test_philosophers_who_take_forks_in_order_are_all_fed(seed, arrivals):
    assert SimulatedLoop(seed).run(dinner(arrivals, sorted)) == ["fed"] * len(arrivals)


def test_the_seed_decides_between_timers_that_are_due_together():
    def deadlocks(seed):
        """The third philosopher arrives at the instant when the second reaches for the fork between them."""
        try:
            SimulatedLoop(seed).run(dinner([0, 0, 1], list))
        except Deadlock:
            return True
        return False

    outcomes = [deadlocks(seed) for seed in range(20)]
    assert set(outcomes) == {True, False}
    assert outcomes == [deadlocks(seed) for seed in range(20)]


def test_a_timer_that_only_sets_itself_again_does_not_hide_a_deadlock():
    async def main():
        def tick():
            asyncio.get_running_loop().call_later(30, tick)

        tick()
        await asyncio.Queue().get()

    with pytest.raises(Deadlock, match=r"timers lead nowhere\n  main waits on an empty queue in .*main"):
        SimulatedLoop(horizon=600).run(main())


def test_a_livelock_is_found():
    async def main():
        for _ in itertools.count():
            await asyncio.sleep(0)

    with pytest.raises(Deadlock, match="spins"):
        SimulatedLoop().run(main())
