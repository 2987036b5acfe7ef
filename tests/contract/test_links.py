"""Runs the cases of `links.py`. They mostly wait, so they all run at once, each in its own network namespace."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.link import in_own_namespace
from tests.support.programs import PATIENCE, need

CASES = {
    "dark_at_shutdown": {},
    "dark_at_eviction_and_goaway": {},
    "dark_for_good": {},
    "nghttp_at_64_kbit": {"nghttp": "nghttp2-client"},
    "dig_and_kdig_through_reload_and_drain": {"dig": "bind9-dnsutils", "kdig": "knot-dnsutils"},
}
"""With the programs that each needs, and their packages."""


def test_the_promise_holds_on_bad_links(tmp_path, pytestconfig):
    for programs in CASES.values():
        for program, package in programs.items():
            need(program, package)
    with ExitStack() as stack:
        runs = {}
        for case in CASES:
            command = in_own_namespace(sys.executable, "-m", "tests.contract.links", case, tmp_path / case)
            run = subprocess.Popen(command, cwd=pytestconfig.rootpath, stderr=subprocess.PIPE, text=True)
            runs[case] = stack.enter_context(run)
        errors = {case: run.communicate(timeout=3 * PATIENCE)[1] for case, run in runs.items()}
    if failed := [f"{case}: {errors[case]}" for case, run in runs.items() if run.returncode]:
        pytest.fail("\n".join(failed), pytrace=False)
