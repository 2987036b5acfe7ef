"""Each file of examples/ does what it says."""

import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import dns.rcode
import pytest

import sheetbend
from sheetbend.commands.cli import main
from tests.support.programs import PATIENCE, running, wait_until
from tests.support.upstream import address_of

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def serving(tmp_path, upstream, monkeypatch):
    """A server with the example's own [[middleware]] table."""

    def server(name):
        shutil.copy(EXAMPLES / name, tmp_path)
        table = re.search(r'\[\[middleware\]\].*?(?=""")', (EXAMPLES / name).read_text(), re.DOTALL)[0]
        forward = [{"upstreams": [upstream.url], "dnssec": False}]
        return sheetbend.Server({"listen": [], "forward": forward} | tomllib.loads(table))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return server


async def test_answers_follow_the_database(serving):
    script = re.search(r'records.db "(.*?)"\n', (EXAMPLES / "database.py").read_text(), re.DOTALL)[1]
    with closing(sqlite3.connect("records.db")) as database:
        database.executescript(script)
        async with serving("database.py") as server:
            assert str((await server.resolve("NAS.lan")).answer[0]) == "nas.lan. 60 IN A 192.168.1.5"
            database.executescript("UPDATE records SET data = '192.168.1.6'")
            assert (await server.resolve("nas.lan")).answer[0][0].address == "192.168.1.6"
            other_type = await server.resolve("nas.lan", "AAAA")
            assert (other_type.rcode(), other_type.answer) == (dns.rcode.NOERROR, [])
            assert (await server.resolve("o'ther.lan")).answer[0][0].address == address_of("o'ther.lan")


async def test_a_moved_zone_is_answered_from_its_twin(serving, upstream):
    async with serving("rewrite.py") as server:
        (rrset,) = (await server.resolve("www.old.example")).answer
    assert (str(rrset.name), rrset[0].address) == ("www.old.example.", address_of("www.new.example"))
    assert upstream.asked == {"www.new.example.": 1}


def test_the_fixture_serves_its_tests(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", shutil.copy(EXAMPLES / "test_with_resolver.py", tmp_path)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert "2 passed" in result.stdout, result.stdout


def test_ten_lines_serve_dot_doh_and_doq(tmp_path, capsys):
    assert (
        len([line for line in (EXAMPLES / "server.py").read_text().splitlines() if line and "import" not in line]) < 11
    )
    with running([sys.executable, EXAMPLES / "server.py"], log := tmp_path / "log") as process:
        ca_file, *urls = wait_until(lambda: log.read_text().endswith("\n") and log.read_text()).split()
        for url in urls:
            assert main(["query", "localhost", "--server", url, "--ca-file", ca_file]) == 0
            assert "A 127.0.0.1" in " ".join(capsys.readouterr().out.split())
        process.send_signal(signal.SIGINT)
        process.wait(PATIENCE)
    assert re.findall(r"^(\w+) 127.0.0.1 localhost. IN A$", log.read_text(), re.MULTILINE) == ["tls", "https", "quic"]
    assert not Path(ca_file).exists()
