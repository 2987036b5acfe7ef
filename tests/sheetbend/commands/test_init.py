import subprocess
import sys

import pytest

from sheetbend.commands.cli import main
from sheetbend.config.load import load
from tests.support.programs import need


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("words", ["laptop", "Home --address 10.1.2.3", "public", "public --domain DNS.example.org."])
def test_what_it_writes_is_good_and_is_not_replaced_unasked(tmp_path, capsys, words):
    assert main(["init", *words.split()]) == 0
    assert "sheetbend serve --config sheetbend.toml" in capsys.readouterr().out
    assert main(["check", "--config", "sheetbend.toml"]) == 0
    assert "warning" not in capsys.readouterr().out
    config = load(file := tmp_path / "sheetbend.toml")
    assert config.state_dir == load(None).state_dir
    assert ("10.1.2.3" in config.tls.names) == ("--address" in words)
    assert (config.tls.acme and config.tls.acme.names) == (("dns.example.org",) if "--domain" in words else None)
    file.write_text("# mine")
    assert (main(["init", *words.split()]), file.read_text()) == (1, "# mine")
    assert (main(["init", *words.split(), "--force"]), load(file)) == (0, config)


@pytest.mark.parametrize(("kind", "socket"), [("laptop", "Datagram=127.0.0.1:53"), ("public", "Stream=[::]:853")])
def test_the_units_run_this_installation_on_that_file(tmp_path, capsys, kind, socket):
    assert main(["init", kind, "--systemd", "units", "--config", 'a "b"/100%.toml']) == 0
    assert f"The service cannot see {tmp_path}" in capsys.readouterr().out
    service, sockets = units = sorted(tmp_path.glob("units/*"))
    assert (
        f'{sys.executable} -m sheetbend serve --config "{tmp_path}/a \\x22b\\x22/100%%.toml"\n' in service.read_text()
    )
    assert f"Listen{socket}\n" in sockets.read_text()
    result = subprocess.run([need("systemd-analyze", "systemd"), "verify", *units], capture_output=True, text=True)
    assert (result.returncode, "sheetbend" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("laptop --domain a.example", "--domain is for `init public`"),
        ('public --domain a"b.example', "--domain: "),
        ("laptop --config /dev/null/a.toml", "cannot write /dev/null"),
    ],
)
def test_mistakes(tmp_path, capsys, words, message):
    assert main(["init", *words.split()])
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("resolver", "hosts"), [("127.0.0.53", ["127.0.0.1", "10.1.2.3"]), ("10.1.2.1", ["0.0.0.0"])])
def test_home_leaves_systemd_resolved_its_port(tmp_path, monkeypatch, resolver, hosts):
    monkeypatch.setattr("sheetbend.commands.init.name_servers", lambda _: [resolver])
    assert main(["init", "home", "--address", "10.1.2.3"]) == 0
    assert [each.host for each in load(tmp_path / "sheetbend.toml").listen if each.scheme == "udp"] == [*hosts, "::"]
