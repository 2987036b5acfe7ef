"""The short forms of the soak and of the idle measurement, and the return to baseline after 10,000 sessions."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.contract.endings import QUIC, TLS
from tests.soak.idle import bytes_per_session
from tests.soak.soak import soak
from tests.soak.visitors import CHURN, POPULAR, short_session
from tests.support.queries import new_name
from tests.support.rig import Rig

ACTING = {
    "sessions_per_client",
    "buffered_bytes",
    "client_share",
    "queries_per_second",
    "queries_per_session",
    "control_frames",
    "http_header_bytes",
}


@pytest.mark.timeout(400)
def test_a_short_soak(tmp_path):
    result = soak(tmp_path, 10, flap_seconds=3, enough=lambda counters: counters.limits.keys() >= ACTING)
    assert not result.faults()
    assert result.counts["WellBehaved"]["asked"]
    assert result.counts["Churn"]["asked"]


def test_memory_for_idle_sessions_is_small_and_linear(tmp_path):
    sizes = bytes_per_session(tmp_path, (400, 1200))
    assert sizes[1200] <= 100 * 1024
    assert sizes[1200] <= 1.5 * sizes[400]


@pytest.mark.timeout(600)
def test_tasks_descriptors_and_memory_return_to_baseline_after_10000_sessions(tmp_path):
    chance = random.Random(0)
    weights = [1 if kind in QUIC else 2 if kind in TLS else 15 for _, kind in CHURN]  # handshakes take the time

    def churn(sessions):
        names = [[POPULAR, new_name() if chance.random() < 0.1 else POPULAR, POPULAR] for _ in sessions]
        with ThreadPoolExecutor(4) as pool:
            counts = pool.map(lambda session, names: short_session(rig.server, *session, names), sessions, names)
            assert not sum(each["lost"] for each in counts)
        rig.until(rig.at_rest)

    with Rig(tmp_path, cache={"size": 50_000}) as rig:
        worker = rig.worker()
        churn(CHURN * 5 + chance.choices(CHURN, weights, k=500))
        tasks, descriptors, memory = rig.stats()["tasks"], worker.num_fds(), worker.memory_info().rss
        rig.zero()

        while left := 10_000 - rig.counters().endings.total():  # UDP is no session, nor is a reset before `accept`
            churn(chance.choices(CHURN, weights, k=left))

        rig.until(lambda: rig.stats()["tasks"] <= tasks and worker.num_fds() <= descriptors)
        assert worker.memory_info().rss - memory < 3 * 2**20, "that is 300 bytes a session"
