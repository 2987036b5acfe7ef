"""Hypothesis searches the schedules. A failure is shrunk, and raised as BrokenPromise."""

from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.simulation.world import BrokenPromise, simulate


def search(strategy, budget, seed_number=0, *, variant=None, shrink=True):
    """Runs `budget` schedules. Returns how often each thing that is worth meeting was met."""
    met = Counter()

    @seed(seed_number)
    @settings(
        max_examples=budget,
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
    )
    @given(strategy)
    def run(schedule):
        met.update(_met(simulate(schedule, variant)))

    try:
        run()
    except BrokenPromise as failure:
        raise (_pruned(failure, variant) if shrink else failure) from None
    return met


def _pruned(failure, variant):
    """Hypothesis makes each client as plain as can be, but seldom removes so large a part whole."""
    for schedule in _without_one_part(failure.schedule):
        try:
            simulate(schedule, variant)
        except BrokenPromise as smaller:
            return _pruned(smaller, variant)
    return failure


def _without_one_part(schedule):
    def shorter(plan, field, least):
        parts = getattr(plan, field)
        for at in range(len(parts) if len(parts) > least else 0):
            yield plan.model_copy(update={field: parts[:at] + parts[at + 1 :]})

    yield from shorter(schedule, "visits", 1)
    yield from shorter(schedule, "reloads", 0)
    for at, visit in enumerate(schedule.visits):
        for smaller in shorter(visit, "asks", 1):
            yield schedule.model_copy(update={"visits": (*schedule.visits[:at], smaller, *schedule.visits[at + 1 :])})


def _met(world):
    ledger, schedule = world.gate.ledger, world.schedule
    return {
        "schedules": 1,
        "with recursion": schedule.recursion,
        "with a reload": bool(world.generation),
        "with a cancelled task": bool(world.cancelled),
        "queries accepted": ledger.accepted,
        "resolutions that outlived their session": world.core.counters.outlived.total(),
        "stale answers": world.core.counters.stale_answers,
        "prefetches": world.core.counters.prefetches,
        **{f"client: {visit.kind}": 1 for visit in schedule.visits},
        **{f"ending: {ending}": 1 for _, ending in ledger.endings},
        **{f"undeliverable: {reason}": count for reason, count in ledger.undeliverable.items()},
        **{f"limit: {limit}": 1 for limit in +ledger.limits},
    }
