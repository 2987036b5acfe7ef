"""The timer of periodic tasks."""

import asyncio

from boundary.pauses import watchful_sleep


async def next_tick(period: float) -> None:
    """Sleeps until the event loop's clock is at a multiple of the period.

    All periodic tasks of a process then share one wake-up, which costs an idle server more than most of them do.
    """
    early = period / 100  # a timer may ring a little before its time, and must not ring twice for one tick
    await watchful_sleep(period + early - (asyncio.get_running_loop().time() + early) % period)
