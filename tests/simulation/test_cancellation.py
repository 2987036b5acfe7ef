"""Cancels each transport's boundary task at every await. The run ends with a next client, who must be served."""

import itertools

import pytest

from tests.simulation import broken
from tests.simulation.schedule import ENDINGS, QUIC, Ask, Cancel, Schedule, Visit
from tests.simulation.world import BrokenPromise, simulate

LAST_WORDS = {"dot": "close_notify", "https1": "close_notify", "h2": "GOAWAY", "h2c": "GOAWAY", "udp": "stays"}
LAST_WORDS |= dict.fromkeys(QUIC, "stays")

BYSTANDER = Visit(at=5, host=1, asks=[Ask(name="one"), Ask(name="two")], ending="FIN")
"""Shares the victim's resolutions."""


def session_ended_by_the_client(kind):
    victim = Visit(kind=kind, asks=[Ask(name="one"), Ask(name="two")], ending=LAST_WORDS.get(kind, "FIN"))
    return Schedule(visits=[victim, BYSTANDER], delays=[100, 200])


def narrow_window_at_shutdown(kind):
    victim = Visit(kind=kind, asks=[Ask(name="large"), Ask(name="two")], window=1000, latency=20)
    return Schedule(visits=[victim, BYSTANDER.model_copy(update={"at": 30})], delays=[100, 200], shutdown=200)


def cancelled(schedule, **how):
    return simulate(schedule.model_copy(update={"cancel": Cancel(**how)}))


@pytest.mark.parametrize("scenario", [session_ended_by_the_client, narrow_window_at_shutdown])
@pytest.mark.parametrize("kind", ENDINGS)
def test_cancelling_at_every_await(kind, scenario):
    schedule = scenario(kind)
    suspensions = simulate(schedule).sessions[0].suspensions
    assert suspensions >= 3
    lost = 0
    for suspension, woken, again in itertools.product(range(suspensions + 1), (False, True), (False, True)):
        world = cancelled(schedule, suspension=suspension, woken=woken, again=again)
        assert world.sessions[0].cancelled
        lost += world.gate.ledger.undeliverable["cancelled"]
        if schedule.shutdown is None and world.shutdown_at > world.sessions[0].closed_at:
            following = world.visitors[2]
            assert following.plan.kind == kind and all(asked.answer for asked in following.asked)
    assert lost


@pytest.mark.plain
def test_the_second_cancellation_reaches_a_cleanup_that_awaits():
    schedule = session_ended_by_the_client("tcp")
    with broken.in_force("cleanup_that_awaits"):
        cancelled(schedule, suspension=1)
        with pytest.raises(BrokenPromise):
            cancelled(schedule, suspension=1, again=True)
