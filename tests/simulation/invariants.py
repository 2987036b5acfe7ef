"""The promise, as checks on a world. `delivery` and `answers` judge single queries."""

import gc
from collections import Counter, deque
from operator import le

from boundary.states import Ending, State
from tests.simulation.answers import check_answers
from tests.simulation.causes import KNOWN_DOWN, question_sent, respite
from tests.simulation.delivery import check_delivery
from tests.simulation.endings import DRAINED_BY
from tests.simulation.excuses import Excuse, Expected

BOUNDED = "sessions", "handshakes", "buffered_bytes", "resolutions", "waiting_queries", "middleware_calls", "cache_size"
COUNTED = {
    ("queries_per_second",): {Expected.RATE, Excuse.RATE},
    ("resolutions", "waiting_queries", "middleware_calls", "client_share"): {Expected.SHARE, Excuse.SHARE},
    ("overload",): {Expected.BACKLOG, Excuse.BACKLOG},
    ("upstream_slots",): {Excuse.SLOTS},
}
KNOWN_DOWN_AFTER, TRIALS_AT_ONCE, TRIALS_A_SECOND = 5, 8, 4
LONGEST_TURN = 12
"""Costly resolutions that begin in one turn of the loop: six of its own, and six whose tasks the last turn made."""


def check_bounds(world):
    """Part 5 of the promise, in every turn of the loop."""
    gate, core = world.gate, world.core
    sessions, resolutions = len(gate.sessions), core.resolutions
    used = (
        sessions,
        gate.handshakes,
        gate.buffered_bytes,
        len(resolutions),
        resolutions.waiting.total,
        world.middleware_calls,
        core.cache.bytes,
    )
    if min(used) < 0 or not all(map(le, used, world.bounds)):
        for limit, count, bound in zip(BOUNDED, used, world.bounds, strict=True):
            world.require(0 <= count <= bound, f"the limit {limit} did not hold: {count}")
    if sessions > 1 and sessions > world.hosts * world.loosest("sessions_per_client"):
        world.require(False, "the limit sessions_per_client did not hold")
    if world.loop.spent * 1000 > (LONGEST_TURN + 0.5) * world.schedule.shortage.cpu:
        world.require(False, "one turn of the loop held up all cached answers for too long")
    if gate.ledger.pending != sum(session.pending + session.unacknowledged for session in world.sessions):
        world.require(False, "the ledger and the sessions disagree on what is pending")


def check_at_rest(world):
    """When every client has gone, and before a shutdown could tidy anything up."""
    for session in world.sessions:
        world.require(not session.pending, f"{session.name} is still owed an answer")


def check_nothing_is_left(world):
    """After the shutdown."""
    require, loop = world.require, world.loop
    for task in loop.tasks:
        name = task.get_name()
        require(task.done() or name in ("main", "reload"), f"the task {name!r} is left")
        require(not task.cancelled() or task in world.cancelled | world.cancelled_calls, f"{name!r} was cancelled")
    for callback in loop.timed():
        owner = getattr(callback, "__module__", "") or ""
        require(
            owner.startswith(("tests.", "asyncio.futures")),
            f"a timer is left: {getattr(callback, '__qualname__', callback)}",
        )
    require(not loop.sockets, f"{len(loop.sockets)} sockets are left open")
    require(world.gate.queries.empty(), "the core's queue is not empty")
    for session in world.sessions:
        require(session.state is State.CLOSED and not session.answers, f"{session.name} is not cleaned up")
        allowed = DRAINED_BY + world.moment + respite(world, world.shutdown_at, session.closed_at)
        require(world.ran(world.shutdown_at, session.closed_at) <= allowed, "the shutdown overran its deadline")
    resolutions = world.core.resolutions
    require(not (len(resolutions) or resolutions.waiting.total), "a resolution or a subscriber is left")
    require(not world.gate.buffered_bytes, "bytes are still counted as buffered")
    for part in world.gate, resolutions, resolutions.waiting:
        named = getattr(part, "__dict__", {})
        compiled = [("<compiled>", value) for value in gc.get_referents(part) if value is not named]
        for name, value in [*named.items(), *compiled]:
            if isinstance(value, dict | set | list | deque) and value is not world.gate.ledger.limits:
                require(not value, f"{type(part).__name__}.{name} is not empty")


def check_outcomes(world):
    _check_log(world)
    _check_ledger(world)
    check_answers(world)
    for visitor in world.visitors:
        check_delivery(world, visitor)
    _check_refusals_are_counted(world)
    _check_outage_is_cheap(world)


def _check_log(world):
    """A middleware's failure is one error, which names the question. Nothing else is."""
    verdicts = ((asked.truth.name, asked.verdict) for asked in world.asked.values() if asked.verdict)
    due = Counter(name for name, verdict in verdicts if (verdict.kind, verdict.stage) == ("failed", "middleware"))
    for error in world.errors:
        line = error.partition("\n")[0].lower()
        name = next((name for name in +due if "middleware" in line and f" {name}" in line), None)
        due[name] -= 1
        world.require(name, f"an error was logged: {error}")
    world.require(not +due, f"the middleware's failure was not logged: {list(+due)}")


def _check_ledger(world):
    """Part 1: each accepted query has exactly one outcome."""
    ledger, queries = world.gate.ledger, world.asked.values()
    accepted = sum(asked.accepted is not None for asked in queries)
    world.require(ledger.accepted == accepted, f"{accepted} queries were accepted, but {ledger.accepted} counted")
    world.require(not ledger.pending, f"the outcomes of {accepted} accepted queries are off by {ledger.pending}")
    world.require(set(ledger.undeliverable) <= set(Ending), "an undeliverable answer has no reason")
    delivered = sum(session.delivered for session in world.sessions)
    world.require(ledger.answered == delivered, f"the sessions delivered {delivered}, but {ledger.answered} counted")
    datagrams = sum(bool(asked.answer) for asked in queries if asked.visitor.scheme == "udp")
    counted = sum(session.delivered for session in world.sessions if not session.visitor)
    world.require(counted == datagrams, f"{datagrams} answers arrived over UDP, but {counted} counted")
    resolved = sum(asked.resolved is not None for asked in queries)
    world.require(resolved == accepted, f"{accepted} queries were accepted, but the core answered {resolved}")


def _check_refusals_are_counted(world):
    refused = [asked for asked in world.asked.values() if asked.verdict and asked.verdict.kind == "refused"]
    for limits, causes in COUNTED.items() if refused else ():
        made = sum(bool(causes & asked.causes) for asked in refused)
        counted = sum(world.gate.ledger.limits[limit] for limit in limits)
        world.require(made <= counted, f"{made} queries were refused, but {counted} counted under {limits}")
    spared = {(question_sent(each), each.resolved) for each in world.asked.values() if KNOWN_DOWN in each.reason}
    counted = world.gate.ledger.limits["upstream_down"]
    world.require(len(spared) <= counted, f"{len(spared)} questions were not sent, but {counted} counted")


def _check_outage_is_cheap(world):
    """Once the forwarders are known to be down, few questions go to them."""
    sent, ends = world.upstreams.sent, world.schedule.shortage.outage / 1000
    if ends and sent and not any(reload.upstreams for reload in world.schedule.reloads):
        known = sent[0].at + KNOWN_DOWN_AFTER + world.paused(0, ends) + respite(world, 0, ends)
        firsts = (each[0] for each in world.upstreams.by_name.values() if each)
        trials = [each.at for each in firsts if known <= each.at < ends and not each.is_probe]
        most = trials and TRIALS_AT_ONCE + TRIALS_A_SECOND * (max(trials) - min(trials))
        world.require(
            not trials or len(trials) <= most + 1, f"{len(trials)} questions went to forwarders that are down"
        )
