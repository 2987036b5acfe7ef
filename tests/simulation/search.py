"""Hypothesis searches the schedules. A failure is shrunk, and raised as BrokenPromise."""

from collections import Counter

from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.simulation.world import simulate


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

    run()
    return met


def _met(world):
    ledger, schedule = world.gate.ledger, world.schedule
    return {
        "schedules": 1,
        "with recursion": schedule.recursion,
        "with a reload": bool(world.generation),
        "with a cancelled task": bool(world.cancelled),
        "queries accepted": ledger.accepted,
        "resolutions that outlived their session": world.core.counters.outlived.total(),
        **{f"client: {visit.kind}": 1 for visit in schedule.visits},
        **{f"ending: {ending}": 1 for _, ending in ledger.endings},
        **{f"undeliverable: {reason}": count for reason, count in ledger.undeliverable.items()},
        **{f"limit: {limit}": 1 for limit in +ledger.limits},
    }
