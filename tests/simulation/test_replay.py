"""A schedule gives the same run every time, in any process, whatever keys TLS and QUIC happen to choose."""

import os
import shlex
import subprocess
import sys
from random import Random

from tests.simulation.choices import schedules
from tests.simulation.schedule import ENDINGS, Ask, Limits, Reload, Schedule, Visit
from tests.simulation.world import simulate


def test_a_schedule_survives_its_text_form_and_runs_the_same_again():
    for schedule in map(schedules(tuple(ENDINGS)), map(Random, range(40))):
        copy = Schedule.model_validate_json(shlex.split(schedule.command())[-1])
        assert copy == schedule
        assert simulate(copy).timeline() == simulate(schedule).timeline()


def test_another_process_with_other_hashes_replays_every_transport_exactly(pytestconfig):
    asks = [Ask(name="one", count=3), Ask(name="absent", after=100)]
    rough = {"latency": 10, "chunks": (3, 40, -2), "gap": 1, "window": 1000, "loses": (1, 9)}
    schedule = Schedule(
        visits=[Visit(kind=kind, asks=asks, **rough if kind != "udp" else {}) for kind in ENDINGS],
        recursion=True,
        faults=[(2, "loss"), (5, "late")],
        reloads=[Reload(at=500, flush=True, limits=Limits(idle_timeout=1000))],
        shutdown=2000,
        seed=7,
    )
    _, *arguments = shlex.split(schedule.command())
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    replay = subprocess.run(
        [sys.executable, *arguments], cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True
    )
    assert replay.stdout.splitlines() == [*simulate(schedule).timeline(), "The promise held."]
