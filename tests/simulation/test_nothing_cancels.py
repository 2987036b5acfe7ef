"""Nothing in `resolver/` is ever cancelled, and it cancels nothing."""

import ast
import subprocess
import sys

import pytest

BANNED = [
    "import asyncio\nasyncio.wait_for",
    "import asyncio\nasyncio.timeout",
    "import asyncio\nasyncio.timeout_at",
    "import asyncio\nasyncio.Timeout",
    "import asyncio\nasyncio.TaskGroup",
    "import asyncio\nasyncio.Task.cancel",
    "import asyncio\nasyncio.Future.cancel",
    "from asyncio import wait_for",
    "import asyncio as aio\naio.timeout",
]


def ruff_objects(root, filename, source):
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", "--stdin-filename", filename]
    return "TID251" in subprocess.run(command, input=source, cwd=root, capture_output=True, text=True).stdout


@pytest.mark.parametrize("source", BANNED)
def test_the_linter_bans_it_in_the_resolver_alone(pytestconfig, source):
    assert ruff_objects(pytestconfig.rootpath, "resolver/lookup/new.py", source)
    assert not ruff_objects(pytestconfig.rootpath, "transports/new.py", source)


def cancellations(source):
    """The linter knows no types, so it cannot see a method. Its verdict could also be switched off by a comment."""
    lines = [node.lineno for node in ast.walk(ast.parse(source)) if getattr(node, "attr", None) == "cancel"]
    return lines + [number for number, line in enumerate(source.splitlines(), 1) if "TID251" in line]


def test_no_cancel_method_is_used_in_the_resolver(pytestconfig):
    assert cancellations("task.cancel()\nlater(self.task.cancel)\nx  # noqa: TID251") == [1, 2, 3]
    found = {path: cancellations(path.read_text()) for path in (pytestconfig.rootpath / "resolver").rglob("*.py")}
    assert found
    assert {path: lines for path, lines in found.items() if lines} == {}
