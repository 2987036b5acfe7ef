import configparser
import json
import plistlib
from datetime import UTC, datetime

import dns.message
import dns.query
import pytest
from cryptography import x509

from sheetbend.commands.cli import main
from sheetbend.control.tls.selfmade import self_made
from tests.support.local import configured, data
from tests.support.programs import PATIENCE, answers, free_port, need, running, wait_until
from tests.support.server import Server
from tests.support.upstream import address_of

OFFICE = 'listen = ["tls://[::1]:8853", "tls://[fd00::53]", "https://0.0.0.0"]\n[tls]\nnames = ["dns.example.net"]'


@pytest.fixture
def printed(tmp_path, capsys):
    def run(words, top=OFFICE, status=0):
        configured(tmp_path, 'groups = [{name = "kids"}]', top=top)
        assert main(["setup", *words.split(), "--config", str(tmp_path / "sheetbend.toml")]) == status
        return capsys.readouterr()

    return run


def test_systemd_resolved(printed):
    parser = configparser.ConfigParser()
    parser.read_string(printed("systemd-resolved").out)
    assert dict(parser["Resolve"]) == {"dns": "[fd00::53]:853#dns.example.net", "dnsovertls": "yes", "domains": "~."}


def test_firefox(printed):
    out = printed("Firefox --address 10.0.0.53 --group kids").out
    assert 'user_pref("network.trr.uri", "https://dns.example.net/dns-query/kids");' in out
    assert 'user_pref("network.trr.bootstrapAddr", "10.0.0.53");' in out


def test_chrome_with_the_defaults(printed):
    out, err = printed("chrome", top="")
    assert json.loads(out)["DnsOverHttpsTemplates"] == "https://localhost:8443/dns-query{?dns}"
    assert "ca.pem" in err


def test_android_is_told_what_stands_in_its_way(printed):
    assert printed("android").out.endswith("\ndns.example.net\n")
    notes = printed("android", top="").err
    assert "port 853 only" in notes
    assert "public authority" in notes


def test_apple_gets_the_ca_in_its_profile(printed, tmp_path):
    (tmp_path / "state").mkdir()
    issued = self_made(tmp_path / "state", ["dns.example.net"], datetime.now(UTC))
    settings, authority = plistlib.loads(printed("apple --address 10.0.0.53").out.encode())["PayloadContent"]
    assert settings["DNSSettings"] == {
        "DNSProtocol": "HTTPS",
        "ServerURL": "https://dns.example.net/dns-query",
        "ServerAddresses": ["10.0.0.53"],
    }
    issued.chain[0].verify_directly_issued_by(x509.load_der_x509_certificate(authority["PayloadContent"]))


@pytest.mark.parametrize(
    ("words", "cause"),
    [("chrome", "needs a https:// listener"), ("unbound --group kids", "networks"), ("chrome --group x", "no group")],
)
def test_what_cannot_work_is_refused(printed, words, cause):
    assert cause in printed(words, top='listen = ["127.0.0.1"]', status=1).err


def test_unbound_works_with_its_settings(tmp_path, upstream):
    unbound, port = need("unbound", "unbound"), free_port()
    with Server(tmp_path, upstream.url, ("tls",)) as server:
        own = f'server: interface: 127.0.0.1@{port} username: "" chroot: "" pidfile: "" module-config: "iterator"\n'
        (tmp_path / "unbound.conf").write_text(own + server.command("setup", "unbound").stdout)
        with running([unbound, "-d", "-c", tmp_path / "unbound.conf"], tmp_path / "unbound.log"):
            wait_until(lambda: answers(port, "localhost"), "Unbound to start")
            reply = dns.query.tcp(dns.message.make_query("site.example", "A"), "127.0.0.1", PATIENCE, port)
    assert data(reply) == [address_of("site.example")]
