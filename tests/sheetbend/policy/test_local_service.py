"""The local stages in the running program."""

import signal
import ssl
import subprocess
import time
import urllib.request

import dns.dnssec
import dns.edns
import dns.message
import dns.query
import dns.rcode
import dns.zone
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sheetbend.control.control_socket import call
from tests.support.local import SOA, data, rrsets
from tests.support.programs import PATIENCE, need, nsd, wait_until
from tests.support.server import Server
from tests.support.upstream import address_of, standard_reply
from tests.support.website import Website


def blocked(reply):
    return [error.code for error in reply.extended_errors()] == [dns.edns.EDECode.BLOCKED]


def over_https(server, name, path):
    wire, headers = dns.message.make_query(name, "A", use_edns=0).to_wire(), {"Content-Type": "application/dns-message"}
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=server.ca_file))
    request = urllib.request.Request(server.url("https") + path, wire, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(
        request, timeout=PATIENCE
    ) as response:
        return dns.message.from_wire(response.read())


def test_groups_share_the_cache_and_no_answer(tmp_path, upstream):
    (tmp_path / "games").write_text("games.example")
    tables = '[[local.groups]]\nname = "kids"\nnetworks = ["127.0.0.2"]\nblocklists = ["games"]'
    query = dns.message.make_query("games.example", "A", use_edns=0)
    with Server(tmp_path, upstream.url, ("udp", "https"), tables=tables) as server:
        for _ in range(3):
            assert data(server.ask("games.example", use_edns=0)) == [address_of("games.example")]
            assert blocked(dns.query.udp(query, server.host, PATIENCE, server.ports["udp"], source="127.0.0.2"))
            assert not blocked(over_https(server, "games.example", "/dns-query"))
            assert blocked(over_https(server, "games.example", "/dns-query/kids"))
    assert upstream.asked["games.example."] == 1


def test_a_public_cname_takes_no_special_use_name_upstream(tmp_path, upstream):
    def reply(query):
        message = standard_reply(query)
        name = query.question[0].name
        message.answer = rrsets(f"{name} 60 CNAME secret.{name.labels[0].decode()}.")
        return message

    upstream.reply = reply
    with Server(tmp_path, upstream.url) as server:
        assert server.ask("onion.example").rcode() == dns.rcode.NXDOMAIN
        assert data(server.ask("localhost.example")) == ["secret.localhost.", "127.0.0.1"]
    assert set(upstream.asked) == {"onion.example.", "localhost.example."}


def test_a_reloaded_list_applies_to_cached_names(tmp_path, upstream):
    (tmp_path / "ads").write_text("")
    with Server(tmp_path, upstream.url, tables='[local]\nblocklists = ["ads"]') as server:
        for _ in range(3):
            assert not blocked(server.ask("ads.example", use_edns=0))
        (tmp_path / "ads").write_text("ads.example")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: blocked(server.ask("ads.example", use_edns=0)), "the new list")


def test_a_url_is_refreshed_in_the_background_and_outlives_its_server(tmp_path, upstream):
    with Website(tmp_path) as site:
        site.respond = site.page("one.example\n")
        tables = f'[local]\nblocklists = ["{site.url}/"]\nrefresh = 1\ndownload_ca_file = "{site.certificate}"'
        with Server(tmp_path, upstream.url, tables=tables) as server:
            wait_until(lambda: blocked(server.ask("one.example", use_edns=0)), "the first download")
            assert not blocked(server.ask("two.example", use_edns=0))
            site.respond = site.page("two.example\n")
            wait_until(lambda: blocked(server.ask("two.example", use_edns=0)), "the second download")
        site.respond = site.page("", 503)
        with server:
            assert blocked(server.ask("two.example", use_edns=0))


def test_a_download_that_meets_a_limit_shows_in_the_stats(tmp_path, upstream):
    with Website(tmp_path) as site:
        site.respond = site.page("one.example\n")
        tables = f'[local]\nblocklists = ["{site.url}/"]\ndownload_bytes = 5\ndownload_ca_file = "{site.certificate}"'
        with Server(tmp_path, upstream.url, tables=tables) as server:
            wait_until(lambda: call(server.config, "stats")["limits"].get("download_bytes"), "the counter")


def test_a_validating_client_accepts_an_allowed_name_below_a_blocked_domain(tmp_path):
    delv, zones, below = need("delv", "bind9-dnsutils"), {}, ""
    for origin in ("shop.example.", "example."):
        zone = dns.zone.from_text(f"{SOA}@ 60 NS ns\nwww 60 A 192.0.2.7\n{below}", origin, relativize=False)
        key = Ed25519PrivateKey.generate()
        dnskey = dns.dnssec.make_dnskey(key.public_key(), "ED25519", 257)
        dns.dnssec.sign_zone(zone, keys=[(key, dnskey)], inception=int(time.time()) - 60, lifetime=3600)
        zones[origin], ds = zone.to_text(relativize=False), dns.dnssec.make_ds(origin, dnskey, "SHA256")
        below = f"{origin} 60 NS ns.example.\n{origin} 60 DS {ds}\n"
    (tmp_path / "anchor").write_text(f'trust-anchors {{ example. static-ds {ds.key_tag} 15 2 "{ds.digest.hex()}"; }};')
    (tmp_path / "ads").write_text("||shop.example^\n@@||www.shop.example^")
    tables = '[local]\nblocklists = ["ads"]'
    with nsd(tmp_path, zones) as port, Server(tmp_path, f"udp://127.0.0.1:{port}", tables=tables) as server:
        words = [delv, "@127.0.0.1", f"-p{server.ports['udp']}", "-a", tmp_path / "anchor", "+root=example."]
        result = subprocess.run([*words, "www.shop.example"], capture_output=True, text=True, timeout=PATIENCE)
        assert blocked(server.ask("shop.example", use_edns=0))
    assert result.stdout.startswith("; fully validated"), result.stderr
