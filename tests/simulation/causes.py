"""Looks in the record of a run for what would explain one query's refusal, failure or stale answer.

Each function returns the excuse, or None. None of them takes the server's word for it.
"""

import math

from tests.simulation.excuses import Excuse
from tests.simulation.middleware import SLOW
from tests.support.hierarchy.internet import EPOCH

MOMENT = 0.001

# The defaults, as the manual gives them.
RESOLUTION_TIME = 5
FAILURE_TTL = 5
STALE_WAIT = 1.8
CLIENT_SHARE = 0.25
PATIENCE = 1
"""The silence after which a forwarder asks again."""

ENOUGH_TIME = 4.8
QUICK_AUTHORITY = 100
"""Milliseconds. From the root, a validated answer takes up to thirty requests in a row."""


def of_refusal(world, asked):
    if asked.verdict.source == "queries_per_second":
        return _of_rate(world, asked)
    excuse = of_shortage(world, asked)
    return excuse if excuse is Excuse.STOPPING or asked.resolved <= asked.started + MOMENT else None


def _of_rate(world, asked):
    """Datagrams are counted apart from all other queries of an address."""

    def meter(each):
        return each.visitor.peer[0], each.visitor.scheme == "udp", int(EPOCH + each.accepted)

    own = sum(each.accepted is not None and meter(each) == meter(asked) for each in world.asked.values())
    return Excuse.RATE if own > world.tightest("queries_per_second") else None


def of_shortage(world, asked):
    """No resolution could be begun or awaited for it."""
    if asked.resolved >= world.released_at:
        return Excuse.STOPPING
    holders = [each for each in world.asked.values() if each is not asked and _holds_work(world, each, asked)]
    own = sum(each.visitor.peer[0] == asked.visitor.peer[0] for each in holders)
    names = ("middleware_calls",) if asked.verdict.stage == "middleware" else ("resolutions", "waiting_queries")
    limit = min(map(world.tightest, names))
    return Excuse.SHARE if own >= limit * CLIENT_SHARE or len(holders) >= limit else None


def _holds_work(world, other, asked):
    """Work can outlast its query: a prefetch, a resolution after a stale answer, a middleware past its deadline."""
    if other.accepted is None or other.accepted > asked.resolved or other.verdict is None:
        return False
    ends = other.resolved
    if other.seen_by_middleware and other.act == "hangs":
        ends = math.inf
    elif other.verdict.kind == "refused" and not other.seen_by_middleware:
        return False
    elif other.seen_by_middleware or other.truth in world.warmed or other.verdict.kind == "stale":
        ends += RESOLUTION_TIME
    return ends >= asked.started


def of_failure(world, asked, outcome, ever=False):
    """With `ever`, the failure may be that of any resolution of its question in this run."""
    earliest = 0 if ever else asked.started - RESOLUTION_TIME - FAILURE_TTL
    latest = math.inf if ever else asked.resolved
    if world.schedule.recursion:  # questions share keys and delegations, and most zones have one server
        faults = [each.fault for each in world.upstreams.sent if each.fault and each.at <= latest]
        mishaps = len(faults) - max(0, faults.count("dead") - 1)
        slow = max(world.schedule.delays) > QUICK_AUTHORITY
        return Excuse.BAD_AUTHORITY if slow or mishaps > 1 or set(faults) - {"loss", "late", "dead"} else None
    seconds, mishaps = _hardship(world, outcome, earliest, latest)
    if seconds + SLOW * (outcome.act == "slow") > ENOUGH_TIME:
        return Excuse.SLOW_UPSTREAM
    return Excuse.FAULTY_UPSTREAM if mishaps > 1 else None


def of_staleness(world, asked, outcome):
    if not had_old_answer(world, outcome):
        return None
    seconds, mishaps = _hardship(world, outcome, asked.started - RESOLUTION_TIME - FAILURE_TTL, asked.resolved)
    return Excuse.STALE if seconds >= STALE_WAIT - MOMENT or mishaps > 1 or of_shortage(world, asked) else None


def _hardship(world, outcome, earliest, latest):
    """The seconds that the forwarders could fairly cost the question in that time, and how often they failed."""
    upstreams, dead = world.upstreams, world.schedule.dead_upstream
    names = outcome.upstream[: 2 if outcome.lookup.kind == "bare" else 1]
    faulty = [
        each
        for each in upstreams.sent
        if each.fault not in (None, "dead") and earliest <= each.at <= latest and (each.is_probe or each.name in names)
    ]
    seconds = sum(upstreams.delay(name) + PATIENCE * dead for name in names)
    for each in faulty:  # a bad reply shows only after the whole wait
        seconds += PATIENCE if each.fault in ("loss", "late") else upstreams.delay(each.name)
    return seconds, len(faulty) + dead


def had_old_answer(world, outcome):
    return outcome.lookup in world.warmed or outcome.lookup.kind == "brief"


def sent_for(world, outcome):
    return (each for each in world.upstreams.sent if each.name in outcome.upstream)


def unfiltered(outcome):
    """The cache is everyone's, and another client may have had the whole chain resolved."""
    return outcome._replace(upstream=(outcome.lookup.name, *filter(None, [outcome.lookup.target])))
