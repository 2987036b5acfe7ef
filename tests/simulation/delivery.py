"""Part 3 of the promise: a query that arrives is accepted, and a client that stays and reads gets its answer."""

from boundary.states import Ending
from tests.simulation.excuses import Excuse
from tests.simulation.schedule import HTTP2, QUIC, WIDE_OPEN
from transports.server.quic.engine import ACK_DELAY

REFUSED_STREAM = (("reset", 7), ("reset", 0x10B), ("reset", 4))
"""How HTTP/2, HTTP/3 and DoQ say that a query was not accepted, and may be asked again."""


def check_delivery(world, asked):
    failure = asked.visitor.client.failures.get(asked.ticket)
    if asked.accepted is None:
        world.require(not asked.answer, f"{asked} was answered without being accepted")
        if asked.whole:
            excuse = _lapse(world, asked) or _turned_away(world, asked, failure)
            world.excuse(asked, excuse, f"{asked} reached the server and was never accepted")
        return
    world.require(failure not in REFUSED_STREAM or asked.cancelled, f"{asked} was both accepted and refused")
    if asked.answer:
        own_id = asked.ticket if asked.visitor.plan.kind in ("udp", "tcp", "dot") else 0
        world.require(asked.answer[:2] == own_id.to_bytes(2), f"the answer to {asked} has another ID")
        world.require(asked.answer[2:] == (asked.made or b"")[2:], f"{asked} got another answer than the core made")
    else:
        fault = f"{asked.visitor.name} stayed for the answer to {asked}, and never got it"
        world.excuse(asked, _lapse(world, asked), fault)


def _lapse(world, asked):
    """Why the promise does not cover the delivery of this answer, if it does not."""
    visitor, session = asked.visitor, _session_of(world, asked)
    plan = visitor.plan
    if visitor.left or asked.cancelled:
        return Excuse.LEFT
    if visitor.paused and (plan.pause[1] >= 10_000 or visitor.was_reset):
        return Excuse.NOT_READING
    if plan.kind in HTTP2 and plan.ending.endswith(("FIN", "close_notify", "garbage")) and _needs_credit(visitor):
        return Excuse.NO_CREDIT
    if visitor.lost_datagrams and plan.impatient:
        return Excuse.OWN_TIMEOUT
    if session is None:
        return None
    if session.interrupted:
        return Excuse.INTERRUPTED
    if session.closed_by is Ending.EVICTED and world.gate.ledger.limits["buffered_bytes"]:
        return Excuse.BUFFERS
    if session.closed_at == world.deadline and _is_slow(visitor):
        return Excuse.SLOW_AT_SHUTDOWN
    return None


def _turned_away(world, asked, failure):
    """Why the server had the right not to accept the query, if it had."""
    visitor, session = asked.visitor, _session_of(world, asked)
    if session is None:
        if asked.arrived >= visitor.listener.retired_at - world.busy * (visitor.scheme != "udp"):
            return Excuse.LISTENER_CLOSED
        return Excuse.NO_ROOM if (visitor.scheme, visitor.peer[0]) in world.kept_out else None
    was_full = session.most_pending >= world.tightest("queries_per_session")
    if failure in REFUSED_STREAM and was_full:
        return Excuse.STREAM_LIMIT
    if visitor.plan.kind in QUIC and session.ending is Ending.IDLE and was_full:
        # A query that waits for stream credit can arrive only two round trips after the last answer has left.
        idle_for = session.stopped_at - session.active_at
        if idle_for <= 4 * visitor.latency + ACK_DELAY:
            return Excuse.STREAM_LIMIT
    if asked.arrived >= session.stopped_at - world.busy * (visitor.scheme != "udp"):
        return Excuse.TOO_LATE
    cut_short = world.shutdown_at <= session.closed_at and (was_full or _is_slow(visitor))
    return Excuse.HELD_BACK if cut_short or visitor.lost_datagrams else None


def _session_of(world, asked):
    """For a query that was not accepted: the client's session, or else the first to stop of those it may have had."""
    visitor = asked.visitor
    if asked.session or not visitor.got_in:
        return asked.session
    if visitor.scheme != "udp" and (own := next((each.session for each in visitor.asked if each.session), None)):
        return own
    taken = {each.session for each in world.asked.values() if visitor.scheme != "udp"}
    candidates = [each for each in world.sessions if each.transport == visitor.scheme and each not in taken]
    return min(candidates, key=lambda each: (not each.interrupted, each.stopped_at), default=None)


def _is_slow(visitor):
    return visitor.paused or visitor.plan.window < WIDE_OPEN or visitor.lost_datagrams


def _needs_credit(visitor):
    return any(asked.truth.rdtype == "TXT" for asked in visitor.asked)
