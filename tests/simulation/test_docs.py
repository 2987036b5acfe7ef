import re
import shlex

from tests.simulation import broken
from tests.simulation.diagram import PAGE, drawn
from tests.simulation.excuses import EXCUSED_CAP, Excuse
from tests.simulation.schedule import Schedule
from tests.simulation.world import World


def test_the_state_diagram_is_that_of_the_table():
    assert PAGE.read_text() == drawn(PAGE.read_text()), "run python -m tests.simulation.diagram"


def test_the_sample_failure_is_what_its_command_prints():
    (sample,) = re.findall(r"```text\n(client 0 stayed.*?)\n```", (PAGE.parent / "testing.md").read_text(), re.DOTALL)
    *_, schedule, _, variant = shlex.split(sample.splitlines()[-1])
    world = World(Schedule.model_validate_json(schedule))
    with broken.in_force(variant):
        world.run()
    assert sample.splitlines()[:-3] == [*world.faults, "", *world.timeline()]


def test_the_manual_gives_each_excuse_its_cap():
    caps = re.findall(r"^\| ([A-Z][^|]+) \| [\d.]+% \| ([\d.]+)% \|$", (PAGE.parent / "testing.md").read_text(), re.M)
    excuses = [(each.cause.lower(), each.cap) for each in Excuse]
    assert [(cause.lower(), float(cap)) for cause, cap in caps] == [*excuses, ("any of these", EXCUSED_CAP)]
