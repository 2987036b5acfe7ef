"""Shows that the checks can fail."""

import re
import shlex
import subprocess
import sys
from itertools import islice, repeat
from random import Random

import pytest

from tests.simulation import broken
from tests.simulation.choices import PLAIN, schedules
from tests.simulation.search import search
from tests.simulation.world import BrokenPromise, World, simulate

pytestmark = pytest.mark.plain

BUDGET = 1500
SCHEDULES = schedules(PLAIN, recursion=False)


@pytest.mark.parametrize("name", broken.VARIANTS)
def test_the_search_catches(name):
    variant = broken.VARIANTS[name]
    with broken.in_force(name):
        for schedule in islice(filter(variant.among, map(SCHEDULES, repeat(Random(0)))), BUDGET):
            world = World(schedule)
            world.run()
            if re.search(variant.fault, "\n".join(world.faults), re.DOTALL):
                break
        else:
            pytest.fail(f"no schedule showed {variant.fault!r}")
    simulate(schedule)  # the variant is to blame: the real product passes


def test_a_failure_shrinks_to_a_short_timeline_and_its_command_replays_it(pytestconfig):
    name = "ending_on_end_of_input_with_answers_pending"
    with broken.in_force(name), pytest.raises(BrokenPromise) as caught:
        search(SCHEDULES, BUDGET, variant=name)
    report = str(caught.value).splitlines()
    (visit,) = caught.value.schedule.visits
    assert [ask.count for ask in visit.asks] == [1]
    assert len(report) <= 35

    _, *arguments = shlex.split(report[-1])
    replay = subprocess.run([sys.executable, *arguments], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (replay.returncode, replay.stdout.splitlines()) == (1, report)
