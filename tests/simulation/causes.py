"""Looks in the record of a run for what would explain one query's refusal, failure or stale answer.

Each function returns the excuse, or None. None of them takes the server's word for it.
"""

import math

from tests.simulation.excuses import Excuse
from tests.simulation.middleware import SLOW
from tests.simulation.model import redirection
from tests.simulation.schedule import FAULTS, Shortage
from tests.support.hierarchy.internet import EPOCH

# How an answer names its cause.
OVERLOADED = "overloaded"
NO_SLOT = "waiting for the upstream"
KNOWN_DOWN = "it is down"

# The defaults, as the manual gives them.
RESOLUTION_TIME = 5
FAILURE_TTL = 5
STALE_WAIT = 1.8
CLIENT_SHARE = 0.25
STANDING_DELAY = 0.25
RECOVERY = 2
PATIENCE = 1
"""The silence after which a forwarder asks again."""

ENOUGH_TIME = 4.8
QUICK_AUTHORITY = 100
"""Milliseconds. From the root, a validated answer takes up to thirty requests in a row."""


def of_refusal(world, asked):
    if asked.verdict.source == "queries_per_second":
        return _of_rate(world, asked)
    if OVERLOADED in asked.reason:
        excuse = _of_backlog(world, asked)
    elif NO_SLOT in asked.reason:
        excuse = of_slots(world, asked)
    else:
        excuse = _of_share(world, asked)
    return excuse if excuse is Excuse.STOPPING or asked.resolved <= asked.started + world.moment else None


def _of_rate(world, asked):
    """Datagrams are counted apart from all other queries of an address."""

    def meter(each):
        return each.visitor.peer[0], each.visitor.scheme == "udp", int(EPOCH + each.accepted)

    own = sum(each.accepted is not None and meter(each) == meter(asked) for each in world.asked.values())
    return Excuse.RATE if own > world.tightest("queries_per_second") else None


def of_shortage(world, asked):
    """No resolution could be begun or awaited for it."""
    return _of_share(world, asked) or of_slots(world, asked) or _of_backlog(world, asked)


def _of_share(world, asked):
    if asked.resolved >= world.released_at:
        return Excuse.STOPPING
    own, held = _holders(world, asked, asked.resolved)
    by_middleware = asked.verdict[:2] == ("refused", "middleware")
    names = ("middleware_calls",) if by_middleware else ("resolutions", "waiting_queries")
    limit = min(map(world.tightest, names))
    return Excuse.SHARE if len(own) >= limit * CLIENT_SHARE or held >= limit else None


def of_slots(world, asked):
    """A client that holds nothing is never short, however others flood."""
    shortage, (own, held) = world.schedule.shortage, _holders(world, asked, asked.started + world.moment)
    slots = shortage.slots // 2 if shortage.slots else shortage.descriptors // 3  # a stream may carry a question twice
    return Excuse.SLOTS if own and len(own) >= slots - held else None


def _of_backlog(world, asked):
    for other in _holders(world, asked, asked.started - STANDING_DELAY + world.moment)[0]:
        if other.started + time_in_queue(world, other) >= asked.started - world.moment:
            return Excuse.BACKLOG
    return None


def time_in_queue(world, asked):
    """For how long a miss was with the server before a request for it was upstream."""
    if world.schedule.shortage == Shortage() or asked.verdict.kind in ("cached", "refused"):
        return 0
    if asked.seen_by_middleware and asked.act in ("answers", "hangs"):
        return 0
    question = question_sent(asked)
    sent = world.upstreams.by_name[question.name]
    replied = max((each.answered_at for each in sent if (each.answered_at or math.inf) < asked.started), default=-1)
    joined = min((each.started for each in _sharers(world, asked)), default=replied)
    since = max(asked.started - RESOLUTION_TIME, min(replied, joined) if not question.target else -1)
    return max(0, min([asked.resolved, *(each.at for each in sent if each.at >= since)]) - asked.started)


def question_sent(asked):
    return redirection(False) if asked.seen_by_middleware and asked.act == "redirects" else asked.truth


def _sharers(world, asked, lately=0):
    """The queries for the same question that were waiting when this one came, and itself."""
    askers = (each for each in world.asked.values() if each.verdict and question_sent(each) == question_sent(asked))
    return [each for each in askers if each.started <= asked.started <= each.resolved + lately]


def of_queueing(world, asked, wait):
    """Clients take turns at the CPU, so each miss of its own may cost a client one of everybody's."""
    # It may be in their queue, or in that of one who began a prefetch.
    sharers = _sharers(world, asked, RESOLUTION_TIME * (question_sent(asked) in world.warmed))
    ahead = max(len(_holders(world, each, each.started + world.moment)[0]) for each in sharers)
    fair = world.moment + (ahead + 1) * world.hosts * world.schedule.shortage.cpu / 1000
    return Excuse.QUEUED if wait <= fair or of_slots(world, asked) else None


def _holders(world, asked, by):
    """Of the other queries that were accepted `by` then and still had work in flight: its client's, and how many."""
    holders = [each for each in world.asked.values() if each is not asked and _holds_work(world, each, asked, by)]
    return [each for each in holders if each.visitor.peer[0] == asked.visitor.peer[0]], len(holders)


def _holds_work(world, other, asked, by):
    """Work can outlast its query: a prefetch, a resolution after a stale answer, a middleware past its deadline."""
    if other.accepted is None or other.accepted > by or other.verdict is None:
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
    if outcome.lookup.kind == "hopeless":
        return Excuse.HOPELESS
    if _met_outage(world, asked, outcome, earliest):
        return Excuse.OUTAGE
    seconds, mishaps = _hardship(world, outcome, earliest, latest)
    seconds += SLOW * (outcome.act == "slow")
    if seconds > ENOUGH_TIME:
        return Excuse.SLOW_UPSTREAM
    if mishaps > 1:
        return Excuse.FAULTY_UPSTREAM
    wait = time_in_queue(world, asked)
    return of_queueing(world, asked, wait) if seconds + wait > ENOUGH_TIME else of_slots(world, asked)


def _met_outage(world, asked, outcome, earliest):
    """A request for it was lost, or it was not sent since the forwarders had not yet been seen to be back."""
    ends = world.schedule.shortage.outage / 1000
    lost = any(each.fault == "outage" and each.at >= earliest for each in sent_for(world, outcome))
    return lost or (ends and asked.started <= ends + RECOVERY)


def of_staleness(world, asked, outcome):
    if not had_old_answer(world, outcome):
        return None
    earliest = asked.started - RESOLUTION_TIME - FAILURE_TTL
    seconds, mishaps = _hardship(world, outcome, earliest, asked.resolved)
    late = seconds + time_in_queue(world, asked) >= STALE_WAIT - world.moment or mishaps > 1
    return Excuse.STALE if late or _met_outage(world, asked, outcome, earliest) or of_shortage(world, asked) else None


def _hardship(world, outcome, earliest, latest):
    """The seconds that the forwarders could fairly cost the question in that time, and how often they failed."""
    upstreams, dead = world.upstreams, world.schedule.dead_upstream
    names = outcome.upstream[: 2 if outcome.lookup.kind == "bare" else 1]
    faulty = [
        each
        for each in upstreams.sent
        if each.fault in FAULTS and earliest <= each.at <= latest and (each.is_probe or each.name in names)
    ]
    seconds = sum(upstreams.delay(name) + PATIENCE * dead for name in names)
    for each in faulty:  # a bad reply shows only after the whole wait
        seconds += PATIENCE if each.fault in ("loss", "late") else upstreams.delay(each.name)
    return seconds, len(faulty) + dead


def had_old_answer(world, outcome):
    return outcome.lookup in world.warmed or outcome.lookup.kind == "brief"


def sent_for(world, outcome):
    return (each for name in outcome.upstream for each in world.upstreams.by_name[name])


def unfiltered(outcome):
    """The cache is everyone's, and another client may have had the whole chain resolved."""
    return outcome._replace(upstream=(outcome.lookup.name, *filter(None, [outcome.lookup.target])))
