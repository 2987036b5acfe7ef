"""A session may end only for a cause that the record shows, and no sooner than the manual says.

What its ending then cuts off is an expected outcome, and needs no excuse.
"""

import math

from boundary.states import Ending
from tests.simulation.schedule import HTTP2, QUIC, WIDE_OPEN

# The defaults, as the manual gives them.
PATIENCE = 10
"""For a handshake, for the rest of a message, and for a client that takes no answers."""
GRACE = 1
DRAINED_BY = 6.8

COARSE = 0.003
"""A timer may ring this much early."""
STEPS = {
    Ending.FIN: {"FIN"},
    Ending.CLOSE_NOTIFY: {"close_notify"},
    Ending.GOAWAY: {"GOAWAY"},
    Ending.CLIENT_CLOSE: {"CONNECTION_CLOSE"},
    Ending.RESET: {"RST"},
    Ending.PROTOCOL_ERROR: {"garbage"},
    Ending.HANDSHAKE_ABORTED: {"FIN", "close_notify", "CONNECTION_CLOSE", "RST", "garbage"},
}
"""The endings that are the client's doing, and what it must have done."""


def check_cause(world, session, ending):
    """For a session's first cause of ending, and for any that loses answers."""
    lost = f", which lost {session.written_off} answers," if session.written_off else ""
    world.require(_is_due(world, session, ending), f"{session.name} had the ending {ending}{lost} without cause")


def check_grace(world, session):
    """HTTP/2 and QUIC take the queries that crossed the request to stop, for a round trip or a second."""
    visitor = session.visitor
    if visitor and visitor.plan.kind in HTTP2 + QUIC and not session.evicted and not visitor.did:
        waited = world.loop.time() - session.stopped_at
        world.require(waited >= min(GRACE, 2 * visitor.latency) - COARSE, f"{session.name} gave its client no grace")


def _is_due(world, session, ending):
    visitor, now = session.visitor, world.loop.time() + COARSE
    if ending is Ending.CANCELLED:
        return session.cancelled
    if ending is Ending.INTERNAL_ERROR:
        return True  # it is logged, which is a fault by itself
    if ending is Ending.SHUTDOWN:
        began = world.shutdown_at if world.shutdown_at is not None else math.inf
        return now >= began + DRAINED_BY if session.written_off else now >= began or (not visitor and world.reloads)
    if not visitor:
        return False
    if ending in STEPS:
        return not STEPS[ending].isdisjoint(visitor.did)
    if ending is Ending.EVICTED:
        return world.is_crowded() or world.gate.ledger.limits["buffered_bytes"]
    if ending is Ending.MESSAGE_TIMEOUT:
        return now >= PATIENCE + _message_began(world, visitor)
    if visitor.plan.kind in QUIC and _quic_has_timed_out(world, visitor, now):
        return True
    if ending is Ending.IDLE:
        return not (session.pending or session.written_off) and now >= session.busy_at + world.tightest("idle_timeout")
    if ending is Ending.HANDSHAKE_TIMEOUT:
        return now >= session.opened_at + PATIENCE and (visitor.left or visitor.deaf_since < now)
    return ending in (Ending.UNREAD, Ending.VANISHED) and (_is_deaf(visitor, now - PATIENCE, now) or _starves(visitor))


def _message_began(world, visitor):
    """When the client began what it never finished.

    A pause can split one of HTTP/2's control frames and join its end to those bytes. The wait then runs from the split.
    """
    cut = min(visitor.did.get(step, math.inf) for step in ("cut", "garbage"))
    pauses = world.loop.pauses if visitor.plan.kind in HTTP2 else ()
    return min([cut, *(began for began, ended in pauses if cut + visitor.latency <= ended)])


def _is_deaf(visitor, since, until):
    """Whether it has gone or has read nothing, from a round trip after `since` until then."""
    since += 2 * visitor.latency + 1 + (visitor.plan.dark or (0, 0))[1] / 1000
    reads_again = visitor.deaf_since + (visitor.plan.deaf or (0, 0))[1] / 1000
    return visitor.left_at <= since or (visitor.deaf_since <= since and min(until, visitor.left_at) <= reads_again + 1)


def _starves(visitor):
    """After its half-close or protocol error an HTTP/2 client can grant no credit, and a window has run out."""
    if visitor.plan.kind not in HTTP2 or visitor.did.keys().isdisjoint({"FIN", "close_notify", "garbage"}):
        return False
    sizes = [len(asked.made or b"") for asked in visitor.asked]
    return max(sizes) > visitor.plan.window or sum(sizes) > WIDE_OPEN


def _quic_has_timed_out(world, visitor, now):
    """Whether QUIC's own idle timeout, the shorter of the two sides', may have passed in true silence."""
    timeout = min(1 if visitor.plan.impatient else math.inf, world.tightest("idle_timeout") + 2 * GRACE)
    gone = min(visitor.left_at, visitor.timed_out_at) <= now
    idle = not any(asked.accepted is not None and asked.received > now for asked in visitor.asked)
    silent = not any(now - timeout < at < now - world.moment - COARSE for at in visitor.arrivals)
    return now >= visitor.connected_at + timeout and (gone or visitor.lost_datagrams or (idle and silent))
