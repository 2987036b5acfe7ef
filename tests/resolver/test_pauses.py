"""A resolution that is under way when the process stops for half a minute, in virtual time."""

import asyncio

import pytest

from tests.support import virtual
from tests.support.hierarchy.internet import Internet, in_virtual_time, outcome


@pytest.mark.parametrize("after", [0.005, 0.015, 0.025])
@in_virtual_time
async def test_recursion_takes_the_steps_that_a_pause_has_delayed(after):
    """The reply that waits may be only a referral, so reading it is not enough."""
    resolver = Internet.small().resolver(validate=False)
    loop = asyncio.get_running_loop()
    loop.call_later(after, virtual.spend, 31)
    assert await outcome(resolver, "a.wild.good.com") == "insecure 192.0.2.5"
    assert loop.time() > 31
