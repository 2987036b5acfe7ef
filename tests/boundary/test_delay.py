import asyncio

import pytest

from boundary.delay import LoopDelay
from tests.support import virtual


async def turns(delay, *lengths):
    """What the measure says in each of some turns of the loop."""
    said = []
    for seconds in lengths:
        said.append(delay.standing())
        virtual.spend(seconds)
        await asyncio.sleep(0)
    return said


@pytest.mark.parametrize("lengths", [[0.004] * 100, [0.02, 0.02, 0.02, 0.001, 0.001] * 20, [0, 3, 0, 0, 0]])
def test_quick_turns_bursts_and_one_stall_are_no_standing_delay(lengths):
    assert not any(virtual.run(turns(LoopDelay(), *lengths)))


def test_a_delay_stands_after_an_interval_and_ends_with_the_first_quick_turn():
    said = virtual.run(turns(LoopDelay(), *[0.03] * 8, 0, 0))
    assert said == pytest.approx([0] * 6 + [0.03] * 3 + [0])


@pytest.mark.parametrize(("pause", "stands"), [(0.01, True), (0.2, False)])
def test_a_delay_that_returns_soon_stands_at_once(pause, stands):
    async def main():
        await turns(delay := LoopDelay(), *[0.03] * 8, 0, 0)
        await asyncio.sleep(pause)
        return await turns(delay, 0.02, 0.02, 0.02)

    assert any(virtual.run(main())) == stands


def test_an_idle_loop_is_not_woken():
    async def main():
        await turns(LoopDelay(), *[0.03] * 8)
        await asyncio.Event().wait()

    with pytest.raises(virtual.Stuck):
        virtual.run(main())
