"""`import`, judged by the answers that each client then gets."""

import json
import os
import re
import tomllib
from contextlib import contextmanager

import dns.rcode
import pytest

from sheetbend.commands.cli import main
from sheetbend.config.load import load
from sheetbend.control.control_socket import call
from sheetbend.importing import placing
from sheetbend.importing.adguard import DAYS
from tests.support.embedded import ThreadedServer
from tests.support.other_blockers import write_adguard, write_pihole
from tests.support.programs import free_port
from tests.support.upstream import Upstream


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "sheetbend.toml"


@pytest.fixture
def router():
    with Upstream() as scripted:
        yield scripted


def imported(program, source, out, capsys, *flags):
    assert main(["import", program, str(source), "--config", str(out), *flags]) == 0
    report = capsys.readouterr().out
    assert main(["check", "--config", str(out)]) == 0
    assert not re.search("warning: (?!the group .* no client can join)", capsys.readouterr().out)
    return report


@contextmanager
def serving(out):
    """Yields a function that gives a client's answer, or its rcode. The server listens on loopback alone."""
    text = re.sub(r'(?m)^listen = "[^"]*"', f'listen = "127.0.0.1:{free_port()}"', out.read_text())
    out.write_text(re.sub(r"(?m)^listen = \[.*", 'listen = ["udp://127.0.0.1:0"]', text))
    with ThreadedServer(out) as server:

        def answer(name, client="192.168.1.99", rdtype="A"):
            reply = server.run(server.server.resolve(name, rdtype, client=client))
            return " ".join(str(each) for rrset in reply.answer for each in rrset) or dns.rcode.to_text(reply.rcode())

        yield answer


def address_of(upstream, mark=":"):
    return upstream.url.partition("://")[2].replace(":", mark)


def asked(upstream):
    return " ".join(upstream.asked)


DEFAULT, BOTH, KIDS, GUEST, AT_GUESTS, TV, OFF = CLIENTS = (
    *("192.168.1.99", "192.168.1.30", "192.168.1.31", "192.168.9.9", "192.168.9.4", "192.168.1.60", "192.168.1.32"),
)
IN_DEFAULT, IN_KIDS = {DEFAULT, BOTH, AT_GUESTS}, {BOTH, KIDS, TV}
BLOCKED_BY_PIHOLE = {
    **dict.fromkeys(("ads.example", "a.tree.example", "exact.example", "ads7.example", "both.example"), IN_DEFAULT),
    **dict.fromkeys(("game.example", "social.example", "www.social.example", "a.school.social.example"), IN_KIDS),
    "x1.example": IN_DEFAULT,
    "school.social.example": {KIDS, TV},
    **dict.fromkeys(("a.ads.example", "a.exact.example", "shop.example", "good.example", "ads1.example"), frozenset()),
    **dict.fromkeys(("off.example", "nobody.example", "disabled.example", "v6.example"), frozenset()),
}


def test_each_client_of_a_pihole_gets_the_answers_that_it_got(tmp_path, out, upstream, router, capsys):
    servers = address_of(upstream, "#"), address_of(router, "#"), f"127.0.0.1:{free_port()}"
    report = imported("pihole", write_pihole(tmp_path / "pihole", *servers), out, capsys)
    left = report.partition("Not taken over:")[2]
    lost = ("DHCP", ";invert", ":wlan0", "unbound-container", "disabled.example", r"^(a)\1", "nonsense", "dhcp-option")
    assert [each for each in (*lost, "10.0.0.0/8", "files.lan") if each not in left] == []
    assert left.count("\n  - ") == len(lost) + 3
    assert [each.port for each in load(out).listen if each.scheme == "udp"] == [53, 53]
    with serving(out) as answer:
        blocked = {name: {each for each in CLIENTS if answer(name, each) == "0.0.0.0"} for name in BLOCKED_BY_PIHOLE}
        assert blocked == BLOCKED_BY_PIHOLE
        assert answer("v6.example", rdtype="AAAA") == "::"
        assert answer("photos.lan") == answer("music.lan") == "nas.lan. 192.168.1.5"
        assert answer("nas.lan", rdtype="AAAA") == "fd00::5"
        assert answer("5.1.168.192.in-addr.arpa", rdtype="PTR") == "nas.lan."
        names = ("files.lan", "tv", "printer.lan", "a.b.dev.lan")
        assert [answer(name) for name in names] == [f"192.168.1.{last}" for last in (5, 60, 9, 7)]
        answer("pc.fritz.box"), answer("8.3.168.192.in-addr.arpa", rdtype="PTR")
        for name in ("pc.fritz.box", "8.3.168.192"):
            assert (name in asked(router), name in asked(upstream)) == (True, False)

        shown = {kind: call(out, "show", kind) for kind in ("rules", "devices", "groups", "lists", "names", "forwards")}
        assert {row["source"] for rows in shown.values() for row in rows} <= {"store", "seen"}
        phone = next(row for row in shown["devices"] if row["name"] == "Phone")
        assert (phone["mac"], phone["group"]) == (["02:00:00:00:00:ab"], "default-and-kids")
        rule = next(row for row in shown["rules"] if "exact" in row["key"] and row["group"] == "default")
        assert rule["summary"] == "block exact.example (without its subdomains) for the group default"
        assert "imported rules of default" in " ".join(call(out, "explain", "ads7.example"))
        assert call(out, "add_rule", "allow", "ads7.example")["effective"]
        call(out, "remove", "rules", rule["key"])
        call(out, "remove", "lists", shown["lists"][0]["key"])
        assert "0.0.0.0" not in [answer(name) for name in ("exact.example", "ads.example", "ads7.example")]
        assert main(["import", "pihole", str(tmp_path / "pihole"), "--config", str(out), "--force"]) == 1
        assert "a server is using" in capsys.readouterr().err


def test_list_files_replies_and_rules_without_room_keep_their_groups(tmp_path, out, upstream, capsys, monkeypatch):
    monkeypatch.setattr(placing, "ROOM_FOR_RULES", 3)
    more = """
        INSERT INTO adlist VALUES (6, 'file:///gone/mine.txt', 1, '', 0); INSERT INTO adlist_by_group VALUES (6, 2);
        INSERT INTO gravity VALUES ('filed.example', 6);
        INSERT INTO domainlist VALUES (20, 3, '^(no|shop)\\.;reply=REFUSED', 1);
        INSERT INTO domainlist_by_group VALUES (20, 0);
    """
    folder = write_pihole(
        tmp_path / "etc" / "pihole", address_of(upstream), lists=f"127.0.0.1:{free_port()}", more=more
    )
    imported("Pi-hole", folder.parents[1], out, capsys)
    expected = BLOCKED_BY_PIHOLE | {"filed.example": {GUEST}}
    with serving(out) as answer:
        assert {name: {each for each in CLIENTS if answer(name, each) == "0.0.0.0"} for name in expected} == expected
        assert (answer("no.example"), answer("shop.example")) == ("REFUSED", answer("shop.example", GUEST))


def test_each_client_of_adguard_home_gets_the_answers_that_it_got(tmp_path, out, upstream, router, capsys):
    file = write_adguard(tmp_path / "agh", address_of(upstream), address_of(router), f"127.0.0.1:{free_port()}")
    left = imported("adguard", file, out, capsys).partition("Not taken over:")[2]
    lost = ("DHCP", "$ctag", "500px", "parental", "sdns://", "upstreams of the client Work", "ClientID work", "old.lan")
    assert [each for each in (*lost, "public.apps.lan") if each not in left] == []
    assert "madeup" not in left + out.read_text()
    config = load(out)
    assert (config.history.keep, config.history.skip) == (604800, ("Work",))
    assert (config.clients[0].id, config.clients[0].mac) == ("anns-k7x2m9qd", ("12:34:56:12:34:56",))
    other, ann, work, plain = clients = "192.168.1.99", "192.168.1.30", "192.168.9.9", "192.168.9.4"
    filtered = frozenset((other, ann, plain))
    expected = {
        **dict.fromkeys(("a.tree.example", "a.mine.example", "ads7.example", "forced.example"), filtered),
        **dict.fromkeys(("shop.tree.example", "good.example", "tree2.example", "tagged.example"), frozenset()),
        "game.example": {ann},
        "tiktok.com": {ann},
        "twitter.com": {other, plain},
    }
    with serving(out) as answer:
        assert {name: {each for each in clients if answer(name, each) == "NXDOMAIN"} for name in expected} == expected
        assert [each for each in clients if "strict.bing.com" in answer("www.bing.com", each)] == [ann]
        assert (answer("a.b.apps.lan"), answer("hosted.example")) == ("nas.lan. 192.168.1.5", "192.168.1.77")
        assert answer("refused.example", work) == answer("free.example", "192.168.1.66") == "REFUSED"
        answer("wiki.corp.example"), answer("www.corp.example"), answer("8.1.168.192.in-addr.arpa", rdtype="PTR")
        assert [name in asked(router) for name in ("wiki.corp", "www.corp", "8.1.168.192")] == [True, False, True]


def test_no_list_blocks_if_adguard_homes_filtering_was_off(tmp_path, out, capsys):
    (tmp_path / "ads.txt").write_text("ads.example\n")
    filters = [{"url": url, "enabled": True} for url in ("http://127.0.0.1/ads.txt", str(tmp_path / "ads.txt"))]
    settings = {"dns": {"bind_hosts": ["127.0.0.1"], "port": 5353, "filtering_enabled": False}, "filters": filters}
    (file := tmp_path / "AdGuardHome.yaml").write_text(json.dumps(settings))
    imported("adguard", file, out, capsys)
    assert load(out).local.blocklists == ()


def test_an_older_adguard_home_with_a_schedule_and_upstreams_by_name(tmp_path, out, capsys):
    days = "".join(f"      {day}: {{start: 7h, end: 21h30m}}\n" for day in DAYS)
    (file := tmp_path / "AdGuardHome.yaml").write_text(
        "\ufeffdns:\n  bind_hosts: [127.0.0.1]\n  port: 5353\n  safesearch_enabled: true\n  aaaa_disabled: true\n"
        "  upstream_dns: ['https://dns.example/dns-query']\n  bootstrap_dns: ['192.0.2.1', '2001:db8::1']\n"
        f"  blocked_services:\n    ids: [epic_games]\n    schedule:\n{days}clients: []\nfilters: null\n",
        newline="\r\n",
    )
    imported("adguard", file, out, capsys)
    config = load(out)
    assert {each.host for each in (*config.listen, config.admin.listen)} == {"127.0.0.1"}
    assert [len(each.bootstrap) for each in config.forward] == [2]
    assert [(each.name, each.safe_search) for each in config.local.groups] == [("default", True)]
    text = (config.state_dir / "settings.json").read_text()
    assert '"service": "epic-games"' in text and '"between": "21:30-07:00"' in text and "dnstype=AAAA" in text


def test_an_import_replaces_nothing_unasked_and_keeps_text_as_text(tmp_path, out, capsys):
    more = (
        """UPDATE client SET comment = '"\n[[middleware]]' || char(27); UPDATE "group" SET name = '../' || id || '"';"""
    )
    folder = write_pihole(tmp_path / "pihole", more=more)
    assert "\x1b" not in imported("pihole", folder, out, capsys)
    assert "middleware" not in tomllib.loads(out.read_text())
    assert len(load(out).clients) == 6
    out.write_text("# mine")
    assert (main(["import", "pihole", str(folder), "--config", str(out)]), out.read_text()) == (1, "# mine")
    imported("pihole", folder, out, capsys, "--force")


@pytest.mark.parametrize(
    ("program", "files", "cause"),
    [
        ("pihole", {}, "has no pihole.toml"),
        ("pihole", {"setupVars.conf": ""}, "this is Pi-hole 5"),
        ("pihole", {"pihole.toml": "[dns]"}, "gravity.db cannot be read"),
        ("pihole", {"pihole.toml": "[dns]", "gravity.db": "junk" * 100}, "gravity.db cannot be read"),
        ("pihole", {"pihole.toml": "[dns]\nhosts = 3"}, "dns.hosts"),
        ("adguard", {}, "No such file"),
        ("adguard", {"AdGuardHome.yaml": "dns:\n  a: [\n"}, "line 3: not valid YAML"),
        ("adguard", {"AdGuardHome.yaml": "services: {}"}, "has no dns section"),
        ("adguard", {"AdGuardHome.yaml": "dns: {port: many}"}, "dns.port"),
    ],
)
def test_a_wrong_source_is_named_and_nothing_is_written(tmp_path, out, capsys, program, files, cause):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert main(["import", program, str(tmp_path), "--config", str(out)]) == 2
    assert cause in capsys.readouterr().err
    assert not out.parent.exists()


def test_pihole_ranks_allow_rules_over_exact_denials_and_those_over_allowlists(tmp_path, out, upstream, capsys):
    more = """
        INSERT INTO antigravity VALUES ('@@||wide.example^', 4), ('shop.example', 4), ('ads1.example', 4);
        INSERT INTO domainlist VALUES (20, 1, 'ads.wide.example', 1), (21, 1, 'shop.example', 1);
        INSERT INTO domainlist_by_group VALUES (20, 0), (21, 0);
    """
    folder = write_pihole(tmp_path / "pihole", address_of(upstream), lists=f"127.0.0.1:{free_port()}", more=more)
    imported("pihole", folder, out, capsys)
    with serving(out) as answer:
        names = "ads.wide.example", "www.wide.example", "shop.example", "ads1.example", "both.example"
        assert [name for name in names if answer(name) == "0.0.0.0"] == ["ads.wide.example", "both.example"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_imports_belongs_to_the_owner_of_the_state_directory(tmp_path, out, upstream, capsys):
    (state := out.with_name("sheetbend-state")).mkdir(parents=True)
    os.chown(state, 65534, 65534)
    imported("pihole", write_pihole(tmp_path / "pihole", address_of(upstream)), out, capsys)
    assert any(state.glob("lists/*")) and {path.stat().st_uid for path in state.rglob("*")} == {65534}
