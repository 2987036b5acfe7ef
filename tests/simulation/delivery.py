"""Parts 3 and 4 of the promise: a query that arrives is accepted, and a client that stays gets its answer in time.

`endings` has made sure that each session ended for a good cause. This works out what that ending cut off.
"""

import math

from boundary.states import Ending
from tests.simulation.excuses import Excuse, Expected
from tests.simulation.loop import DIGITS
from tests.simulation.schedule import HTTP2, QUIC
from transports.quic_engine import ACK_DELAY

REFUSED_STREAM = (("reset", 7), ("reset", 0x10B), ("reset", 4))
"""How HTTP/2, HTTP/3 and DoQ say that a query was not accepted, and may be asked again."""
PACING = 0.05
"""Seconds for which QUIC may hold back a small message."""
TO_READ, TO_ACCEPT = 2, 3
"""Turns of the loop that it takes to read a socket, and to give a new connection its session."""
CUT_OFF = {
    Ending.CANCELLED: Expected.INTERRUPTED,
    Ending.INTERNAL_ERROR: Expected.INTERRUPTED,
    Ending.UNREAD: Expected.NOT_READING,
    Ending.SHUTDOWN: Expected.SLOW_AT_SHUTDOWN,
}


def check_delivery(world, visitor):
    tickets = {asked.ticket for asked in visitor.asked if asked.whole}
    world.require(tickets >= visitor.client.answers.keys(), f"{visitor.name} got an answer that it never asked for")
    ready = 0
    for asked in visitor.asked:
        failure = visitor.client.failures.get(asked.ticket)
        if asked.accepted is None:
            world.require(not asked.answer, f"{asked} was answered without being accepted")
            if asked.whole:
                fault = f"{asked} reached the server and was never accepted"
                world.explain(asked, _not_accepted(world, asked, failure), fault)
        elif asked.resolved is not None:
            refused = failure in REFUSED_STREAM and asked.cancelled_at == math.inf
            world.require(not refused, f"{asked} was both accepted and refused")
            ready = max(ready * (visitor.plan.kind in ("http1", "https1")), asked.resolved)  # HTTP/1.1 keeps the order
            _check_answer(world, asked, world.soon_after(ready) + PACING * (visitor.plan.kind in QUIC))
    if visitor.sessions:
        _check_count(world, visitor)


def _check_answer(world, asked, sent_by):
    visitor = asked.visitor
    if asked.answer:
        own_id = asked.ticket if visitor.plan.kind in ("udp", "tcp", "dot") else 0
        world.require(asked.answer[:2] == own_id.to_bytes(2), f"the answer to {asked} has another ID")
        world.require(asked.answer[2:] == (asked.made or b"")[2:], f"{asked} got another answer than the core made")
        in_time = asked.received <= sent_by + visitor.latency or visitor.hindered
        world.require(in_time, f"the answer to {asked} was held back, though nothing was in its way")
    else:
        fault = f"{visitor.name} stayed for the answer to {asked}, and never got it"
        world.explain(asked, _not_delivered(world, asked, sent_by), fault)


def _not_delivered(world, asked, sent_by):
    """The answer must have been made too late for its client or its session, or have been stuck in the kernel."""
    visitor, session = asked.visitor, asked.session
    if (left := min(visitor.left_at, asked.cancelled_at)) <= sent_by + visitor.latency:
        return Expected.LEFT
    if _timed_out(world, visitor):
        return Expected.OWN_TIMEOUT
    if session.written_off and session.closed_at < left:
        if session.closed_by is Ending.EVICTED:
            return Excuse.BUFFERS if world.gate.ledger.limits["buffered_bytes"] else None
        if session.closed_at <= sent_by or session.backlog_when_closed or session.closed_by is Ending.UNREAD:
            return CUT_OFF.get(session.closed_by)
    elif left == math.inf:
        return None
    elif visitor.backlog_when_left:
        return Expected.LEFT
    return Excuse.SLOW_LINK if visitor.hindered else None


def _timed_out(world, visitor):
    """Whether a QUIC client gave up during a silence that a lost datagram or a pause of the server had caused."""
    if visitor.plan.kind not in QUIC or visitor.timed_out_at == math.inf:
        return False
    since = visitor.heard_at - visitor.latency
    return visitor.lost_datagrams or world.paused(since, visitor.timed_out_at)


def _check_count(world, visitor):
    """Delivered means acknowledged: what counts as answered has arrived, and what has arrived counts if it could."""
    counted, answers = sum(each.delivered for each in visitor.sessions), [each for each in visitor.asked if each.answer]
    fault = f"{len(answers)} answers reached {visitor.name}, but {counted} were counted as answered"
    if counted > len(answers) and "CONNECTION_CLOSE" in visitor.did:
        in_doubt = [each for each in visitor.asked if not each.answer and _may_pass_for_delivered(each)]
        for asked in in_doubt[: counted - len(answers)]:
            world.explain(asked, Excuse.CLOSE_AS_ACK, fault)
            counted -= 1
    world.require(counted <= len(answers), fault)

    def acknowledged_in_time(asked):
        if not asked.session.written_off:
            return visitor.plan.kind not in QUIC or asked.cancelled_at == math.inf
        in_time = asked.received + visitor.latency < min(asked.session.closed_at, visitor.left_at)
        return in_time and not visitor.hindered and visitor.plan.kind not in QUIC  # one write's answers count together

    world.require(counted >= sum(map(acknowledged_in_time, answers)), fault)


def _may_pass_for_delivered(asked):
    """Some QUIC clients acknowledge nothing but by closing, so a close covers what may have had time to arrive."""
    return asked.resolved is not None and asked.resolved <= round(asked.visitor.left_at + ACK_DELAY, DIGITS)


def _not_accepted(world, asked, failure):
    """The query must have come after the end of its session's input, or have found no session or no room in it."""
    visitor = asked.visitor
    if visitor.scheme == "udp":
        return _datagram_not_accepted(world, asked)
    if min(visitor.left_at, asked.cancelled_at) <= asked.arrived and asked.arrived == math.inf:
        return Expected.LEFT
    if _timed_out(world, visitor):
        return Expected.OWN_TIMEOUT
    if not visitor.sessions:
        return _kept_out(world, asked)
    return _not_read(world, asked, visitor.sessions[-1], failure)


def _not_read(world, asked, session, failure):
    visitor = asked.visitor
    if visitor.plan.kind in HTTP2 + QUIC:
        ended, ended_as = session.input_ended_at, session.input_ended_as
    else:
        ended, ended_as = session.stopped_at, session.stopped_as
    if failure in REFUSED_STREAM and _was_full(asked, session, asked.arrived):
        return Expected.STREAM_LIMIT
    on_time = asked.arrived <= asked.offered + PACING or asked.offered + PACING >= ended
    if asked.arrived_as > ended_as and on_time:
        return Expected.TOO_LATE
    if asked.arrived_as > ended_as and _was_full(asked, session, ended):  # a QUIC client waits for credit
        return Expected.STREAM_LIMIT
    by_deadline = session.ending in (Ending.IDLE, Ending.MESSAGE_TIMEOUT, Ending.HANDSHAKE_TIMEOUT)
    if session.ending is Ending.IDLE and (pause_began := world.unread_since(ended) + world.busy) < ended:
        by_deadline = session.busy_at + world.tightest("idle_timeout") > pause_began  # or else it was judged before
    unread = session.stopped_in <= max(asked.arrived_in, session.opened_in) + TO_READ
    if on_time and unread and not by_deadline and asked.arrived >= world.unread_since(ended):
        return Expected.UNREAD
    if on_time and asked.arrived >= (ended - world.busy if by_deadline else world.unread_since(ended)):
        return Excuse.RACE
    if session.most_pending >= world.tightest("queries_per_session") or visitor.hindered:
        abrupt = session.written_off or session.ending is not Ending.IDLE or visitor.plan.kind in HTTP2 + QUIC
        return Excuse.HELD_BACK if abrupt else None
    return None


def _was_full(asked, session, time):
    """Whether so many earlier queries were surely unanswered at that time that the session had no room."""
    earlier = [each for each in asked.visitor.asked if each.session is session and each.number < asked.number]
    limit = session.world.tightest("queries_per_session")
    return sum(each.resolved >= time for each in earlier) >= limit


def _kept_out(world, asked):
    visitor = asked.visitor
    if visitor in world.kept_out:
        return Expected.NO_ROOM
    reached = visitor.connected_at + visitor.latency * (visitor.plan.kind in QUIC)
    if reached > visitor.listener.retired_at or (visitor.plan.kind not in QUIC and not visitor.connection):
        return Expected.LISTENER_CLOSED
    if visitor.plan.kind not in QUIC and visitor.listener.retired_in <= visitor.connected_in + TO_ACCEPT:
        return Expected.LISTENER_CLOSED
    if reached >= world.unread_since(visitor.listener.retired_at):
        return Excuse.RACE
    if visitor.plan.kind in QUIC and (visitor.hindered or world.gate.ledger.limits["quic_unproven"]):
        return Excuse.HELD_BACK if visitor.listener.retired_at < math.inf or visitor.left else None
    return None


def _datagram_not_accepted(world, asked):
    retired_at = asked.visitor.listener.retired_at
    if asked.arrived > retired_at or asked.arrived_in > asked.visitor.listener.retired_in:
        return Expected.LISTENER_CLOSED
    if asked.arrived >= world.unread_since(retired_at) and any(each.interrupted for each in world.sessions):
        return Expected.INTERRUPTED  # a session reads its socket a last time, but there was none
    return Excuse.RACE if asked.arrived == retired_at else None
