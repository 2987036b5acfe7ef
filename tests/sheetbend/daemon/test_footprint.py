"""What a service with no optional feature imports and holds. Each import of the supervisor is resident twice."""

import re
import subprocess
import sys

import pytest

from sheetbend.daemon.deferred import DEFERRED
from tests.support.programs import PATIENCE
from tests.support.server import Server

OF_FEATURES_THAT_ARE_OFF = [
    "httpx",
    "prometheus_client",
    "psutil",
    "redis",
    "rich",
    "segno",
    "sqlite3",
    "starlette",
    "uvicorn",
    "sheetbend.acme",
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
OF_WORKERS_ONLY = ["aioquic", "h2", "uvloop", "sheetbend.server", "transports.server.stream"]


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


def test_no_deferred_module_is_loaded_by_the_start(server):
    """But for one, from which the workers' hyperframe takes a class."""
    assert imported(server.log).intersection(DEFERRED) == {"importlib.metadata"}


def test_the_supervisor_imports_nothing_that_serves():
    program = "import sys, sheetbend.daemon.start; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=PATIENCE).split()
    assert "sheetbend.daemon.supervisor" in modules
    assert not set(modules).intersection(OF_WORKERS_ONLY)


def test_a_deferred_module_works_at_its_first_use():
    program = """
from sheetbend.daemon.deferred import defer_imports, load_deferred
defer_imports()
import dns.name, dns.zone, h11, hpack, pydantic
from importlib.metadata import version
assert dns.name.from_text("faß.de", idna_codec=dns.name.IDNA_2008).labels[0] == b"xn--fa-hia"
assert len(dns.zone.from_text("a 1 A 192.0.2.1", ".", check_origin=False).nodes) == 1
assert hpack.Decoder().decode(hpack.Encoder().encode([("name", "value")])) == [("name", "value")]
assert version("h11") == h11.__version__
from importlib.metadata import PackageNotFoundError
assert issubclass(PackageNotFoundError, ImportError)
load_deferred()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)
