"""Own rules, pauses and `refresh`, against the running program."""

import json
import os
import shlex
import signal

import dns.message
import dns.query
import dns.rcode
import pytest

from sheetbend.commands.cli import main
from tests.support.programs import PATIENCE, wait_until
from tests.support.server import Server
from tests.support.service import stats
from tests.support.website import Website

TABLES = """
[local]
blocklists = ["ads"]
records = ["nas.lan A 10.0.0.1"]
groups = [{name = "kids", networks = ["127.0.0.2"], inherit = true, safe_search = true}]
"""
KID = "127.0.0.2"


@pytest.fixture
def server(tmp_path, upstream):
    (tmp_path / "ads").write_text("||ads.example^$important")
    return Server(tmp_path, upstream.url, top="workers = 2", tables=TABLES)


@pytest.fixture
def say(server, capsys):
    def run(*words, status=0):
        assert main([*words, "--config", str(server.config)]) == status
        return "".join(capsys.readouterr())

    return run


def ask(server, name, source="127.0.0.1"):
    query = dns.message.make_query(name, "A")
    return dns.query.udp(query, server.host, PATIENCE, server.ports["udp"], source=source)


def blocked(server, name, source="127.0.0.1"):
    """From many ports, so that both workers are asked. They must agree."""
    (rcode,) = {ask(server, name, source).rcode() for _ in range(12)}
    return rcode == dns.rcode.NXDOMAIN


def test_own_rules(server, say):
    written = server.config.read_bytes()
    with server:
        assert say("rules") == "you have no rules of your own\n"
        assert not blocked(server, "www.shop.example")
        assert say("block", "https://Shop.Example:8443/cart?x") == "blocked shop.example and the names below it\n"
        assert blocked(server, "www.shop.example") and blocked(server, "shop.example", KID)
        say("allow", "www.shop.example")
        say("allow", "*.x.ads.example", "--group", "kids")
        assert not blocked(server, "www.shop.example") and blocked(server, "m.shop.example")
        assert not blocked(server, "x.ads.example", KID) and blocked(server, "x.ads.example")
        assert "rule of your own" in (why := say("explain", "shop.example/cart")) and "rule: ||shop.example^" in why
        assert "no rule applies" in say("block", "nas.lan")
        assert say("undo") == "removed the rule to block nas.lan\n"

        say("reload")
        os.kill(stats(server)["worker_pids"][0], signal.SIGKILL)
        wait_until(lambda: (now := stats(server))["worker_replacements"] and now["workers"] == 2, "a new worker")
        assert blocked(server, "shop.example")

        assert "no group 'cats'; there are: kids" in say("block", "a.example", "--group", "cats", status=1)
        assert "not a domain name" in say("block", "<b>'%", status=1)
        assert "no rule for x.ads.example" in say("undo", "x.ads.example", status=1)
    assert "rule of your own" in say("explain", "shop.example")
    with server:
        assert blocked(server, "shop.example")
        assert [(rule["action"], rule["name"], rule["group"]) for rule in json.loads(say("rules", "--json"))] == [
            ("block", "shop.example", ""),
            ("allow", "www.shop.example", ""),
            ("allow", "x.ads.example", "kids"),
        ]
        say("allow", "shop.example")
        assert not blocked(server, "shop.example")
        assert say("rules").count("shop.example") == 2
    assert server.config.read_bytes() == written


def test_pauses(server, say, tmp_path):
    with server:
        say("block", "own.example")
        (tmp_path / "ads").rename(tmp_path / "away")  # a pause needs no file
        assert say("pause", "1h", "--group", "kids").startswith("blocking is paused for the group kids until 2")
        assert not blocked(server, "ads.example", KID) and blocked(server, "ads.example")
        say("pause", "3600")
        assert not blocked(server, "ads.example") and not blocked(server, "own.example")
        assert "strict.bing.com" in str(ask(server, "www.bing.com", KID))
        assert "note: blocking is paused" in say("explain", "ads.example")
        assert say("resume", "--group", "kids") == "blocking is on for the group kids\n"
        assert blocked(server, "ads.example", KID) and not blocked(server, "ads.example")
        say("pause", "1h", "--group", "kids")
        assert "more than 0" in say("pause", "0", status=1)
        (tmp_path / "away").rename(tmp_path / "ads")
    with server:
        assert not blocked(server, "ads.example")
        assert stats(server)["paused"].keys() == {"", "kids"}
        say("resume")
        assert blocked(server, "ads.example") and blocked(server, "ads.example", KID)
        say("pause", "0.3")
        wait_until(lambda: not stats(server)["paused"], "the end of the pause")
        say("resume")  # returns once the workers have caught up
        assert blocked(server, "ads.example")


def test_refresh(server, say, tmp_path):
    with Website(tmp_path) as site:
        site.respond = site.page("one.example\n")
        server.configure(
            tables=f'[local]\nblocklists = ["ads", "{site.url}/"]\ndownload_ca_file = "{site.certificate}"'
        )
        with server:
            wait_until(lambda: ask(server, "one.example").rcode(), "the first download")
            site.respond = site.page("two.example\n")
            assert f"blocklist {site.url}/: 1 loaded" in say("refresh")
            assert blocked(server, "two.example") and not blocked(server, "one.example")

            site.respond = site.page("", 503)
            (tmp_path / "ads").write_text("three.example")
            assert "503" in say("refresh", status=1)
            assert blocked(server, "two.example") and blocked(server, "three.example")


def test_only_what_was_named_is_removed(server, say):
    with server:
        say("block", "c.example", "--group", "kids")
        say("block", "d.example")
        assert say("undo", "--group", "kids") == "removed the rule to block c.example for the group kids\n"
        assert "you have no rule for the group kids" in say("undo", "--group", "kids", status=1)
        assert blocked(server, "d.example")

        say("settings", "add", "devices", "name=Phone", "id=true")
        assert "there is one with the key 'Phone'" in say("settings", "remove", "devices", "phone", status=1)
        assert "no such device" in say("settings", "remove", "devices", "phnoe", status=1)
        say("settings", "add", "names", "name=p.home.arpa", "value=10.0.0.5")
        assert "'p.home.arpa A 10.0.0.5'" in say("settings", "remove", "names", "p.home.arpa", status=1)


@pytest.mark.parametrize("rule", ["roblox.com", "roblox.com --for 1h", "--service roblox"])
def test_the_command_that_explain_gives_removes_the_rule(server, say, rule):
    with server:
        say("block", *rule.split(), "--group", "kids")
        assert blocked(server, "roblox.com", KID)
        advice = say("explain", "roblox.com", "--group", "kids").partition("to remove the rule: sheetbend ")[2]
        say(*shlex.split(advice.splitlines()[0]))
        assert not blocked(server, "roblox.com", KID)


def test_settings_times_and_services_reach_every_worker(server, say):
    with server:
        assert say("settings", "add", "groups", "name=teens", "safe_search=true") == "added the group teens\n"
        say("settings", "add", "devices", "name=pad", "addresses=127.0.0.3,127.0.0.4", "group=teens")
        assert "roblox.com" in say("services")
        say("block", "--service", "roblox", "--group", "teens", "--for", "1h")
        assert blocked(server, "roblox.com", "127.0.0.4") and not blocked(server, "roblox.com")
        assert "service: roblox" in say("explain", "rbxcdn.com", "--client", "127.0.0.4")
        assert "127.0.0.1  (seen)" in (shown := say("settings", "show", "devices")) and "pad  (store)" in shown
        say("settings", "edit", "devices", "pad", "group=")
        assert not blocked(server, "roblox.com", "127.0.0.4")
        assert say("settings", "revert") == "undone: changed the device pad\n"
        assert blocked(server, "roblox.com", "127.0.0.4") and "(undone)" in say("settings", "changes")
        assert "is not a MAC address" in say("settings", "edit", "devices", "pad", "mac=1", status=1)

        say("block", "a.example", "--between", "21:00-07:00")
        say("block", "a.example", "--between", "07:00-21:00")
        assert blocked(server, "a.example") and "not in force just now" in say("rules")
        assert "block Roblox for the group teens" in say("undo", "--service", "roblox", "--group", "teens")
        say("block", "b.example", "--for", "0.2")
        wait_until(lambda: not ask(server, "b.example").rcode(), "the end of the rule")
