"""What a new user meets first: the console of `init home`, and commands that find the server by themselves."""

import re
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from sheetbend.base.version import VERSION
from sheetbend.commands.cli import main
from sheetbend.config import state_dir
from sheetbend.config.load import load
from sheetbend.control.control_socket import call
from tests.support.embedded import ThreadedServer
from tests.support.laptop import laptop_in
from tests.support.programs import PATIENCE, free_port, need, wait_until
from tests.support.server import Server

ROOT = Path(__file__).parents[3]


def test_init_home_gives_a_console_over_tls_with_history_and_a_list_that_can_be_removed(tmp_path, capsys):
    file, port, url = tmp_path / "sheetbend.toml", free_port(), f"https://127.0.0.1:{free_port()}/ads"
    assert main(["init", "home", "--address", "127.0.0.2", "--config", str(file)]) == 0
    assert "sheetbend console" in capsys.readouterr().out
    config = load(file)
    assert (str(config.admin.listen), config.history.keep) == ("https://0.0.0.0:8080", 604800)
    assert (len(config.local.starting_lists), config.local.blocklists) == (1, ())
    text = re.sub(r"(?m)^listen = \[.*", 'listen = ["udp://127.0.0.1:0"]\nstate_dir = "state"', file.read_text())
    file.write_text(text.replace("0.0.0.0:8080", f"127.0.0.2:{port}").replace(*config.local.starting_lists, url))
    assert {each.host for each in (*load(file).listen, load(file).admin.listen)} == {"127.0.0.1", "127.0.0.2"}
    with ThreadedServer(file) as server:
        assert main(["console", "--config", str(file)]) == 0
        printed = capsys.readouterr()
        page, token = printed.out.strip().split("#token=")
        assert page == f"https://127.0.0.2:{port}/"
        assert "SHA-256" in printed.err
        trust = ssl.create_default_context(cafile=server.ca_file)
        with httpx.Client(base_url=page, verify=trust, timeout=PATIENCE, trust_env=False) as browser:
            assert "<title>" in browser.get("/").text
            assert browser.get("/api/lists").status_code == 401
            browser.headers["Authorization"] = f"Bearer {token}"
            assert [each["key"] for each in wait_until(lambda: browser.get("/api/lists").json())] == [url]
            assert browser.delete("/api/lists", params={"key": url}).json()["change"]
            backup = browser.get("/api/backup").content
            assert browser.post("/api/restore", content=backup).status_code == 200
            for path in ("/metrics", "/healthz", "/readyz"):
                assert browser.get(path).status_code == 200
                assert browser.get(f"http://127.0.0.2:{port}{path}").status_code == 200
    with ThreadedServer(file):
        call(file, "add_rule", "block", "ads.example")  # it takes its turn after whatever the start would add
        assert call(file, "show", "lists") == []


def test_the_lan_gets_the_console_only_over_tls_and_the_internet_gets_nothing(tmp_path):
    curl = need("curl", "curl")
    with laptop_in(tmp_path) as laptop:
        laptop.ip(*(f"address add {each}/32 dev lo" for each in ("192.168.1.2", "192.168.1.30", "203.0.113.9")))
        server = Server(tmp_path, "udp://127.0.0.1", tables='[admin]\nlisten = "https://0.0.0.0:8080"')
        server.prefix = laptop.prefix

        def get(url, client="192.168.1.30"):
            options = ["-sko/dev/null", "--noproxy", "*", "-w%{http_code} %{redirect_url}", "--interface", client]
            return laptop.run(curl, *options, "-H", f"Authorization: Bearer {token}", url).stdout.strip()

        with server:
            token = call(server.config, "console")[0].partition("#token=")[2]
            assert get("https://192.168.1.2:8080/api/rules") == "200"
            assert get("http://192.168.1.2:8080/api/rules") == "403"
            assert get("http://192.168.1.2:8080/") == "307 https://192.168.1.2:8080/"
            assert get("http://192.168.1.2:8080/metrics") == "200"
            assert get("http://127.0.0.1:8080/api/rules", "127.0.0.1") == "200"
            assert get("https://192.168.1.2:8080/healthz", "203.0.113.9") == "000"


def test_console_says_how_to_turn_it_on(tmp_path, capsys):
    (file := tmp_path / "sheetbend.toml").write_text('listen = ["udp://127.0.0.1:0"]\nstate_dir = "state"')
    with ThreadedServer(file):
        assert main(["console", "--config", str(file)]) == 1
    assert "the console is off; set listen" in capsys.readouterr().err


def test_commands_find_a_server_with_its_own_state_directory_and_ask_which_of_two(tmp_path, upstream, capsys):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    with Server(tmp_path / "one", upstream.url) as one:
        assert main(["block", "ads.example"]) == 0
        assert one.ask("ads.example").rcode().name == "NXDOMAIN"
        with Server(tmp_path / "two", upstream.url) as two:
            for command in ("stats", "console", "history", "doctor", "setup firefox"):
                assert main(command.split()) == 1
                assert f"choose one with --config {one.config}, or --config {two.config}" in capsys.readouterr().err
            assert main(["query", "example.com", "--server", upstream.url]) == 0  # it names its own server
        assert main(["undo"]) == 0
    assert main(["stats"]) == 1
    assert not state_dir.default_state_dir().exists()


def test_commands_find_the_service_when_it_has_its_own_state_directory(tmp_path, upstream, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "var-lib"))
    monkeypatch.delenv("SYSTEMD_EXEC_PID", raising=False)
    with Server(tmp_path, upstream.url) as server:
        for name in ("STATE_DIRECTORY", "XDG_STATE_HOME"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(tmp_path / "root"))
        monkeypatch.setattr(state_dir, "SERVICE_STATE", tmp_path / "var-lib")
        assert call(None, "config_file") == str(server.config)


def test_make_run_says_what_it_does_before_each_slow_step(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    plan = subprocess.run([need("make", "make"), "-n", "run"], cwd=tmp_path, capture_output=True, text=True).stdout
    steps = [line for line in plan.splitlines() if any(word in line for word in ("echo", "-m venv", "pip install"))]
    assert [line.startswith("echo") for line in steps] == [True, False, True, False]
    assert "--quiet" not in plan


@pytest.mark.parametrize("page", ["CHANGELOG.md", "docs/upgrading.md"])
def test_the_docs_know_this_version(page):
    assert VERSION in (ROOT / page).read_text()
