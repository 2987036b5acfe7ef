import asyncio
import re
import subprocess
import sys
import time
from random import Random

import pytest

from sheetbend.demo import over_tls, runner, script

ALL = {number: 10 * number + script.duration(number) for number in range(1, 11)}
FIRST_SEVEN = {number: at for number, at in ALL.items() if number <= 7}


def test_the_command_prints_both_contrasts_and_leaves_nothing(tmp_path):
    environment = {"TMPDIR": str(tmp_path), "HOME": str(tmp_path), "LC_ALL": "C"}
    demo = subprocess.run([sys.executable, "-m", "sheetbend", "demo"], env=environment, capture_output=True, text=True)
    assert (demo.returncode, demo.stderr) == (0, "")
    assert re.findall("pending: .*", demo.stdout) == ["pending: [8, 9, 10]", "pending: []"] * 2
    assert demo.stdout.isascii() and max(map(len, demo.stdout.splitlines())) <= 100
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("scene", "finished", "answered"),
    [
        (lambda _: runner.without_boundary(), FIRST_SEVEN, FIRST_SEVEN),
        (lambda _: runner.with_boundary(), ALL, ALL),
        (over_tls.without_boundary, ALL, FIRST_SEVEN),
        (over_tls.with_boundary, ALL, ALL),
    ],
)
async def test_stalls_of_the_machine_change_nothing(tmp_path, scene, finished, answered):
    loop, random = asyncio.get_running_loop(), Random(0)

    def stall():
        time.sleep(random.choice([0, 0, 0, 0.015]))
        loop.call_later(0.001, stall)

    stall()
    record = await scene(tmp_path)
    assert (record.finished, record.answered) == (finished, answered)


async def test_the_pending_list_is_measured(monkeypatch):
    monkeypatch.setattr(script, "duration", lambda number: 75 if number == 4 else 5)
    assert (await runner.without_boundary()).pending == [4]
