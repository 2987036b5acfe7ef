"""What a service with no optional feature imports and holds. Each import of the supervisor is resident twice."""

import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.programs import PATIENCE
from tests.support.server import Server

OF_FEATURES_THAT_ARE_OFF = [
    "requests",
    "urllib3",
    "prometheus_client",
    "psutil",
    "redis",
    "rich",
    "segno",
    "sqlite3",
    "starlette",
    "uvicorn",
    "sheetbend.control.tls.acme",
    "sheetbend.observe.prometheus",
    "sheetbend.bench",
    "sheetbend.node.cache.shared_cache",
    "sheetbend.console.listener",
    "sheetbend.doctor",
    "sheetbend.control.history.store",
    "sheetbend.control.downloads.https",
    "transports.client.doh",
    "transports.client.quic",
]
"""Add a new feature's package and libraries here. Its settings belong in sheetbend.config, which is always imported."""
OF_WORKERS_ONLY = ["aioquic", "uvloop"]
"""The supervisor does import `Node`, whose methods are its orders. The workers share those pages."""


def imported(log):
    return set(re.findall(r"^import '([\w.]+)' #", log, re.MULTILINE))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("footprint"), None, ("udp", "tcp", "tls", "https", "quic", "h3"))
    server.prefix = ["env", "PYTHONVERBOSE=1"]
    with server:
        assert server.ask("localhost").answer
        yield server


def test_nothing_is_imported_for_a_feature_that_is_off(server):
    modules = imported(server.log)
    assert modules >= set(OF_WORKERS_ONLY)
    assert not modules.intersection(OF_FEATURES_THAT_ARE_OFF)


def test_the_supervisor_imports_no_library_that_only_workers_use():
    program = "import sys, sheetbend.daemon.start; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=PATIENCE).split()
    assert "sheetbend.daemon.supervisor" in modules
    assert not set(modules).intersection(OF_WORKERS_ONLY)


@pytest.mark.parametrize("module", OF_FEATURES_THAT_ARE_OFF)
def test_each_of_those_modules_exists(module):
    """A misspelt or moved one could never be found imported."""
    assert find_spec(module)
