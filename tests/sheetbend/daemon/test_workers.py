import os
import signal
import socket
from contextlib import closing

import psutil
import pytest

from sheetbend.base.errors import UserError
from sheetbend.config.schema import Config
from sheetbend.control.sockets import Sockets
from tests.support.clients.sockets import connect
from tests.support.programs import PATIENCE, free_port, wait_until
from tests.support.queries import ask_new, assert_answered, assert_serves
from tests.support.server import Server, sheetbend
from tests.support.service import command, gone, stats


def test_workers_share_the_listeners_and_the_tickets(tmp_path, upstream):
    with Server(tmp_path, upstream.url, ("tls",), top="workers = 2") as server:
        with connect(server, "dot") as first:
            assert_serves(first)
            session = first.tls.ssl.session
        wait_until(lambda: stats(server)["sessions_open"] == 0)
        connections = [connect(server, "dot", session=session) for _ in range(30)]
        for connection in connections:
            assert_serves(connection)
            assert connection.tls.ssl.session_reused
        wait_until(lambda: not stats(server)["queries_pending"])
        figures = stats(server)
        assert (figures["queries_answered"], figures["sessions_open"], figures["workers"]) == (31, 30, 2)
        for pid in figures["worker_pids"]:
            assert any(each.status == "ESTABLISHED" for each in psutil.Process(pid).net_connections("tcp"))
        for connection in connections:
            connection.close_socket()


def test_a_dead_worker_is_replaced_with_the_current_configuration_and_its_counts_stay(tmp_path, upstream):
    (tmp_path / "ads").write_text("ads.example.com")
    with Server(tmp_path, upstream.url) as server, connect(server, "tcp") as connection:
        server.configure(tables='[local]\nblocklists = ["ads"]')
        command(server, "reload")
        (tmp_path / "ads").unlink()
        assert_serves(connection)
        upstream.hold()
        ask_new(connection, 3)
        wait_until(lambda: stats(server)["queries_pending"] == 3)
        os.kill(stats(server)["worker_pids"][0], signal.SIGKILL)
        connection.wait_closed()
        assert server.ask("ads.example.com").rcode().name == "NXDOMAIN"
        figures = stats(server)
        assert [figures[f"queries_{each}"] for each in ("accepted", "answered", "pending")] == [5, 2, 0]
        assert figures["queries_undeliverable_by_reason"] == {"worker_ended": 3}
        assert figures["worker_replacements"] == 1


def test_a_stuck_worker_is_replaced_and_its_queue_is_served(tmp_path, upstream):
    with Server(tmp_path, upstream.url, top="workers = 2\nwatchdog = 4") as server:
        stuck, other = stats(server)["worker_pids"]
        os.kill(stuck, signal.SIGSTOP)
        connections = [connect(server, "tcp") for _ in range(20)]
        for connection, asked in [(each, ask_new(each, 1)) for each in connections]:
            with connection:
                assert_answered(connection, asked)
        assert gone(stuck)
        assert not gone(other)
        assert "stood still" in server.log


def test_a_suspended_machine_loses_no_worker(tmp_path, upstream):
    with Server(tmp_path, upstream.url, top="watchdog = 3") as server:
        family = [psutil.Process(pid) for pid in (server.process.pid, *stats(server)["worker_pids"])]
        for process in family:
            process.suspend()
        assert psutil.wait_procs(family, timeout=3.5)[0] == []
        for process in family:
            process.resume()
        assert server.ask("example.com").answer
        assert stats(server)["worker_pids"] == [family[1].pid]


def test_workers_end_with_a_killed_supervisor_and_the_state_is_usable(tmp_path, upstream):
    server = Server(tmp_path, upstream.url, top="workers = 2")
    with server:
        workers = stats(server)["worker_pids"]
        os.kill(workers[0], signal.SIGSTOP)
        server.process.kill()
        wait_until(lambda: all(map(gone, workers)), "the workers to end")
        assert "no server is running" in server.command("stats").stderr
    (draft := tmp_path / "state" / ".cache-0.bin.x.tmp").write_text("half")
    with server:
        assert server.ask("example.com").answer
        assert not draft.exists()


def test_a_second_instance_shares_neither_ports_nor_state(tmp_path, upstream):
    with Server(tmp_path / "one", upstream.url, ("udp", "tls"), top="workers = 2") as server:
        other = Server(tmp_path / "two", upstream.url, top="workers = 2")
        for scheme in server.ports:
            result = sheetbend("serve", "--config", other.config, "--listen", server.url(scheme))
            (message,) = result.stderr.splitlines()
            assert result.returncode == 1
            assert f"cannot listen on {server.url(scheme)}: Address already in use" in message
        result = sheetbend("serve", "--config", server.config, "--listen", other.url("tcp"))
        assert result.returncode == 1
        assert "in use by another sheetbend" in result.stderr
        assert stats(server)["workers"] == 2


def test_of_two_instances_that_bind_at_once_only_one_listens():
    config = Config(listen=[f"tls://127.0.0.1:{free_port()}"])
    with closing(Sockets(2).rebound(config)) as first, closing(Sockets(2).rebound(config)) as second:
        first.listen()
        with pytest.raises(UserError, match="Address already in use"):
            second.listen()


def test_a_query_that_outlasts_the_shutdown_is_still_answered(tmp_path, upstream):
    with Server(tmp_path, upstream.url, tables="[limits]\nresolution_time = 60") as server:
        upstream.hold()
        with connect(server, "tcp") as connection:
            ask_new(connection, 1)
            wait_until(lambda: upstream.asked)
            server.terminate()
            connection.wait_for(1)
        assert server.process.wait(PATIENCE) == 0
    assert "1 accepted, 1 answered, 0 undeliverable" in server.log


def refuses(server):
    with socket.socket() as probe:
        return probe.connect_ex((server.host, server.ports["tcp"])) != 0


def test_ctrl_c_reaches_every_process_and_what_is_owed_is_delivered(tmp_path, upstream):
    with Server(tmp_path, upstream.url, top="workers = 2") as server, connect(server, "tcp") as connection:
        upstream.hold()
        asked = ask_new(connection, 5)
        wait_until(lambda: len(upstream.asked) == 5)
        for pid in (*stats(server)["worker_pids"], server.process.pid):
            os.kill(pid, signal.SIGINT)
        wait_until(lambda: refuses(server), "the listener to close")
        upstream.release()
        assert_answered(connection, asked)
        assert server.process.wait(PATIENCE) == 0
    assert "5 accepted, 5 answered, 0 undeliverable" in server.log
    assert not (tmp_path / "state" / "control.sock").exists()


def test_a_second_signal_exits_without_waiting(tmp_path, upstream):
    tables = "[limits]\nresolution_time = 60"
    with Server(tmp_path, upstream.url, tables=tables) as server, connect(server, "tcp") as connection:
        upstream.hold()
        ask_new(connection, 1)
        wait_until(lambda: stats(server)["queries_pending"])
        server.terminate()
        wait_until(lambda: refuses(server), "the listener to close")
        assert stats(server)["queries_pending"] == 1
        server.terminate()
        assert server.process.wait(PATIENCE) == 0
    assert "1 accepted, 0 answered, 1 undeliverable" in server.log
    assert not list((tmp_path / "state").glob("cache-*"))


@pytest.mark.plain
def test_a_broken_core_ends_its_worker_with_a_failure(tmp_path, upstream, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from resolver.core import Core\n"
        "serve = Core._serve\n"
        "Core._serve = lambda core, s, queries: 1 / 0 if b'fatal' in queries[0][1] else serve(core, s, queries)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Server(tmp_path, upstream.url) as server, connect(server, "tcp") as connection:
        connection.ask(bytes(12) + b"fatal")
        connection.wait_closed()
        assert server.ask("example.com").answer
        assert "ZeroDivisionError" in server.log
        wait_until(lambda: "exited with status 1; starting another" in server.log)
