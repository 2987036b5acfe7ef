"""Runs the tests in browser/, which share one server and one browser in a network namespace of their own.

To run some of them: `BROWSER_TESTS='-k pause' pytest tests/sheetbend/console/test_browser.py -k chromium`.
"""

import os
import shlex
from pathlib import Path

import pytest

from tests.support.household import run_inside
from tests.support.programs import need

FOLDER = Path(__file__).with_name("browser")
FIREFOX = FOLDER / "test_firefox.py"


def run(tmp_path, *words):
    options = ["-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "inside", "--tb=short"]
    assert run_inside("-m", "pytest", *options, *words, *shlex.split(os.getenv("BROWSER_TESTS", ""))).returncode == 0


@pytest.mark.timeout(600)
def test_in_chromium(tmp_path):
    need("chromium", "chromium")
    run(tmp_path, FOLDER, "--ignore", FIREFOX)


@pytest.mark.timeout(300)
def test_in_firefox(tmp_path):
    need("firefox-esr", "firefox-esr"), need("geckodriver", "none; it is on conda-forge, as geckodriver")
    run(tmp_path, FIREFOX)
