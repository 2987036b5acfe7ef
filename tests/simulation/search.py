"""The search through schedules. A failure is shrunk, and raised as BrokenPromise."""

from collections import Counter
from itertools import islice
from random import Random

from tests.simulation.excuses import Excuse, TooManyExcuses, over_caps
from tests.simulation.schedule import Plan, Shortage
from tests.simulation.world import BrokenPromise, simulate

SPANS = ("deaf", "dark", "pause")
"""Fields that hold a start and a length, and not a list."""
ENOUGH = 10_000
"""Schedules in which chance cannot bring an excuse up to its cap."""


def search(choose, budget, seed=0, *, variant=None, shrink=True):
    """Runs `budget` schedules. Returns how often each thing that is worth meeting was met, and each excuse."""
    met, random = Counter(), Random(seed)
    for _ in range(budget):
        try:
            met.update(_met(simulate(choose(random), variant)))
        except BrokenPromise as failure:
            raise (_shrunk(failure, variant) if shrink else failure) from None
    return met


def hold_to_caps(met, search_on):
    """Raises TooManyExcuses unless every share ends within its cap. Returns all that was met.

    One unlucky schedule can take a short search over a cap. Such a search does not pass: `search_on` is called for
    more, until the shares are within the caps or there have been ENOUGH schedules.
    """
    while over := over_caps(met):
        if met["schedules"] >= ENOUGH:
            raise TooManyExcuses("\n".join(over))
        met = met + search_on()
    return met


def _shrunk(failure, variant):
    """Goes through the simpler schedules, and again as long as any of them fails."""
    before, tried = failure, 0
    while schedule := next(islice(_simpler(failure.schedule), tried, None), None):
        try:
            simulate(schedule, variant)
            tried += 1
        except BrokenPromise as smaller:
            failure = smaller
    return failure if failure is before else _shrunk(failure, variant)


def _simpler(value):
    """Each copy that lacks one part, or has one field at its default."""
    if isinstance(value, Plan):
        for name, field in type(value).model_fields.items():
            if (part := getattr(value, name)) != field.default:
                plainer = [field.default] if name != "kind" or _suits_tcp(value) else []
                for simpler in (*plainer, *(() if name in SPANS else _simpler(part))):
                    yield value.model_copy(update={name: simpler})
    elif isinstance(value, tuple):
        for at, part in enumerate(value):
            if len(value) > 1:
                yield value[:at] + value[at + 1 :]
            for simpler in _simpler(part) if isinstance(part, Plan) else ():
                yield (*value[:at], simpler, *value[at + 1 :])


def _suits_tcp(visit):
    return visit.ending == "stays" and all(ask.cancel_after is None for ask in visit.asks)


def _met(world):
    ledger, schedule, queries = world.gate.ledger, world.schedule, [each for each in world.asked.values() if each.whole]
    verdicts = (asked.verdict for asked in queries if asked.verdict)
    outcomes = [asked.expected for asked in queries if asked.expected]
    return {
        "schedules": 1,
        "with recursion": schedule.recursion,
        "with a shortage": schedule.shortage != Shortage(),
        "with a reload": bool(world.reloads),
        "with a pause": bool(world.loop.pauses),
        "with a cancelled task": bool(world.cancelled),
        "queries": len(queries),
        "queries accepted": ledger.accepted,
        "queries served": sum(not asked.causes for asked in queries),
        "queries excused": sum(any(isinstance(each, Excuse) for each in asked.causes) for asked in queries),
        "queries blocked at an alias": sum(each.kind == "blocked" and bool(each.lookup) for each in outcomes),
        "queries allowed by a list": sum(each.kind == "public" and bool(each.rule) for each in outcomes),
        "resolutions that outlived their session": world.core.counters.outlived.total(),
        "prefetches": world.core.counters.prefetches,
        **Counter(cause for asked in queries for cause in asked.causes),
        **Counter(f"verdict: {verdict.kind}" for verdict in verdicts),
        **Counter(f"middleware: {each.act}" for each in outcomes if each.act),
        **({f"name server: {schedule.flaw}": 1} if schedule.flaw else {}),
        **{f"client: {visit.kind}": 1 for visit in schedule.visits},
        **{f"ending: {ending}": 1 for _, ending in ledger.endings},
        **{f"undeliverable: {reason}": count for reason, count in ledger.undeliverable.items()},
        **{f"limit: {limit}": 1 for limit in +ledger.limits},
    }
