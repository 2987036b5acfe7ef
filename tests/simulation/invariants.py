"""The promise, as checks on a world. Each allowance that they make is a named case, with its reason."""

from collections import deque
from functools import lru_cache

import dns.flags
import dns.message
import dns.rcode

from boundary.states import Ending, State
from resolver.settings import CoreLimits
from tests.simulation.schedule import HTTP2, QUIC, WIDE_OPEN
from tests.support.hierarchy.internet import EPOCH
from transports.server.quic.engine import ACK_DELAY

RESOLUTION_TIME = CoreLimits().resolution_time
CORE_LIMITS = ("resolutions", "waiting_queries", "client_share", "queries_per_second")
SESSION_LIMITS = ("sessions", "sessions_per_client", "handshakes")
REFUSED_STREAM = (("reset", 7), ("reset", 0x10B), ("reset", 4))
"""How HTTP/2, HTTP/3 and DoQ say that a query was not accepted, and may be asked again."""


def question_of(wire):
    """The question section of a message, as spelt."""
    return wire[12 : wire.find(b"\0", 12) + 5]


def check_bounds(world):
    """Part 4 of the promise, in every turn of the loop."""
    gate, core, bound = world.gate, world.core, world.loosest
    for limit, used in (
        ("sessions", len(gate.sessions)),
        ("handshakes", gate.handshakes),
        ("buffered_bytes", gate.buffered_bytes),
        ("resolutions", len(core.resolutions)),
        ("waiting_queries", core.resolutions.waiting),
        ("cache_size", core.cache.bytes),
    ):
        if not 0 <= used <= bound(limit):
            world.require(False, f"the limit {limit} did not hold: {used}")
    if len(gate.sessions) > 2 * bound("sessions_per_client"):  # there are two hosts
        world.require(False, "the limit sessions_per_client did not hold")
    if gate.ledger.pending != sum(session.pending for session in world.sessions):
        world.require(False, "the ledger and the sessions disagree on what is pending")


def check_at_rest(world):
    """When every client has gone, and before a shutdown could tidy anything up."""
    for session in world.sessions:
        world.require(not session.pending, f"{session.name} is still owed an answer")
    _check_cached(world)


def check_nothing_is_left(world):
    """After the shutdown."""
    require, loop = world.require, world.loop
    for task in loop.tasks:
        name = task.get_name()
        require(task.done() or name.startswith(("main", "client", "reload")), f"the task {name!r} is left")
        require(not task.cancelled() or task in world.cancelled, f"the task {name!r} was cancelled")
    for callback in loop.timed():
        owner = getattr(callback, "__module__", "") or ""
        require(
            owner.startswith(("tests.", "asyncio.futures")),
            f"a timer is left: {getattr(callback, '__qualname__', callback)}",
        )
    require(not loop.sockets, f"{len(loop.sockets)} sockets are left open")
    require(world.gate.queries.empty(), "the core's queue is not empty")
    for session in world.sessions:
        require(session.state is State.CLOSED and session.answers.empty(), f"{session.name} is not cleaned up")
    resolutions = world.core.resolutions
    require(not (len(resolutions) or resolutions.waiting), "a resolution or a subscriber is left")
    require(not world.gate.buffered_bytes, "bytes are still counted as buffered")
    for part in world.gate, resolutions:
        for name, value in vars(part).items():
            if isinstance(value, dict | set | list | deque) and value is not world.gate.ledger.limits:
                require(not value, f"{type(part).__name__}.{name} is not empty")


def check_outcomes(world):
    for error in world.errors:
        world.require(False, f"an error was logged: {error}")
    _check_ledger(world)
    _check_cached(world)
    _check_flushed(world)
    for visitor in world.visitors:
        tickets = {asked.ticket for asked in visitor.asked if asked.whole}
        world.require(tickets >= visitor.client.answers.keys(), f"{visitor.name} got an answer that it never asked for")
        for asked in visitor.asked:
            _check_query(world, asked)


def _check_ledger(world):
    """Part 1: each accepted query has exactly one outcome."""
    ledger, queries = world.gate.ledger, world.asked.values()
    accepted = sum(asked.accepted is not None for asked in queries)
    received = sum(bool(asked.answer) for asked in queries)
    world.require(ledger.accepted == accepted, f"{accepted} queries were accepted, but {ledger.accepted} counted")
    world.require(not ledger.pending, f"the outcomes of {accepted} accepted queries are off by {ledger.pending}")
    world.require(set(ledger.undeliverable) <= set(Ending), "an undeliverable answer has no reason")
    # An answer counts once all of its write has gone. If the session is lost in between, it may arrive uncounted.
    doubtful = sum(session.written_off for session in world.sessions)
    world.require(ledger.answered >= received - doubtful, f"{received} answers arrived, but {ledger.answered} counted")
    resolved = sum(asked.resolved is not None for asked in queries)
    world.require(ledger.answered <= resolved, f"{ledger.answered} answers were counted, but only {resolved} made")


def _check_cached(world):
    """Part 2: a resolution runs to its end whatever becomes of the session, and its result is kept."""
    if _acted(world, *CORE_LIMITS, "cache_size"):
        return
    cached = dict(world.core.cache.items())
    for asked in world.asked.values():
        admitted = asked.accepted is not None and asked.accepted < world.released_at  # later ones are refused at once
        if admitted and asked.truth.cacheable and asked.generation == world.flushed:
            entry = cached.get(_key(asked))
            if world.require(entry, f"the result for {asked} was not cached") and world.upstreams.must_succeed():
                world.require(entry.rcode != dns.rcode.SERVFAIL, f"a failure was cached for {asked}")
                world.require(entry.stored + entry.ttl > EPOCH, f"the expired answer to {asked} was not replaced")


def _check_flushed(world):
    """What was asked only before a reload emptied the cache is not in it, even if its answer came later."""
    since = {_key(asked) for asked in world.asked.values() if (asked.accepted or 0) >= world.flushed_at}
    cached = dict(world.core.cache.items()).keys()
    world.require(not world.flushed or cached <= since, "an answer from before the flush is in the cache")


def _check_query(world, asked):
    """Part 3: a client that stays and reads gets its answer, and the right one."""
    failure = asked.visitor.client.failures.get(asked.ticket)
    if asked.accepted is None:
        world.require(not asked.answer, f"{asked} was answered without being accepted")
        if asked.whole and not _lapse(world, asked):
            world.require(_turned_away(world, asked, failure), f"{asked} reached the server and was never accepted")
        return
    world.require(failure not in REFUSED_STREAM or asked.cancelled, f"{asked} was both accepted and refused")
    if asked.resolved is not None:
        world.require(asked.resolved <= asked.accepted + RESOLUTION_TIME + 0.001, f"{asked} overran its deadline")
    if asked.answer:
        _check_answer(world, asked)
    else:
        world.require(_lapse(world, asked), f"{asked.visitor.name} stayed for the answer to {asked}, and never got it")


def _check_answer(world, asked):
    truth, plan = asked.truth, asked.visitor.plan
    if not world.require(question_of(asked.answer) == asked.question, f"{asked} got another query's answer"):
        return
    end = 12 + len(asked.question)
    rcode, flags, data, errors = _read(b"\0\0" + asked.answer[2:12] + _key(asked) + asked.answer[end:])
    own_id = asked.ticket if plan.kind in ("udp", "tcp", "dot") else 0
    world.require(asked.answer[:2] == own_id.to_bytes(2), f"the answer to {asked} has another ID")
    if flags & dns.flags.TC:
        too_much = truth.rdtype == "TXT" or _acted(world, "queries_per_second")
        world.require(plan.kind == "udp" and too_much, f"the answer to {asked} was truncated")
    elif rcode in ("SERVFAIL", "REFUSED"):
        excused = not _is_next(asked) and (_acted(world, *CORE_LIMITS) or not world.upstreams.must_succeed())
        excused = excused or (asked.resolved >= world.released_at and errors == ["the server is stopping"])
        world.require(excused and errors, f"{asked} got {rcode} {errors}")
    else:
        generations = range(asked.generation, world.generation + 1)
        right = any(data == [text.format(number) for text in truth.data] for number in generations)
        secure = bool(flags & dns.flags.AD)
        world.require(right and (rcode, secure) == (truth.rcode, truth.secure), f"{asked} got a wrong answer")


@lru_cache(maxsize=4096)
def _read(wire):
    message = dns.message.from_wire(wire)
    data = []
    for rdata in (rdata for rrset in message.answer for rdata in rrset):
        strings = getattr(rdata, "strings", None)
        data += {text.decode().strip() for text in strings} if strings else [rdata.to_text()]
    errors = [error.text for error in message.extended_errors()]
    return dns.rcode.to_text(message.rcode()), message.flags, sorted(data), errors


def _key(asked):
    return asked.question[:-4].lower() + asked.question[-4:]


def _lapse(world, asked):
    """Why the promise does not cover the delivery of this answer, if it does not."""
    visitor, session = asked.visitor, _session_of(world, asked)
    plan = visitor.plan
    if visitor.left or asked.cancelled:
        return "the client did not stay"
    if plan.pause and (plan.pause[1] >= 10_000 or visitor.was_reset):
        return "it stopped reading for longer than write_timeout, or wrote to the closed connection meanwhile"
    if plan.kind in HTTP2 and plan.ending.endswith(("FIN", "close_notify", "garbage")) and _needs_credit(visitor):
        return "after its half-close or protocol error it could grant no credit"
    if plan.loses and plan.impatient:
        return "a lost datagram used up its own idle timeout"
    if session is None:
        return None
    if session.interrupted:
        return "the boundary task did not live"
    if session.closed_by is Ending.EVICTED and _acted(world, "buffered_bytes"):
        return "it held more than its share of the buffers"
    just_written = not session.written_off and session.closed_at - session.active_at <= visitor.latency
    if session.closed_by is Ending.EVICTED and visitor.was_reset and just_written:
        return "it made room for another session while it was sending, and the reset overtook the answer"
    slow = plan.pause or plan.window < WIDE_OPEN or plan.loses
    if session.closed_at == world.deadline and slow:
        return "the shutdown could not wait for a slow client"
    return None


def _turned_away(world, asked, failure):
    """Whether the server had the right not to accept the query."""
    visitor, session = asked.visitor, _session_of(world, asked)
    if _is_next(asked):
        return False
    if session is None:
        listeners_closed = any(reload.listeners for reload in world.schedule.reloads)
        return world.schedule.shutdown is not None or listeners_closed or _acted(world, *SESSION_LIMITS)
    if failure in REFUSED_STREAM and _acted(world, "queries_per_session"):
        return True
    if visitor.plan.kind in QUIC and session.ending is Ending.IDLE and _acted(world, "queries_per_session"):
        # A query that waits for stream credit can arrive only two round trips after the last answer has left.
        idle_for = session.stopped_at - session.active_at
        if idle_for <= 4 * visitor.latency + ACK_DELAY:
            return True
    held_back = _acted(world, "queries_per_session") or visitor.plan.window < WIDE_OPEN or visitor.plan.pause
    interrupted = session.ending is Ending.SHUTDOWN or world.schedule.shutdown is not None
    return asked.arrived >= session.stopped_at or visitor.plan.loses or (held_back and interrupted)


def _session_of(world, asked):
    """For a query that was not accepted: the client's session, or else the first to stop of those it may have had."""
    if asked.session or _is_next(asked) or not asked.visitor.got_in:
        return asked.session
    visitor = asked.visitor
    if visitor.scheme != "udp" and (own := next((each.session for each in visitor.asked if each.session), None)):
        return own
    taken = {each.session for each in world.asked.values() if visitor.scheme != "udp"}
    candidates = [each for each in world.sessions if each.transport == visitor.scheme and each not in taken]
    return min(candidates, key=lambda each: (not each.interrupted, each.stopped_at), default=None)


def _needs_credit(visitor):
    return any(asked.truth.rdtype == "TXT" for asked in visitor.asked)


def _is_next(asked):
    world = asked.visitor.world
    return world.visitors.index(asked.visitor) >= len(world.schedule.visits)


def _acted(world, *limits):
    return any(world.gate.ledger.limits[limit] for limit in limits)
