"""Slow and dark links and pauses of the process, each with the fix that it needs and without."""

import pytest

from tests.simulation import broken
from tests.simulation.schedule import Ask, Limits, Lists, Policy, Schedule, Visit
from tests.simulation.world import World, simulate

UNACKNOWLEDGED = "taking_what_the_kernel_took_for_delivered"
UNREAD = "judging_a_client_after_a_pause_before_reading"
IDLE = Limits(idle_timeout=1000)

# Each has a schedule, the answers that its client must get, and the variant without its fix.
CASES = {
    "the way back is dark as a DoT session ends, and the client asks once more": (
        Schedule(visits=[Visit(kind="dot", asks=[Ask(after=100), Ask(after=1500)], dark=(50, 2000))], shutdown=200),
        1,
        UNACKNOWLEDGED,
    ),
    "the way back is dark as an HTTP/2 session ends, and the client sends a PING": (
        Schedule(visits=[Visit(kind="h2", asks=[Ask(after=100)], ending="GOAWAY", dark=(50, 2000), afterword=1500)]),
        1,
        UNACKNOWLEDGED,
    ),
    "a shutdown comes while 64 kbit/s carry large answers, and the client grants credit": (
        Schedule(visits=[Visit(kind="h2", asks=[Ask(name="large", count=12)], rate=8000)], shutdown=1500),
        12,
        UNACKNOWLEDGED,
    ),
    **{
        f"a {kind} query arrives before the idle deadline, during a pause": (
            Schedule(visits=[Visit(kind=kind, asks=[Ask(), Ask(after=760)])], limits=IDLE, pause=(700, 400)),
            2,
            UNREAD,
        )
        for kind in ("tcp", "dot", "http1")
    },
    "the process is stopped for 31 s with the upstream's reply in its socket": (
        Schedule(visits=[Visit(kind="udp")], pause=(5, 31_000)),
        1,
        "judging_an_upstream_after_a_pause_before_reading",
    ),
}


def good_answers(world):
    return sum(bool(asked.answer) and not asked.answer[3] & 15 for asked in world.visitors[0].asked)


@pytest.mark.parametrize("case", CASES)
def test_every_answer_arrives_and_is_counted(case):
    schedule, answers, _ = CASES[case]
    world = simulate(schedule)
    assert good_answers(world) == world.gate.ledger.answered == answers


@pytest.mark.plain
@pytest.mark.parametrize("case", CASES)
def test_without_its_fix_an_answer_is_lost_and_the_checks_say_so(case):
    schedule, answers, variant = CASES[case]
    world = World(schedule)
    with broken.in_force(variant):
        world.run()
    assert good_answers(world) < answers
    assert world.faults


@pytest.mark.parametrize(("gap", "refuses"), [(500, False), (50, True)])
def test_what_a_client_sent_during_a_pause_counts_against_the_rate_of_all_that_time(gap, refuses):
    visit = Visit(asks=[Ask(), *[Ask(after=gap)] * (6000 // gap)])
    world = simulate(Schedule(visits=[visit], limits=Limits(queries_per_second=4), pause=(20, 6000)))
    assert (good_answers(world) < len(world.asked)) == refuses


@pytest.mark.parametrize("loop", ["uvloop", "asyncio"])
def test_a_pause_may_begin_in_any_turn_of_a_timer_that_only_looks_at_the_idle_deadline(loop):
    """The timer rings at 2 s, and the query comes 1 ms before the deadline at 2.005 s. The seed picks the turn."""
    visit = Visit(asks=[Ask(after=900), Ask(after=1104)])
    for seed in range(20):
        schedule = Schedule(visits=[visit], delays=[105], limits=IDLE, pause=(2000, 6000))
        assert good_answers(simulate(schedule.model_copy(update={"loop": loop, "seed": seed}))) == 2


def test_a_pause_counts_from_its_earliest_late_timer_though_a_later_one_noticed_it_first():
    visit = Visit(asks=[Ask(count=3, middleware="slow"), Ask(), Ask(after=2000)], latency=1)
    policy = Policy(lists=Lists(block=["one"]), middleware="all")
    schedule = Schedule(visits=[visit, Visit(at=5000)], limits=IDLE, policy=policy, pause=(2000, 6000), seed=125)
    assert all(asked.answer for asked in simulate(schedule).asked.values())
