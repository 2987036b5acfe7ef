"""The history of a running server."""

import asyncio
import json
import resource
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing

import dns.flags
import dns.message
import dns.query
import dns.rrset
import pytest

import sheetbend
from sheetbend.control.history.search import HistoryFilter, search
from tests.contract.endings import ENDINGS, IN_FLIGHT
from tests.support.clients.sockets import connect
from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.sample import leaf
from tests.support.programs import PATIENCE, wait_until
from tests.support.queries import ask_new, big_query, new_name, query
from tests.support.server import SHEETBEND, Server
from tests.support.service import command, stats
from tests.support.upstream import Upstream, standard_reply
from transports.server import datagram
from transports.server.udp_socket import OneByOne, UdpSocket

HOSTILE = "<b>'%\\027[31m.example.com."
TABLES = "[history]\nkeep = 3600\n[local]\nblocklists = ['ads']\nallowlists = ['fine']"
TABLES += "\n[[local.groups]]\nname = 'kids'\n[[clients]]\nname = 'phone'\nid = 'k7x2m9qd4w'\ngroup = 'kids'"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    (folder / "ads").write_text("||ads.example.com^\n0.0.0.0 odd.example.com # \x1b[2J\n")
    (folder / "fine").write_text("good.ads.example.com\n")
    schemes = "udp", "tcp", "tls", "https", "quic"
    with Upstream() as upstream, Server(folder, upstream.url, schemes, top="workers = 2", tables=TABLES) as server:
        yield server, upstream


def rows_of(server, **wanted):
    command(server, "write_history")
    return search(server.folder / "state", HistoryFilter(**wanted), 1000)


def test_each_verdict_is_kept_with_its_reason(shared):
    server, upstream = shared
    with connect(server, "tcp") as connection:  # so that one worker gets all
        for name in ("WWW.Example.com", "www.example.com", "x.ads.example.com", "good.ads.example.com", "localhost"):
            connection.ask(dns.message.make_query(name, "A").to_wire())
            connection.wait_for(len(connection.answers) + 1)
    server.ask("example.com", use_edns=1)
    rows = json.loads(server.command("history", "--json", "--limit", "6").stdout)
    assert [(row["name"], row["rcode"], row["verdict"], row["rule"], row["dnssec"]) for row in rows] == [
        ("example.com.", "BADVERS", "refused", None, None),
        ("localhost.", "NOERROR", "local", None, None),
        ("good.ads.example.com.", "NOERROR", "resolved", "good.ads.example.com", "unchecked"),
        ("x.ads.example.com.", "NXDOMAIN", "blocked", "||ads.example.com^", None),
        ("www.example.com.", "NOERROR", "cached", None, "unchecked"),
        ("www.example.com.", "NOERROR", "resolved", None, "unchecked"),
    ]
    expected = {"client": "127.0.0.1", "transport": "tcp", "type": "A", "upstream": upstream.url, "delivered": True}
    assert rows[-1].items() >= expected.items()
    assert rows[-1]["seconds"] > 0 == rows[-2]["seconds"]
    assert rows[3]["source"].endswith("ads: line 1")
    assert (server.folder / "state" / "history.sqlite").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("tcp", "FIN"), ("dot", "RST"), ("h2", "RST_STREAM"), ("doq", "STOP_SENDING"), ("doq", "CONNECTION_CLOSE")],
)
def test_it_says_which_answers_were_delivered(shared, kind, ending):
    server, upstream = shared
    ending = next(each for each in ENDINGS if each.name == ending)
    upstream.hold()
    with connect(server, kind) as connection:
        asked = ask_new(connection, IN_FLIGHT)
        connection.until(lambda: all(upstream.asked[name] for name in asked.values()))
        ending.act(connection)
        if kind == "doq":
            connection.flush()
        if ending.counted_as:
            wait_until(lambda: not ending.lost or not stats(server)["queries_pending"])
        else:
            connection.ask(dns.message.make_query("localhost", "A").to_wire())
            connection.wait_for(1)
        upstream.release()
        if not ending.counted_as:
            connection.until(lambda: len(connection.answers) == IN_FLIGHT)
        wait = wait_until if ending.counted_as else connection.until  # a QUIC client must go on to acknowledge
        wait(lambda: {row["name"] for row in rows_of(server)} >= set(asked.values()))
    kept = {row["name"]: (row["delivered"], row["ending"]) for row in rows_of(server)}
    assert [kept[name] for name in asked.values()] == [
        (False, ending.reason) if ticket in ending.lost else (True, ending.counted_as) for ticket in asked
    ]


def test_a_roaming_client_has_its_name_and_never_its_id(shared):
    server, _ = shared
    with connect(server, "h2") as connection:
        connection.client.path = b"/dns-query/k7x2m9qd4w"
        connection.ask(dns.message.make_query("k7x2m9qd4w.example.com", "A").to_wire())
        connection.wait_for(1)
    (row,) = rows_of(server, client="Phone")
    assert (row["client_name"], row["group"], row["name"]) == ("phone", "kids", "xxxxxxxxxx.example.com.")


def test_hostile_text_stays_text_and_follow_follows(shared):
    server, _ = shared
    server.ask("odd.example.com")
    words = [*SHEETBEND, "history", "--config", server.config, "--follow", "--limit", "1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline()]
        server.ask(HOSTILE)
        lines.append(process.stdout.readline())
        process.send_signal(signal.SIGINT)
    assert ["odd.example.com." in lines[0], HOSTILE in lines[1], "\x1b" in str(lines)] == [True, True, False]
    assert [row["name"] for row in rows_of(server, name="'%")] == [HOSTILE]
    assert (
        rows_of(server, name="_")
        == rows_of(server, name="*")
        == rows_of(server, name="[a-z]")
        == rows_of(server, client="' OR 1 --")
        == []
    )


def test_damage_a_full_disk_and_erasing_cost_only_the_history(tmp_path, upstream):
    file = tmp_path / "state" / "history.sqlite"
    file.parent.mkdir()
    file.write_text("not a database" * 100)
    with Server(tmp_path, upstream.url, tables="[history]\nkeep = 3600") as server:

        def kept():
            name = new_name()
            assert server.ask(name).answer
            return name in [row["name"] for row in rows_of(server)]

        assert kept()
        file.write_text("damaged again" * 100)
        assert kept()
        assert "the history has begun anew" in stats(server)["problems"][0]
        aside = sorted(file.parent.glob("*.damaged"))
        assert [path.read_text()[:7] for path in aside] == ["damaged", "not a d"]
        for path in (file, *aside):
            path.unlink()
        assert kept()
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, usual[1]))
        assert not kept()
        seen = stats(server)
        assert (seen["health"], seen["limits"]["history_write"]) == ("degraded", 1)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
        assert kept()
        assert stats(server)["health"] == "ok"
        command(server, "erase_history")
        assert rows_of(server) == []
        server.ask("last.example.com")
    assert [row["name"] for row in json.loads(server.command("history", "--json").stdout)] == ["last.example.com."]
    assert server.command("history", "--erase").returncode == 0
    assert not file.exists()


async def history_of(folder, clients, keys=(), **history):
    """The rows that a query from each of these addresses leaves, and the stats."""
    config = {"listen": [], "state_dir": folder, "history": {"keep": 3600, **history}, **dict(keys)}
    async with sheetbend.Server(config) as server:
        for client in clients:
            await server.resolve("localhost", client=client)
    return search(folder, HistoryFilter(), 1000)[::-1], await server.stats()


async def test_clients_get_names_and_can_be_skipped_by_them(tmp_path, upstream):
    def router(query):
        reply, name = dns.message.make_response(query), query.question[0].name
        target = {b"5": "tv.lan.", b"6": "guest.lan."}.get(name.labels[0])
        reply.answer += [dns.rrset.from_text(name, 60, "IN", "PTR", target)] if target else []
        return reply

    upstream.reply = router
    (tmp_path / "hosts").write_text("10.0.0.1 nas.lan\n")
    (tmp_path / "dnsmasq").write_text(
        "0 aa:bb 10.0.0.2 laptop *\n0 aa:cc 10.0.0.7 * *\nduid 00:01\n0 7 FD00::1 pad *\n"
    )
    kea = "address,hwaddr,valid_lifetime,hostname\r\n10.0.0.3,a,60,old\r\n10.0.0.4,b,60,left\r\n"
    (tmp_path / "kea.2").write_text(kea)
    (tmp_path / "kea").write_text(
        "\ufeffaddress,hwaddr,valid_lifetime,hostname\n10.0.0.3,a,60,phone.\n10.0.0.4,b,0,left\n"
    )
    rows, _ = await history_of(
        tmp_path / "state",
        [*(f"10.0.0.{n}" for n in range(1, 8)), "fd00::1", "10.9.0.1", "8.8.8.8"],
        {"local": {"hosts": [tmp_path / "hosts"]}},
        leases=[tmp_path / "dnsmasq", tmp_path / "kea"],
        router=upstream.url,
        skip=["Guest", "10.9.0.0/16"],
    )
    assert [row["client_name"] for row in rows] == ["nas.lan", "laptop", "phone", None, "tv.lan", None, "pad", None]
    assert "8.8.8.8.in-addr.arpa." not in upstream.asked
    zone = {"forward": [{"zone": "10.in-addr.arpa", "upstreams": [upstream.url]}]}
    assert (await history_of(tmp_path / "other", ["10.0.0.5"], zone))[0][0]["client_name"] == "tv.lan"


@pytest.mark.parametrize(("addresses", "kept"), [("short", ["10.1.2.0", "fd00:1:2::"]), ("None", [None, None])])
async def test_addresses_are_shortened_or_left_out(tmp_path, addresses, kept):
    (tmp_path / "leases").write_text("0 aa:bb 10.1.2.3 laptop *\n")
    rows, _ = await history_of(
        tmp_path, ["10.1.2.3", "fd00:1:2:3::4"], addresses=addresses, leases=[tmp_path / "leases"]
    )
    assert [row["client"] for row in rows] == kept
    assert not any(secret in (tmp_path / "history.sqlite").read_bytes() for secret in (b"10.1.2.3", b"laptop"))


async def test_the_dnssec_state_agrees_with_the_metrics(tmp_path, upstream):
    now = int(time.time())
    zones = [leaf("good.com."), leaf("expired.com."), leaf("plain.com.", denial=None)]
    for zone in zones[:2]:
        zone.sign(now, **({"since": -9000000, "until": -8000000} if zone is zones[1] else {}))
    (tmp_path / "anchors").write_text("".join(f"{zone.origin} DS {zone.ds()}\n" for zone in zones[:2]))

    def reply(query):
        response = respond(zones, query)
        response.flags |= dns.flags.RA
        return response

    upstream.reply = reply
    config = {
        "listen": [],
        "state_dir": tmp_path,
        "history": {"keep": 3600},
        "dnssec": {"trust_anchors": tmp_path / "anchors"},
        "forward": [
            {"upstreams": [upstream.url]},
            {"zone": "ns.plain.com", "upstreams": [upstream.url], "dnssec": False},
        ],
    }
    expected = {
        "www.good.com.": "secure",
        "www.expired.com.": "bogus",
        "www.plain.com.": "insecure",
        "ns.plain.com.": "unchecked",
    }
    async with sheetbend.Server(config) as server:
        for name in expected:
            await server.resolve(name)
    assert {row["name"]: row["dnssec"] for row in search(tmp_path, HistoryFilter(), 10)} == expected
    assert (await server.stats())["dnssec_results_by_result"] == dict.fromkeys(expected.values(), 1)


async def test_rows_expire_while_no_query_comes(tmp_path):
    config = {"listen": [], "state_dir": tmp_path, "history": {"keep": 0.5}}
    assert (await history_of(tmp_path, ["127.0.0.1"]))[0]
    async with sheetbend.Server(config):
        await asyncio.to_thread(wait_until, lambda: not search(tmp_path, HistoryFilter(), 1))


async def test_rows_past_the_rate_are_counted(tmp_path):
    rows, seen = await history_of(tmp_path, ["127.0.0.1"] * 500, rate=3)
    assert 3 <= len(rows) == 500 - seen["limits"]["history_rate"]


async def test_it_is_off_by_default_and_a_reload_switches_it(tmp_path):
    off, file = {"listen": [], "state_dir": tmp_path}, tmp_path / "history.sqlite"
    async with sheetbend.Server(off) as server, asyncio.timeout(PATIENCE):
        await server.resolve("a.localhost")
        await server.reload(off | {"history": {"keep": 3600}})
        await server.resolve("b.localhost")
        while not (rows := search(tmp_path, HistoryFilter(), 10)):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        assert [row["name"] for row in rows] == ["b.localhost."]
        await server.reload(off)
        await server.resolve("c.localhost")
        await server._plane.history.write()
        assert search(tmp_path, HistoryFilter(), 10) == rows
        await server.reload(off | {"history": {"keep": 0}})
        assert not file.exists()


async def test_a_file_of_a_later_release_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    before = (tmp_path / "history.sqlite").read_bytes()
    with pytest.raises(sheetbend.UserError, match="version 2"):
        await history_of(tmp_path, ["127.0.0.1"])
    assert (tmp_path / "history.sqlite").read_bytes() == before


def outcomes_of(server, *names):
    wait_until(lambda: {row["name"] for row in rows_of(server)} >= set(names))
    delivered = {row["name"]: row["delivered"] for row in rows_of(server)}
    return [delivered[name] for name in names]


def test_an_answer_that_overtakes_a_stalled_one_is_the_delivered_one(shared):
    server, _ = shared
    large, small = big_query(), new_name()
    with connect(server, "h2", window=1000, grants=False) as connection:
        ticket = connection.ask(large)
        connection.until(lambda: connection.bodies)
        connection.exchange(query(small))
        connection.cancel(ticket)
        assert outcomes_of(server, dns.message.from_wire(large).question[0].name.to_text(), small) == [False, True]


def test_a_pipelined_answer_that_never_had_its_turn_is_the_undelivered_one(shared, monkeypatch):
    server, upstream = shared
    first, slow, behind = new_name(), new_name(), "behind.localhost."
    monkeypatch.setattr(upstream, "reply", lambda asked: None if slow in str(asked) else standard_reply(asked))
    upstream.hold()
    with connect(server, "https1") as connection:
        for name in (first, slow, behind):
            connection.ask(query(name))
        connection.until(lambda: stats(server)["queries_pending"] == 3)
        upstream.release()
        connection.wait_for(1)
        assert outcomes_of(server, first) == [True]
        connection.reset()
    monkeypatch.undo()
    assert outcomes_of(server, first, slow, behind) == [True, False, False]


async def test_a_datagram_that_the_system_refuses_is_the_undelivered_one(tmp_path, monkeypatch):
    send = UdpSocket.send
    monkeypatch.setattr(datagram, "Batches", OneByOne)
    monkeypatch.setattr(UdpSocket, "send", lambda self, data, route: b"lost" not in data and send(self, data, route))
    names = [f"{label}.localhost." for label in ("a", "lost1", "lost2", "b", "c", "lost3", "d")]
    config = {"listen": ["udp://127.0.0.1:0"], "state_dir": str(tmp_path), "history": {"keep": 60}}
    async with sheetbend.Server(config) as server:
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            for name in names:
                client.sendto(query(name), ("127.0.0.1", int(server.urls[0].rpartition(":")[2])))
            while (await server.stats())["queries_answered"] < 4:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
    kept = {row["name"]: row["delivered"] for row in search(tmp_path, HistoryFilter(), 10)}
    assert kept == {name: "lost" not in name for name in names}
