"""The local stages in the running program."""

import signal
import ssl
import urllib.request

import dns.edns
import dns.message
import dns.query
import dns.rcode

from sheetbend.control.control_socket import call
from tests.support.local import data, rrsets
from tests.support.programs import PATIENCE, wait_until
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
