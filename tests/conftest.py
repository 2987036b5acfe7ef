import gc
import os
import signal
from collections import Counter
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from sheetbend.bench.server import own_environment
from sheetbend.compiled import COMPILED, FORM
from tests.support.upstream import Upstream

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"sheetbend: {FORM}"


def pytest_collection_modifyitems(config, items):
    if FORM == COMPILED:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("plain")])
        items[:] = [item for item in items if not item.get_closest_marker("plain")]


@pytest.fixture
def upstream():
    with Upstream() as scripted:
        yield scripted


@pytest.fixture(autouse=True, scope="session")
def own_environment_for_shared_fixtures(tmp_path_factory):
    """No test or fixture finds or disturbs the server of whoever runs it."""
    with mock.patch.dict(os.environ, own_environment(tmp_path_factory.mktemp("state-home")), clear=True):
        yield


@pytest.fixture(autouse=True, scope="session")
def compiled_code_leaks_nothing():
    """Compiled code can make cycles that the collector finds but cannot break. They are garbage again each time."""
    yield
    for _ in range(3):  # finalisers may free more
        gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    assert not Counter(name for each in gc.garbage if (name := type(each).__name__).startswith("__pyx_scope"))


@pytest.fixture(autouse=True)
def private_state_home(tmp_path, monkeypatch):
    """No test finds the server of another."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where all programs are meant to be installed, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("SHEETBEND_NO_SKIPS"):
        report.outcome = "failed"
    return report
