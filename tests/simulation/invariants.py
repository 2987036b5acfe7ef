"""The promise, as checks on a world. `delivery` and `answers` judge single queries."""

import gc
from collections import Counter, deque

from boundary.states import Ending, State
from tests.simulation.answers import check_answers
from tests.simulation.causes import KNOWN_DOWN, question_sent
from tests.simulation.delivery import check_delivery
from tests.simulation.excuses import Excuse

COUNTED = {
    Excuse.RATE: ("queries_per_second",),
    Excuse.SHARE: ("resolutions", "waiting_queries", "middleware_calls", "client_share"),
    Excuse.BACKLOG: ("overload",),
    Excuse.SLOTS: ("upstream_slots",),
}
KNOWN_DOWN_AFTER, TRIALS_AT_ONCE, TRIALS_A_SECOND = 5, 8, 4
LONGEST_TURN = 6
"""Resolutions begun in one turn of the loop, when each costs more than a turn should."""


def check_bounds(world):
    """Part 4 of the promise, in every turn of the loop."""
    gate, core, bound = world.gate, world.core, world.loosest
    for limit, used in (
        ("sessions", len(gate.sessions)),
        ("handshakes", gate.handshakes),
        ("buffered_bytes", gate.buffered_bytes),
        ("resolutions", len(core.resolutions)),
        ("waiting_queries", core.resolutions.waiting.total),
        ("middleware_calls", world.middleware_calls),
        ("cache_size", core.cache.bytes),
    ):
        if not 0 <= used <= bound(limit):
            world.require(False, f"the limit {limit} did not hold: {used}")
    if len(gate.sessions) > world.hosts * bound("sessions_per_client"):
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
        require(task.done() or name.startswith(("main", "client", "reload")), f"the task {name!r} is left")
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
        require(session.closed_at <= world.deadline, "the shutdown overran its deadline")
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
        tickets = {asked.ticket for asked in visitor.asked if asked.whole}
        world.require(tickets >= visitor.client.answers.keys(), f"{visitor.name} got an answer that it never asked for")
        for asked in visitor.asked:
            check_delivery(world, asked)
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
    received = sum(bool(asked.answer) for asked in queries)
    world.require(ledger.accepted == accepted, f"{accepted} queries were accepted, but {ledger.accepted} counted")
    world.require(not ledger.pending, f"the outcomes of {accepted} accepted queries are off by {ledger.pending}")
    world.require(set(ledger.undeliverable) <= set(Ending), "an undeliverable answer has no reason")
    # An answer counts once it is acknowledged. If its session or stream is lost first, it may arrive uncounted.
    doubtful = sum(session.written_off for session in world.sessions) + ledger.undeliverable[Ending.STREAM_RESET]
    world.require(ledger.answered >= received - doubtful, f"{received} answers arrived, but {ledger.answered} counted")
    resolved = sum(asked.resolved is not None for asked in queries)
    world.require(resolved == accepted, f"{accepted} queries were accepted, but the core answered {resolved}")


def _check_refusals_are_counted(world):
    refused = [asked for asked in world.asked.values() if asked.verdict and asked.verdict.kind == "refused"]
    for excuse, limits in COUNTED.items():
        made = sum(excuse in asked.excuses for asked in refused)
        counted = sum(world.gate.ledger.limits[limit] for limit in limits)
        world.require(made <= counted, f"{made} queries were refused, but {counted} counted under {limits}")
    spared = {(question_sent(each), each.resolved) for each in world.asked.values() if KNOWN_DOWN in each.reason}
    counted = world.gate.ledger.limits["upstream_down"]
    world.require(len(spared) <= counted, f"{len(spared)} questions were not sent, but {counted} counted")


def _check_outage_is_cheap(world):
    """Once the forwarders are known to be down, few questions go to them."""
    sent, ends = world.upstreams.sent, world.schedule.shortage.outage / 1000
    if ends and sent and not any(reload.upstreams for reload in world.schedule.reloads):
        known = sent[0].at + KNOWN_DOWN_AFTER
        firsts = (each[0] for each in world.upstreams.by_name.values() if each)
        trials = [each.at for each in firsts if known <= each.at < ends and not each.is_probe]
        most = trials and TRIALS_AT_ONCE + TRIALS_A_SECOND * (max(trials) - min(trials))
        world.require(
            not trials or len(trials) <= most + 1, f"{len(trials)} questions went to forwarders that are down"
        )
