import socket
from contextlib import suppress

import dns.message
import dns.query
import psutil
import pytest

from sheetbend.base.errors import UserError
from tests.support.clients.sockets import connect
from tests.support.local import rrsets
from tests.support.programs import PATIENCE, free_port, wait_until
from tests.support.queries import ask_new, assert_answered, assert_serves, query
from tests.support.server import Server
from tests.support.service import command, fetch, stats
from tests.support.upstream import Upstream, standard_reply


def test_a_broken_file_leaves_the_old_configuration_serving(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server:
        for tables, cause in {"[cache": "not valid TOML", "[local]\nhosts = ['no']": "local.hosts[1]"}.items():
            server.configure(tables=tables)
            result = server.command("reload")
            assert result.returncode == 2
            assert cause in result.stderr
            assert server.ask("example.com").answer
        server.configure(top="workers = 2")
        assert server.command("reload").stdout == "reloaded; the change of workers takes a restart\n"
        assert stats(server)["reloads_by_outcome"] == {"done": 1, "failed": 2}


def test_listeners_come_and_go_and_sessions_stay(tmp_path, upstream):
    with Server(tmp_path, upstream.url, top="workers = 2") as server, connect(server, "tcp") as old:
        upstream.hold()
        asked = ask_new(old, 5)
        wait_until(lambda: len(upstream.asked) == 5)
        left, admin = server.ports["tcp"], free_port()
        server.ports = {"tls": free_port(), "quic": free_port()}
        server.configure(top="workers = 2", tables=f"[admin]\nlisten = '127.0.0.1:{admin}'")
        command(server, "reload")
        upstream.release()
        assert_answered(old, asked)
        assert_serves(old)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((server.host, left))
        for kind in ("dot", "doq") * 5:
            with connect(server, kind) as new:
                assert_serves(new)
        assert fetch(admin, "/readyz")[0] == 200

        server.ports = {"https": server.ports["tls"]}
        server.configure(top="workers = 2")
        command(server, "reload")
        with connect(server, "h2") as new:
            assert_serves(new)
        with pytest.raises(ConnectionRefusedError):
            fetch(admin, "/readyz")


def test_a_listener_moves_to_the_wildcard_on_its_own_port(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server:
        server.host = "0.0.0.0"
        server.configure(top="allow = ['127.0.0.0/8']")
        command(server, "reload")
        query = dns.message.make_query("example.com", "A")
        for send in (dns.query.udp, dns.query.tcp):
            assert send(query, "127.0.0.2", PATIENCE, server.ports["udp"]).answer


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("scheme", "kind"), [("udp", "udp"), ("quic", "doq")])
@pytest.mark.parametrize("change", ["wildcard", "away and back"])
def test_a_busy_datagram_listener_is_replaced_without_a_gap(tmp_path, upstream, workers, scheme, kind, change):
    settings = {"top": f"workers = {workers}", "tables": f"[limits]\nresolution_time = {PATIENCE}"}
    with Server(tmp_path, upstream.url, (scheme,), **settings) as server, connect(server, kind) as old:
        upstream.hold()
        asked = ask_new(old, 3)
        old.until(lambda: len(upstream.asked) == 3)
        ports = server.ports
        steps = (
            [("0.0.0.0", ports)]
            if change == "wildcard"
            else [("127.0.0.1", {"tcp": free_port()}), (server.host, ports)]
        )
        for server.host, server.ports in steps:
            server.configure(**settings)
            command(server, "reload")
        for _ in range(6):
            with connect(server, kind, host="127.0.0.1") as new:
                new.ask(query("localhost"))
                new.wait_for(1)
                assert len(new.answers) == 1
        upstream.release()
        assert_answered(old, asked)
        assert_serves(old)


def test_a_quic_port_changes_its_protocol_and_is_freed_with_its_last_session(tmp_path, upstream):
    def serve(scheme, number):
        server.ports = {scheme: number}
        server.configure(tables=patient)
        command(server, "reload")

    def is_free():
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind((server.host, port))
            return True

    patient = f"[session]\nwrite_timeout = {PATIENCE}"
    with Server(tmp_path, upstream.url, ("quic",), tables=patient) as server:
        port = server.ports["quic"]
        with connect(server, "doq") as old:
            assert_serves(old)
            serve("h3", port)
            with connect(server, "h3") as new:
                for connection in (old, new) * 5:
                    assert_serves(connection)
                serve("udp", port)
                assert all(server.ask("localhost").answer for _ in range(10))
                serve("quic", port)
                serve("tcp", free_port())
                assert_serves(old)
                assert not is_free()
        wait_until(is_free, "the port to be freed")


def test_a_misspelt_state_dir_is_named(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server:
        server.config.write_text(server.config.read_text().replace("state_dir", "state_dri"))
        result = server.command("reload")
    assert result.returncode == 2
    assert "did you mean state_dir?" in result.stderr


def test_a_port_in_use_changes_nothing_and_reloads_leak_nothing(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server, socket.create_server(("127.0.0.1", free_port())) as taken:
        family = [psutil.Process(pid) for pid in (server.process.pid, *stats(server)["worker_pids"])]
        before = [process.num_fds() for process in family]
        ports = server.ports
        for _ in range(5):
            server.ports = {"tls": free_port(), "https": taken.getsockname()[1]}
            server.configure(top="allow = []")
            with pytest.raises(UserError, match="Address already in use"):
                command(server, "reload")
            server.ports = ports
            assert server.ask("localhost").answer
            server.configure()
            command(server, "reload")
        wait_until(lambda: all(each.num_fds() <= count for each, count in zip(family, before, strict=True)))


def test_only_what_a_change_makes_wrong_leaves_the_cache(tmp_path, upstream):
    def reply(query):
        message = standard_reply(query, ttl=30 if b"short" in query.to_wire() else 300)
        if str(query.question[0].name) == "alias.example.com.":
            message.answer = rrsets("alias.example.com. 300 CNAME www.corp.example.")
        return message

    names = ["www.example.com", "short.example.com", "www.corp.example", "alias.example.com"]
    upstream.reply = reply
    with Upstream() as corp, Server(tmp_path, upstream.url) as server:

        def kept_through(tables):
            assert all(server.ask(name).answer for name in names)
            server.configure(tables=tables)
            command(server, "reload")
            return [name for name in names if command(server, "lookup", name)]

        assert kept_through("[limits]\nsessions = 5\n[local]\nrecords = ['a.lan A 10.0.0.1']") == names
        forward = f"[[forward]]\nzone = 'corp.example'\ndnssec = false\nupstreams = ['{corp.url}'"
        assert kept_through(forward + "]") == names[:2]
        forward += f", '{upstream.url}']\n"
        assert kept_through(forward) == names
        assert corp.asked["www.corp.example."]
        assert kept_through(forward + "[cache]\nmax_ttl = 60") == ["short.example.com"]
        assert kept_through(forward + "[cache]\nmax_ttl = 60\n[dnssec]\nvalidate = false") == []
        asked = sum(each["queries"] for each in stats(server)["upstreams"])
        assert asked >= len(upstream.asked) + len(corp.asked)


def test_old_lists_are_freed(tmp_path, upstream, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "from sheetbend.policy.table import RuleTable\n"
        "from sheetbend.policy.lists.built_in import canaries\n"
        "canaries()  # its table is made once, and stays\n"
        "RuleTable.__new__ = lambda kind, *_, **__: os.write(2, b'%d made\\n' % os.getpid()) and object.__new__(kind)\n"
        "RuleTable.__del__ = lambda _: os.write(2, b'%d freed its lists\\n' % os.getpid())\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "ads").write_text("ads.example.com")
    tables = "[limits]\nresolution_time = 0.1\n[local]\nblocklists = ['ads']"
    with Server(tmp_path, upstream.url, tables=tables) as server:
        for number in range(3):
            server.ask("localhost")
            (tmp_path / "ads").write_text(f"ads{number}.example.com")
            command(server, "reload")
        pids = server.process.pid, *stats(server)["worker_pids"]

        def count(word):
            return [server.log.count(f"{pid} {word}") for pid in pids]

        supervisor, worker = count("made")
        assert worker == 3  # it was forked with its first
        wait_until(lambda: count("freed") == [supervisor - 1, 3], "all but the last to be freed")
