"""A caller in the same process waits for its turn, and is never refused for overload."""

import asyncio

import dns.rcode
import pytest

import sheetbend
from tests.support.programs import PATIENCE
from tests.support.upstream import Upstream


def config(upstream, **limits):
    forward = [{"upstreams": [upstream.url], "dnssec": False}]
    return {"listen": [], "forward": forward, "limits": {"resolution_time": PATIENCE, **limits}}


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        yield upstream


def test_gathered_calls_far_beyond_every_limit_are_all_answered(upstream):
    async def main():
        limits = {"queries_per_session": 16, "resolutions": 8, "waiting_queries": 8}
        async with sheetbend.Server(config(upstream, **limits)) as server:
            calls = [asyncio.create_task(server.resolve(f"n{number}.example.com")) for number in range(200)]
            await asyncio.sleep(0)
            pending = (await server.stats())["queries_pending"]
            calls.pop().cancel()
            replies = await asyncio.gather(*calls)
            return pending, replies, await server.stats()

    pending, replies, stats = asyncio.run(main())
    assert pending == 16 and all(reply.answer for reply in replies)
    assert stats["queries_accepted"] == stats["queries_answered"] == 199 and not any(stats["limits"].values())


def test_a_stop_answers_the_calls_that_still_wait_for_their_turn(upstream):
    async def main():
        async with sheetbend.Server(config(upstream, queries_per_session=2)) as server:
            calls = asyncio.gather(*(server.resolve(f"n{number}.example.com") for number in range(20)))
            await asyncio.sleep(0)
        return await calls

    assert all(reply.answer for reply in asyncio.run(main()))


def test_a_middleware_does_not_wait_behind_the_calls_that_wait_for_it(upstream):
    async def main():
        async def asks_first(request, call_next):
            if request.message.question[0].name[0] != b"inner":
                await asyncio.gather(server.resolve("inner.example.com"))
            return await call_next(request)

        async with sheetbend.Server(config(upstream, queries_per_session=2), middleware=[asks_first]) as server:
            return await asyncio.gather(*(server.resolve(f"n{number}.example.com") for number in range(6)))

    assert {reply.rcode() for reply in asyncio.run(main())} == {dns.rcode.NOERROR}
