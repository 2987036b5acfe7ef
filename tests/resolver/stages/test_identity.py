import pytest
from dns.rcode import NOERROR, REFUSED

from tests.support.local import PUBLIC, Home, data, texts

LISTEN = """listen = ["udp://127.0.0.1:53", "tls://127.0.0.1:8853", "tls://[::1]:8853", "https://0.0.0.0",
    "https://127.0.0.1:8443/secret", "http://127.0.0.1:80", "quic://127.0.0.1", "h3://127.0.0.1"]"""


@pytest.mark.parametrize("name", ["_dns.resolver.arpa", "_dns.dns.example.net"])
def test_discovery_lists_the_encrypted_listeners(tmp_path, name):
    home = Home(tmp_path, top=LISTEN, certificate_names=["*.example.net", "192.0.2.1", "::1", "DNS.example.net"])
    assert data(home.ask(name, "SVCB")) == [
        '1 dns.example.net. alpn="h2" port="443" dohpath="/dns-query{?dns}"',
        '2 dns.example.net. alpn="dot" port="8853" ipv4hint="127.0.0.1" ipv6hint="::1"',
        '3 dns.example.net. alpn="h3" port="443" ipv4hint="127.0.0.1" dohpath="/dns-query{?dns}"',
        '4 dns.example.net. alpn="doq" port="853" ipv4hint="127.0.0.1"',
    ]
    assert home.looked_up == []


def test_the_name_can_be_set_and_comes_with_its_address(tmp_path):
    home = Home(tmp_path, 'server_name = "a.example.net"', top='listen = ["tls://127.0.0.1"]')
    assert texts(home.ask("_dns.resolver.arpa", "SVCB").additional) == ["a.example.net. 300 A 127.0.0.1"]


@pytest.mark.parametrize(
    ("local", "certified", "addresses"),
    [
        ("", ["127.0.0.1", "192.168.1.2", "fd00::2"], ["300 A 192.168.1.2", "300 AAAA fd00::2"]),
        (
            'records = ["dns.example.net A 10.0.0.2", "dns.example.net AAAA fd00::2"]',
            [],
            ["60 A 10.0.0.2", "60 AAAA fd00::2"],
        ),
        ("", ["::1"], [f"300 A {PUBLIC}"]),
    ],
)
def test_a_listener_on_every_address_is_announced_with_addresses_too(tmp_path, local, certified, addresses):
    home = Home(tmp_path, local, top='listen = ["tls://0.0.0.0"]', certificate_names=["dns.example.net", *certified])
    result = home.ask("_dns.resolver.arpa", "SVCB")
    assert data(result) == ['1 dns.example.net. alpn="dot" port="853"']
    assert texts(result.additional) == [f"dns.example.net. {each}" for each in addresses]


def test_discovery_goes_on_without_addresses(tmp_path):
    home = Home(tmp_path, top='listen = ["tls://0.0.0.0"]')
    home.fail("dns.example.net", "A", 22)
    result = home.ask("_dns.resolver.arpa", "SVCB")
    assert (len(data(result)), result.additional, home.verdict.kind) == (1, [], "local")


@pytest.mark.parametrize(
    "setup",
    [{"local": "discovery = false"}, {"top": 'listen = ["127.0.0.1"]'}, {"certificate_names": ["*.example.net"]}],
)
def test_nothing_to_discover(tmp_path, setup):
    home = Home(tmp_path, **setup)
    result = home.ask("_dns.resolver.arpa", "SVCB")
    assert (result.rcode, result.answer, home.looked_up) == (NOERROR, [], [])


def test_version_and_identifier_only_by_option(tmp_path):
    assert Home(tmp_path).ask("version.bind", "TXT", "CH").rcode == REFUSED
    home = Home(tmp_path, 'version = "v1"\nnsid = "attic"')
    assert data(home.ask("version.bind", "TXT", "CH")) == ['"v1"']
    assert data(home.ask("id.server", "TXT", "CH")) == ['"attic"']
    assert home.ask("localhost", "A", "CH").rcode == REFUSED
    assert home.local.nsid == b"attic"
