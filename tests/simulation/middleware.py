"""The middleware of the simulated configurations. It does with each query what the schedule says."""

import asyncio
from dataclasses import replace

import dns.flags
import dns.message
import dns.rrset

from tests.simulation.model import OWN_DATA, redirection

SLOW = 1.0
"""Seconds."""


async def act(request, call_next):
    world = asyncio.get_running_loop().world
    (question,) = request.message.question
    asked = world.asked.get(question.name.to_wire() + question.rdtype.to_bytes(2) + b"\0\1")
    if not asked:  # the cache is being filled before the run
        return await call_next(request)
    world.note("middleware", f"{asked.act}: query {asked.number}")
    world.require(not asked.seen_by_middleware, f"the middleware was called twice for {asked}")
    client = request.client.address, request.client.transport
    world.require(client == (asked.visitor.peer[0], asked.visitor.scheme), f"the middleware got {asked} from {client}")
    asked.seen_by_middleware = True
    world.middleware_calls += 1
    try:
        return await _act(world, asked, request, call_next)
    except asyncio.CancelledError:
        overdue = asked.resolved is not None and world.shutdown_at is not None
        world.require(overdue, f"the middleware was cancelled while it worked on {asked}")
        world.cancelled_calls.add(asyncio.current_task())
        raise
    finally:
        world.middleware_calls -= 1


async def _act(world, asked, request, call_next):
    match asked.act:
        case "raises":
            raise LookupError("as the schedule says")
        case "hangs":
            await asyncio.Event().wait()
        case "returns None":
            return None
        case "answers":
            await asyncio.sleep(0.01)
            return _with_own_data(dns.message.make_response(request.message))
        case "slow":
            await asyncio.sleep(SLOW)
        case "redirects":
            other = redirection(world.schedule.recursion)
            message = dns.message.make_query(other.name, other.rdtype, use_edns=0, flags=request.message.flags)
            request = replace(request, message=message)
    asked.started, asked.passed_as = world.loop.time(), next(world.order)
    response = await call_next(request)
    return _with_own_data(response) if asked.act == "rewrites" and not response.rcode() else response


def _with_own_data(response):
    (question,) = response.question
    response.answer[:] = [dns.rrset.from_text(question.name, 60, "IN", question.rdtype, OWN_DATA[question.rdtype.name])]
    response.flags &= ~dns.flags.AD
    return response
