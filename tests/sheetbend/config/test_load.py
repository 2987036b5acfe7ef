import subprocess
from pathlib import Path

import pytest

from sheetbend.base.errors import ConfigError
from sheetbend.commands.cli import main
from sheetbend.config.document import Document
from sheetbend.config.load import load, parse
from sheetbend.config.reference import reference
from sheetbend.config.state_dir import state_dir_of
from tests.support.programs import need
from tests.support.service import issue

ROOT = Path(__file__).parents[3]

MISTAKES = {
    "lisen = []": "lisen: unknown key; did you mean listen?",
    "[cache]\nmax_tll = 1": "cache.max_tll: unknown key; did you mean max_ttl?",
    "[cache]\nworkers = 2": "cache.workers: unknown key; it belongs at the top",
    "idle_timeout = 3": "idle_timeout: unknown key; it belongs in the table session",
    "[[forward]]\nupstreams = ['::1']\nzon = '.'": "forward[1].zon: unknown key; did you mean zone?",
    "[forward]\nzone = '.'": "begins with [[forward]]",
    "[[forward]]\nzone = '.'": "forward[1].upstreams: this key is required",
    "[[forward]]\nupstreams = ['::1']\n[[forward]]\nupstreams = ['::1']": "the zone . is given twice",
    "\n\nlisten = [\n": "line 3",
    "workers = 1\nworkers = 2\n": "line 2",
    "a = " + "[" * 5000: "nested too deeply",
    "listen = 'udp://127.0.0.1'": "listen: must be a list",
    "listen = ['ftp://127.0.0.1']": "unknown scheme",
    "listen = ['tcp://0.0.0.0:853', 'tls://127.0.0.1']": "need the same TCP port",
    "listen = ['https://127.0.0.1']\n[admin]\nlisten = '0.0.0.0:443'": "admin.listen: https://127.0.0.1:443/dns-query",
    "listen = ['https://127.0.0.1/q?x=1']": "no query",
    "listen = ['h3://127.0.0.1/ä']": "a path in ASCII",
    "listen = ['udp://[::ffff:127.0.0.1]']": "write 127.0.0.1",
    "[limits]\nhttp_header_bytes = 5000000000": "limits.http_header_bytes: must be less than",
    "allow = ['10.0.0.0/33']": "allow[1]: '10.0.0.0/33'",
    "workers = 0": "workers: must be a number from 1",
    "workers = true": "workers: must be a number from 1",
    "user = 'no such user'": "user: there is no user",
    "state_dir = 'c.toml'": "it is a file, not a directory",
    "state_dir = '~no-such-user/x'": "state_dir: ~no-such-user is not the home directory",
    "[session]\nidle_timeout = -1": "session.idle_timeout: must be greater than 0",
    "[cache]\nserve_stale = true": "cache.serve_stale: must be a number",
    "[[clients]]\nname = 'a'\nid = 'abcdefgh'\nqueries_per_second = true": "clients[1].queries_per_second: must be a",
    "[cache]\nshared = 'http://:secret@x'": "cache.shared: must be a URL of the form redis://",
    "[cache]\nshared = 'redis://x?colour=red'": "cache.shared: ",
    "[admin]\nlisten = 'tls://127.0.0.1'": "admin.listen: ",
    "[log]\ndnstap_file = 'no/tap'": "log.dnstap_file: ",
    "[local]\nblocklists = ['no.txt']": "local.blocklists[1]: ",
    "[tls]\ncert = 'a/cert.pem'": "tls: key is missing",
    "[tls]\ncert = 'no.pem'\nkey = 'a/key.pem'": "tls.cert: ",
    "[tls]\ncert = 'a/key.pem'\nkey = 'a/cert.pem'": "holds no whole certificate",
    "[tls]\ncert = 'a/cert.pem'\nkey = 'a/cert.pem'": "holds no private key",
    "[tls]\ncert = 'a/cert.pem'\nkey = 'b/key.pem'": "does not match",
}


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: text[:50])
def test_a_mistake_gives_one_message(tmp_path, capsys, text):
    for name in "ab":
        issue(tmp_path / "ca", tmp_path / name)
    (path := tmp_path / "c.toml").write_text(text)
    assert main(["check", "--config", str(path)]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith(f"sheetbend: {path}: ")
    assert MISTAKES[text] in message
    assert "secret" not in message


def test_a_file_as_people_save_it(tmp_path):
    (tmp_path / "clean").write_text('listen = ["tls://127.0.0.1"]\nstate_dir = "s"\n[log]\nlevel = "debug"\n')
    (tmp_path / "saved").write_bytes(
        b'\xef\xbb\xbflisten = ["TLS://127.0.0.1"]\r\nstate_dir = "s"\r\nlog.level = "DEBUG"'
    )
    assert load(tmp_path / "saved") == load(tmp_path / "clean")
    assert load(tmp_path / "saved").state_dir == state_dir_of(tmp_path / "saved") == tmp_path / "s"


def test_flags_override_the_file(tmp_path):
    (path := tmp_path / "c.toml").write_text(
        "listen = ['::1']\n[[forward]]\nupstreams = ['192.0.2.1']\ndnssec = false\nca_file = 'ca'\n"
        "[[forward]]\nzone = 'corp.example'\nupstreams = ['192.0.2.2']"
    )
    config = load(path, listen=["127.0.0.1:5353"], forward=["tls://192.0.2.3"], dnssec=False)
    assert list(map(str, config.listen)) == ["udp://127.0.0.1:5353", "tcp://127.0.0.1:5353"]
    zones = [(str(each.zone), each.upstreams[0].host, each.dnssec, each.ca_file) for each in config.forward]
    assert zones == [(".", "192.0.2.3", False, tmp_path / "ca"), ("corp.example.", "192.0.2.2", True, None)]
    assert not config.dnssec.enabled
    with pytest.raises(ConfigError, match=r"^--forward: .*unknown scheme"):
        load(None, forward=["ftp://192.0.2.3"])


def test_the_state_directory_is_found_in_a_broken_file(tmp_path):
    (path := tmp_path / "c.toml").write_text('listen = [\nstate_dir = "s"\n')
    assert state_dir_of(path) == tmp_path / "s"


@pytest.mark.parametrize("name", ["laptop", "home", "public"])
def test_an_example_is_good_and_check_writes_nothing(tmp_path, name):
    assert main(["check", "--config", str(ROOT / "conf" / f"{name}.toml")]) == 0
    assert not list(tmp_path.iterdir())


def test_the_units_pass_systemd_analyze():
    units = sorted(ROOT.glob("conf/sheetbend.*"))
    result = subprocess.run([need("systemd-analyze", "systemd"), "verify", *units], capture_output=True, text=True)
    assert (len(units), result.returncode) == (2, 0)
    assert "sheetbend" not in result.stderr


def test_the_reference_is_in_step_with_the_schema():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert page == reference(), "run: python -m sheetbend.config.reference"
    assert "| None |" not in page


@pytest.mark.parametrize(
    ("zone", "table", "top", "validated"),
    [
        (["lan", "Office.Internal", "home.arpa"], {}, {}, False),
        (["example", "lan.example", "."], {}, {}, True),
        ("lan", {"dnssec": True}, {}, True),
        ("lan", {}, {"dnssec": {"trust_anchors": "anchors"}}, True),
    ],
)
def test_a_zone_that_cannot_be_signed_is_not_validated(zone, table, top, validated):
    for key, servers in ("forward", "upstreams"), ("stub", "servers"):
        config = parse(Document(None, top | {key: [table | {"zone": zone, servers: ["192.168.1.1"]}]}))
        assert {each.dnssec for each in getattr(config, key)} == {validated}
