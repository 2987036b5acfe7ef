"""What people type: it has an effect, or a message says what to write."""

import base64
import json
import re
from ipaddress import ip_network

import dns.rcode
import pytest

import sheetbend
from sheetbend.commands.cli import main
from sheetbend.config.document import Document
from sheetbend.config.fields import parse_url, parse_zones
from sheetbend.config.load import parse
from sheetbend.config.other_keys import OURS


@pytest.fixture
def check(tmp_path, capsys):
    def run(text):
        (tmp_path / "c.toml").write_text(text)
        status = main(["check", "--config", str(tmp_path / "c.toml")])
        return status, "".join(capsys.readouterr()).replace(str(tmp_path), "")

    return run


def upstream_of(typed):
    return f"[[forward]]\nupstreams = [{json.dumps(typed)}]"


def stamp(protocol, *fields):
    data = bytes([protocol, *bytes(8)]) + b"".join(bytes([len(field)]) + field for field in fields)
    return upstream_of(f"sdns://{base64.urlsafe_b64encode(data).decode().rstrip('=')}")


SERVERS = {
    "192.0.2.53@853#dns.example": "tls://192.0.2.53:853#dns.example",
    "2001:db8::53@8853#DNS.example.": "tls://[2001:db8::53]:8853#dns.example",
    "192.0.2.53@853": "tls://192.0.2.53:853",
    "tls://192.0.2.53@8853#dns.example": "tls://192.0.2.53:8853#dns.example",
    "forward-addr: 192.0.2.53@5353": "udp://192.0.2.53:5353",
    "server=127.0.0.1#5335": "udp://127.0.0.1:5335",
    "::1#5335": "udp://[::1]:5335",
    "DNS=192.0.2.53#dns.example": "tls://192.0.2.53:853#dns.example",
    "[2001:db8::53]:8853#dns.example": "tls://[2001:db8::53]:8853#dns.example",
    "tcp-tls:192.0.2.53:853#dns.example": "tls://192.0.2.53:853#dns.example",
    "tcp+udp:[::1]:5353": "udp://[::1]:5353",
    "https:dns.example/q": "https://dns.example:443/q",
    "DoQ://dns.example": "quic://dns.example:853",
    "https://dns.example/dns-query{?dns}": "https://dns.example:443/dns-query",
    "https://dns.example{?dns}": "https://dns.example:443/dns-query",
    "h3://192.0.2.53/q?a=b{&dns}#dns.example": "h3://192.0.2.53:443/q?a=b#dns.example",
    "https://dns.example/me@home,1": "https://dns.example:443/me@home,1",
    "192.0.2.53:853": "udp://192.0.2.53:853",
    "fe80::1%eth0": "udp://[fe80::1%eth0]:53",
}
ZONES = {
    **dict.fromkeys(["*.lan", "*.LAN.", ".lan", "~lan", "/lan/", "[/lan/]", "[/*.lan/]", "||lan^", " lan "], "lan."),
    **dict.fromkeys([".", "*", "*.", "~.", "/#/"], "."),
    "/lan/home/": "lan. home.",
    "192.168.7.0/24": "7.168.192.in-addr.arpa.",
    "192.168.7.1/23": "6.168.192.in-addr.arpa. 7.168.192.in-addr.arpa.",
    "10.0.0.0/8": "10.in-addr.arpa.",
    "192.168.7.1": "1.7.168.192.in-addr.arpa.",
    "fc00::/7": "c.f.ip6.arpa. d.f.ip6.arpa.",
    "0/25.7.168.192.in-addr.arpa": "0/25.7.168.192.in-addr.arpa.",
    "_tcp.bücher.example": "_tcp.xn--bcher-kva.example.",
    "a\\032b.example": "a\\032b.example.",
}
REFUSED = {
    upstream_of("server=/lan/192.168.1.1#5353"): 'zone = "lan" and upstreams = ["192.168.1.1:5353"]',
    upstream_of("[/lan/home/]tls://192.0.2.1 192.0.2.2"): '["lan", "home"] and upstreams = ["tls://192.0.2.1", "192',
    upstream_of("[/lan/]https://192.0.2.1/q"): 'zone = "lan" and upstreams = ["https://192.0.2.1/q"]',
    upstream_of("192.0.2.1 192.0.2.2"): '["192.0.2.1", "192.0.2.2"]',
    upstream_of("https://192.0.2.1/q https://192.0.2.2/q"): "give each a string of its own",
    upstream_of("https://192.0.2.1/q,tls://192.0.2.2"): "give each a string of its own",
    upstream_of("https://dns.example/q?token=hunter2"): "write https://ADDRESS/q?...#dns.example",
    upstream_of("192.0.2.1 https://dns.example/q?token=hunter2"): '["192.0.2.1", "https://dns.example/q?..."]',
    "listen = ['https://[::1]/secret', 'tls://[::1]:443']": "https://[::1]:443/... and tls://",
    upstream_of("192.0.2.1@eth0"): "cannot be chosen; write 192.0.2.1",
    upstream_of("192.0.2.1:853%eth0#dns.example"): "leave out %eth0",
    upstream_of("https://192.0.2.1/{profile}"): "placeholder",
    upstream_of("dns.example@853"): "write tls://ADDRESS#dns.example",
    stamp(2, b"192.0.2.1", b"", b"dns.example", b"/q"): "write 'https://192.0.2.1/q#dns.example'",
    stamp(3, b"", bytes(32), b"dns.example:8853"): "write 'tls://dns.example:8853'",
    stamp(1, b"192.0.2.1"): "DNSCrypt is not supported",
    upstream_of("sdns://?"): "DNS stamps are not read",
    "dnssec.negative_anchors = ['img*.cdn.example']": "a zone holds all names below it, so write cdn.example",
    "local.rebinding_exceptions = ['https://plex.example/web']": "write plex.example",
    "local.server_name = 'dns.example:853'": "write dns.example",
    "local.server_name = '192.168.1.2'": "it is an address",
    "local.rpz = ['axfr://192.0.2.1/*.rpz.example']": "write rpz.example",
    "local.server_name = '*.dns.example'": "write dns.example",
    "stub = [{zone = 'lan, home', servers = ['::1']}]": "in a list",
    "stub = [{zone = '192.168.7', servers = ['::1']}]": "as in 192.168.7.0/24",
    "stub = [{zone = '192.168.7.0/33', servers = ['::1']}]": "as in 192.168.7.0/24",
    "stub = [{zone = 'lan', upstreams = ['::1']}]": "did you mean servers?",
    "forward = [{name = 'lan', upstreams = ['::1']}]": "did you mean zone?",
    "forward = [{zone = [], upstreams = ['::1']}]": "forward[1].zone: ",
    "forward = '192.0.2.1'": "must be [[forward]] tables; their keys are zone, upstreams",
    "local.records = ['address=/nas.lan/10.0.0.5']": 'write "nas.lan A 10.0.0.5", and "*.nas.lan A 10.0.0.5"',
    "local.records = ['fd00::5 nas.lan']": 'write "nas.lan AAAA fd00::5"',
    "listen = [':53']": 'write "127.0.0.1:53" or "0.0.0.0:53"',
    "admin.listen = 8080": 'write "127.0.0.1:8080"',
    "admin.listen = '127.0.0.1:8080/metrics'": "an address and a port",
    "listen = ['tls://127.0.0.1#dns.example']": "gets from [tls]",
    "allow = ['any']": 'write "0.0.0.0/0" and "::/0"',
    "allow = ['10.0.0.0/8 allow']": 'write "192.168.1.0/24"',
    "cache.shared = 'redis://127.0.0.1/dns'": "the number of a database",
    "cache.max_ttl = '1h30m'": "write 5400",
    "cache.size = '64m'": "write 67108864",
    "cache.max-ttl = 5": "did you mean max_ttl?",
    "cache-min-ttl = 5": "write [cache] min_ttl",
    "qname-minimisation = true": "it belongs in the table recursion, as qname_minimisation",
    "upstream_dns = ['192.0.2.1']": "write [[forward]]",
    "cache.maxTime = '5m'": "write [cache] max_ttl",
    "dnssec = true": "must be a table; its keys are validate",
    "# dnsmasq\naddn-hosts=/etc/hosts.lan": "; for addn-hosts, write [local] hosts",
    "[Resolve]\nDNSOverTLS=yes": "; for DNSOverTLS, write [[forward]]",
    "server:\n  verbosity: 1": "Unbound's file",
}
INERT = {
    "forward = [{upstreams = ['::1'], bootstrap = ['::2']}]": "forward.bootstrap",
    "forward = [{upstreams = ['::1'], strategy = 'fastest'}]": "forward.strategy",
    "forward = [{upstreams = ['::1']}]\nrecursion.ipv6 = false": "recursion.ipv6",
    "dnssec = {validate = false, negative_anchors = ['lan']}": "dnssec.negative_anchors",
    "cache.shared_timeout = 1": "cache.shared_timeout",
    "local.dns64_prefix = '2001:db8::/96'": "local.dns64_prefix",
    "local.rebinding_exceptions = ['lan']": "local.rebinding_exceptions",
    "local.refresh = 60": "local.refresh",
    "admin.hosts = ['a.lan']": "admin.hosts",
    "listen = ['127.0.0.1:853']\ntls.names = ['a.lan']": "tls.names",
    "listen = ['tls://127.0.0.1']\nproxy.headers_from = ['::1']": "proxy.headers_from",
    "deny = ['::ffff:10.0.0.0/104']": f"{ip_network('::ffff:10.0.0.0/104')} in deny",
    "allow = ['::ffff:10.0.0.0/104']": f"{ip_network('::ffff:10.0.0.0/104')} in allow",
    "local.groups = [{name = 'vpn', networks = ['100.64.0.0/10']}]": "100.64.0.0/10 in the group vpn",
}


@pytest.mark.parametrize("typed", SERVERS)
def test_a_server_in_another_spelling(typed):
    assert str(parse_url(typed)) == SERVERS[typed]


@pytest.mark.parametrize("typed", ZONES)
def test_a_zone_in_another_spelling(typed):
    assert " ".join(map(str, parse_zones(typed))) == ZONES[typed]


def test_every_setting_takes_those_spellings():
    def configured(listen, zones, server):
        local, dnssec = {"rebinding_exceptions": zones}, {"negative_anchors": zones, "time_servers": zones}
        values = {"listen": [listen], "local": local, "dnssec": dnssec, "middleware": [{"call": "a:f", "zones": zones}]}
        values["forward"] = [{"zone": zone, "upstreams": [server], "bootstrap": [server]} for zone in zones]
        return parse(Document(None, values | {"stub": [{"zone": zones, "servers": [server]}]}))

    ours = configured("tls://[::1]", ["lan", "2.0.10.in-addr.arpa", "3.0.10.in-addr.arpa"], "[::1]:5353")
    assert configured("::1@853", ["*.lan", "10.0.2.0/23"], "::1#5353") == ours


async def test_such_zones_are_forwarded(upstream):
    table = {"zone": ["*.lan", "192.168.6.0/23"], "upstreams": [f"127.0.0.1@{upstream.port}"], "dnssec": False}
    names = ["nas.lan.", "5.6.168.192.in-addr.arpa.", "5.7.168.192.in-addr.arpa."]
    async with sheetbend.Server({"listen": [], "forward": [table]}) as server:
        for name in names:
            await server.resolve(name)
        assert (await server.resolve("5.8.168.192.in-addr.arpa")).rcode() == dns.rcode.NXDOMAIN
    assert list(upstream.asked) == names


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: text[-50:])
def test_a_refusal_gives_our_spelling(check, text):
    status, message = check(text)
    assert status == 2
    assert REFUSED[text] in message


@pytest.mark.parametrize("ours", OURS)
def test_the_keys_that_we_advise_are_ours(check, ours):
    _, message = check(re.sub("SECONDS|BYTES", "1", re.sub(r"(?<=\]) (with )?| and ", "\n", ours)))
    assert "unknown key" not in message
    assert "TOML" not in message


@pytest.mark.parametrize("text", INERT)
def test_a_setting_without_effect_is_named(check, text):
    status, message = check(text)
    assert (status, message.count("warning")) == (0, 1)
    assert f"warning: {INERT[text]} has no effect, since " in message


@pytest.mark.parametrize(
    "password",
    [
        "hunter2",
        "hunter/2",
        "12/hunter",
        "12?hunter",
        "hunter#2",
        "hunter?2",
        "h@hunter",
        "[hunter]",
        "hunter 2",
        "℀hunter",
    ],
)
def test_no_message_shows_a_password(check, capsys, monkeypatch, password):
    places = """
        forward=[{upstreams=[URL]}] forward=[{upstreams=['::1'],bootstrap=[URL]}] forward=[{zone=URL,upstreams=['::1']}]
        forward=[{upstreams=['::1'],ca_file=URL}] stub=[{zone='a',servers=[URL]}] listen=[URL] admin.listen=URL
        allow=[URL] tls.acme={names=['a.example'],agree_to_terms=true,directory=URL}
        cache.shared=URL local.blocklists=[URL] local.rpz=[URL] local.hosts=[URL] tls.names=[URL] include=[URL] url=URL
    """
    urls = [f"{scheme}://me:{password}@127.0.0.1:1/x" for scheme in ("https", "redis", "axfr")]
    for url in urls:
        for place in places.split():
            status, message = check(place.replace("URL", json.dumps(url)))
            assert (status, "hunter" in message) == (2, False), message
        assert main(["query", "a.test", "--server", url])
        assert main(["bench", "load", url])
        with pytest.raises(SystemExit):
            main(["serve", url.replace(" ", "")])
        with monkeypatch.context() as patch:
            patch.setenv("SHEETBEND_FORWARD__UPSTREAMS", url)
            assert "hunter" not in "".join(capsys.readouterr()) + check("")[1]
