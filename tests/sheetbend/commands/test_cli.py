import os
import subprocess

import pytest

from sheetbend.commands.cli import COMMANDS
from tests.support.programs import PATIENCE
from tests.support.server import SHEETBEND, sheetbend


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    result = sheetbend(command, "--help")
    assert result.returncode == 0
    assert result.stdout.startswith(f"usage: sheetbend {command}")


def test_output_to_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        command = [*SHEETBEND, "explain", "localhost"]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=PATIENCE, check=False)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_command_needs_no_standard_output():
    command = ["sh", "-c", '"$@" >&-', "sh", *SHEETBEND, "explain", "localhost"]
    result = subprocess.run(command, stderr=subprocess.PIPE, timeout=PATIENCE, check=False)
    assert (result.returncode, result.stderr) == (0, b"")
