"""The short form of the soak, and the return to baseline after 10,000 sessions."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.contract.endings import ENDINGS, QUIC, TLS
from tests.soak.losses import Losses
from tests.soak.visitors import CHURN, POPULAR, Scene, short_session
from tests.support.link import in_own_namespace
from tests.support.queries import new_name
from tests.support.rig import Rig


@pytest.mark.timeout(400)
def test_a_short_soak(pytestconfig):
    command = in_own_namespace(sys.executable, "-m", "tests.soak", "--seconds", 10)
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "Passed."), run.stdout + run.stderr


def test_a_loss_explains_itself(tmp_path):
    with Rig(tmp_path, limits={"exempt": [], "queries_per_second": 1}) as rig:
        scene = Scene(rig, Losses(rig))
        scene.losses.note("a pause began")
        counts = short_session(scene, ENDINGS[0], "tcp", [POPULAR] * 5)
    assert len(scene.losses.explanations) == counts["lost"] >= 3
    for part in f"a tcp client with the ending staying asked for {POPULAR}", "got REFUSED", "EDE", "a pause began":
        assert part in scene.losses.explanations[0]
    assert "limits.queries_per_second" in scene.losses.explanations[0]


@pytest.mark.timeout(600)
def test_tasks_descriptors_and_memory_return_to_baseline_after_10000_sessions(tmp_path):
    chance = random.Random(0)
    weights = [1 if kind in QUIC else 2 if kind in TLS else 15 for _, kind in CHURN]  # handshakes take the time

    def churn(sessions):
        names = [[POPULAR, new_name() if chance.random() < 0.1 else POPULAR, POPULAR] for _ in sessions]
        with ThreadPoolExecutor(4) as pool:
            counts = pool.map(lambda session, names: short_session(scene, *session, names), sessions, names)
            assert not sum(each["lost"] for each in counts)
        rig.until(rig.at_rest)

    with Rig(tmp_path, cache={"size": 50_000}) as rig:
        worker, scene = rig.worker(), Scene(rig, Losses(rig))
        # Ended sessions lie about until the next collection, so the heap first grows to hold that many.
        churn(CHURN * 5 + chance.choices(CHURN, weights, k=2500))
        tasks, descriptors, memory = rig.stats()["tasks"], worker.num_fds(), worker.memory_info().rss
        rig.zero()

        while left := 10_000 - rig.counters().endings.total():  # UDP is no session, nor is a reset before `accept`
            churn(chance.choices(CHURN, weights, k=left))

        rig.until(lambda: rig.stats()["tasks"] <= tasks and worker.num_fds() <= descriptors)
        assert worker.memory_info().rss - memory < 3 * 2**20, "that is 300 bytes a session"
