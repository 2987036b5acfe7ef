import configparser
import json
import plistlib
import ssl
import urllib.request
from datetime import UTC, datetime

import dns.message
import dns.query
import pytest
from cryptography import x509

from sheetbend.commands.cli import main
from sheetbend.config.stored import Device
from sheetbend.control.devices.recipes import PROBE
from sheetbend.control.settings.offline import edit_stopped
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
    assert 'user_pref("network.trr.allow-rfc1918", true);' in out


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
        "AllowFailover": True,
    }
    issued.chain[0].verify_directly_issued_by(x509.load_der_x509_certificate(authority["PayloadContent"]))


def network_of(names, top=""):
    return f'listen = ["https://0.0.0.0"]\n{top}\n[tls]\nnames = {names}'


HOME = network_of(["dns.home.arpa", "192.168.1.2"])
PROBED = {"URLStringProbe": f"https://192.168.1.2/dns-query?dns={PROBE}"}


@pytest.mark.parametrize(
    ("words", "top", "address", "sign"),
    [
        ("apple", HOME, "192.168.1.2", PROBED),
        ("apple --address 10.0.0.53", HOME, "10.0.0.53", {"DNSServerAddressMatch": ["10.0.0.53"]}),
        ("apple", network_of(["192.0.2.53"]), "192.0.2.53", {"DNSServerAddressMatch": ["192.0.2.53"]}),
    ],
)
def test_apples_profile_for_a_home_server_applies_only_there(printed, words, top, address, sign):
    settings = plistlib.loads(printed(words, top).out.encode())["PayloadContent"][0]
    assert (settings["DNSSettings"]["ServerAddresses"], settings["DNSSettings"]["AllowFailover"]) == ([address], True)
    assert settings["OnDemandRules"] == [
        {"Action": "Disconnect", "InterfaceTypeMatch": "Cellular"},
        {"Action": "Connect", **sign},
        {"Action": "Disconnect"},
    ]


def test_an_id_does_not_make_a_home_server_reachable_from_outside(printed):
    settings = plistlib.loads(printed("apple --name phone", HOME).out.encode())["PayloadContent"][0]
    assert settings["DNSSettings"]["ServerAddresses"] == ["192.168.1.2"]
    assert settings["OnDemandRules"][-1] == {"Action": "Disconnect"}


@pytest.mark.parametrize(("words", "top"), [("apple --name phone", ""), ("apple", 'allow = ["0.0.0.0/0"]')])
def test_apples_profile_for_a_public_server_applies_everywhere(printed, words, top):
    settings = plistlib.loads(printed(words, network_of(["dns.example.net"], top)).out.encode())["PayloadContent"][0]
    assert (settings["DNSSettings"].keys(), "OnDemandRules" in settings) == ({"DNSProtocol", "ServerURL"}, False)


def test_apples_probe_gets_status_200(tmp_path, upstream):
    with Server(tmp_path, upstream.url, ("https",)) as server:
        rules = plistlib.loads(server.command("setup", "apple").stdout.encode())["PayloadContent"][0]["OnDemandRules"]
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=server.ca_file))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
        with opener.open(rules[1]["URLStringProbe"], timeout=PATIENCE) as response:
            assert (response.status, data(dns.message.from_wire(response.read()))) == (200, ["127.0.0.1"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [("chrome", "needs a https:// listener"), ("unbound --group kids", "networks"), ("chrome --group x", "no group")],
)
def test_what_cannot_work_is_refused(printed, words, cause):
    assert cause in printed(words, top='listen = ["127.0.0.1"]', status=1).err


def test_unbound_verifies_a_certificate_that_has_only_addresses(printed):
    top = 'listen = ["tls://10.0.0.53"]\n[tls]\nnames = ["10.0.0.53"]'
    assert "forward-addr: 10.0.0.53@853#localhost\n" in printed("unbound", top).out


def test_unbound_works_with_its_settings(tmp_path, upstream):
    unbound, port = need("unbound", "unbound"), free_port()
    with Server(tmp_path, upstream.url, ("tls",), tables='[local]\nrecords = ["nas.home.arpa A 10.0.0.5"]') as server:
        own = f'server: interface: 127.0.0.1@{port} username: "" chroot: "" pidfile: "" module-config: "iterator"\n'
        (tmp_path / "unbound.conf").write_text(own + server.command("setup", "unbound").stdout)
        with running([unbound, "-d", "-c", tmp_path / "unbound.conf"], tmp_path / "unbound.log"):
            wait_until(lambda: answers(port, "localhost"), "Unbound to start")
            reply = dns.query.tcp(dns.message.make_query("site.example", "A"), "127.0.0.1", PATIENCE, port)
            own = dns.query.tcp(dns.message.make_query("nas.home.arpa", "A"), "127.0.0.1", PATIENCE, port)
    assert (data(reply), data(own)) == ([address_of("site.example")], ["10.0.0.5"])


def test_a_device_that_is_known_by_its_address_gets_an_id_unless_it_is_the_files(printed, tmp_path):
    top = f'{OFFICE}\n[[clients]]\nname = "tv"\naddresses = ["10.0.0.7"]'
    assert "add one there" in printed("firefox --name tv --address 10.0.0.53", top, status=1).err
    at_home = Device(name="pad", addresses=["10.0.0.8"])
    edit_stopped(configured(tmp_path), lambda old: old.but(devices=[at_home]), "added")
    out = printed("firefox --name pad --address 10.0.0.53").out
    (pad,) = configured(tmp_path).clients
    assert pad.addresses and f'/dns-query/{pad.id}"' in out


def test_the_stored_settings_are_those_of_the_server_that_runs(tmp_path, upstream, capsys):
    server = Server(tmp_path, upstream.url, ("https",))
    server.prefix = ["env", f"SHEETBEND_STATE_DIR={tmp_path / 'elsewhere'}"]
    with server:
        assert main(["settings", "add", "groups", "name=kids"]) == 0
        assert main(["setup", "firefox", "--group", "kids"]) == 0
    assert '/dns-query/kids"' in capsys.readouterr().out
