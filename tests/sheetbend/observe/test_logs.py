import json
import os
import resource
import socket
import subprocess

import pytest

from sheetbend.observe import dnstap
from sheetbend.observe.dnstap import _begin_file
from tests.support.clients.sockets import connect
from tests.support.programs import PATIENCE, need, wait_until
from tests.support.queries import assert_serves, query
from tests.support.server import SHEETBEND, Server
from tests.support.service import command, stats


def test_names_are_logged_only_on_request_and_stay_text(tmp_path, upstream):
    with Server(tmp_path, upstream.url, tables="[log]\nformat = 'json'\nlevel = 'debug'") as server:
        server.ask("private.example.com")
        server.configure(tables="[log]\nformat = 'json'\nlevel = 'error'\nqueries = true")
        command(server, "reload")
        server.ask('nx\\010\\"two.example.com', "AAAA")
    assert "private" not in server.log
    (line,) = (line for line in map(json.loads, server.log.splitlines()) if "name" in line)
    expected = {"client": "127.0.0.1", "name": 'nx\\010\\"two.example.com.', "type": "AAAA", "rcode": "NXDOMAIN"}
    assert line.items() >= expected.items()


def test_readers_that_never_read_block_nothing(tmp_path, upstream):
    os.mkfifo(tmp_path / "tap")
    server = Server(tmp_path, upstream.url, tables="[log]\nqueries = true\ndnstap_file = 'tap'")
    with subprocess.Popen([*SHEETBEND, "serve", "--config", server.config], stderr=subprocess.PIPE) as process:
        try:
            assert b"listening on" in process.stderr.readline()
            wire = query(".".join(["\\001" * 60] * 4), use_edns=0, pad=4000)
            with connect(server, "tcp") as connection:
                for _ in range(2500):
                    connection.ask(wire)
                connection.wait_for(2500)
            assert len(connection.answers) == 2500
            wait_until(lambda: stats(server)["limits"].keys() >= {"log_buffer", "dnstap_buffer"})
            command(server, "reload")
        finally:
            process.terminate()
        assert process.wait(PATIENCE) == 0


def read_tap(path):
    return subprocess.check_output([need("dnstap-read", "bind9-dnsutils"), path], text=True).splitlines()


def test_dnstap_of_all_workers_goes_to_one_file(tmp_path, upstream):
    (tmp_path / "tap").write_text("earlier")
    tables = "[log]\ndnstap_file = 'tap'"
    with Server(tmp_path, upstream.url, ("udp", "tls"), top="workers = 2", tables=tables) as server:
        for _ in range(10):
            server.ask("tapped.example.com")
        with connect(server, "dot") as connection:
            assert_serves(connection)
    lines = read_tap(tmp_path / "tap")
    assert [sum(f" {kind} " in line for line in lines) for kind in ("CQ", "CR")] == [11, 11]
    assert sum("tapped.example.com/IN/A" in line for line in lines) == 20
    assert "tapped.example.com." in subprocess.check_output(
        [need("kdig", "knot-dnsutils"), "-G", tmp_path / "tap"], text=True
    )
    assert (tmp_path / "tap.1").read_text() == "earlier"


def test_an_extended_rcode_is_logged_whole(tmp_path, upstream):
    with Server(tmp_path, upstream.url, tables="[log]\nqueries = true\ndnstap_file = 'tap'") as server:
        server.ask("example.com", use_edns=1)
    assert "example.com. A BADVERS" in server.log
    assert b"verdict=refused rcode=BADVERS" in (tmp_path / "tap").read_bytes()
    assert "status: BADVERS" in subprocess.check_output(
        [need("kdig", "knot-dnsutils"), "-G", tmp_path / "tap"], text=True
    )


@pytest.mark.parametrize("made_anew", [False, True])
def test_dnstap_is_rotated_by_a_reload(tmp_path, upstream, made_anew):
    tap = tmp_path / "tap"
    with Server(tmp_path, upstream.url, tables="[log]\ndnstap_file = 'tap'") as server:
        server.ask("before.example.com")
        wait_until(lambda: tap.exists() and b"before" in tap.read_bytes())
        tap.rename(tmp_path / "tap.1")
        if made_anew:
            tap.touch()
        command(server, "reload")
        server.ask("after.example.com")
    for path, name in (tmp_path / "tap.1", "before"), (tap, "after"):
        assert [f"{name}.example.com" in line for line in read_tap(path)] == [True, True]


def test_dnstap_counts_what_a_full_disk_loses_and_resumes(tmp_path, upstream):
    """A limit on the size of files fails a write as a full disk does: part of the way through."""
    tap = tmp_path / "tap"
    with Server(tmp_path, upstream.url, tables="[log]\ndnstap_file = 'tap'") as server:
        server.ask("big.example.com", "TXT", "tcp")  # so that the limit is above the size of the log
        wait_until(lambda: tap.exists() and tap.stat().st_size > 30000)
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (tap.stat().st_size + 20, usual[1]))
        for _ in range(3):
            server.ask("lost.example.com")
        wait_until(lambda: stats(server)["limits"].get("dnstap_write") == 3)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
        server.ask("after.example.com")
    assert [line.split()[-1].partition(".")[0] for line in read_tap(tap)] == ["big", "big", "after", "after"]
    assert (server.log.count("cannot write dnstap"), server.log.count("writing dnstap to")) == (1, 1)


def test_dnstap_reaches_a_collector_that_starts_late(tmp_path, upstream, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = b"\0\0\0\1\0\0\0\x16protobuf:dnstap.Dnstap"
    with Server(tmp_path, upstream.url, tables="[log]\ndnstap_socket = 'tap'") as server:
        wait_until(lambda: "cannot send dnstap" in server.log)
        server.ask("lost.example.com")
        wait_until(lambda: stats(server)["limits"].get("dnstap_write") == 1)
        with socket.socket(socket.AF_UNIX) as collector:
            collector.bind("tap")
            collector.listen()
            collector.settimeout(0.1)

            def connected():
                server.ask("example.com")
                try:
                    return collector.accept()[0]
                except TimeoutError:
                    return None

            with wait_until(connected) as sock, sock.makefile("rb") as reader:
                assert reader.read(42)[8:] == dnstap.READY.to_bytes(4) + kind
                sock.sendall(bytes(4) + (34).to_bytes(4) + dnstap.ACCEPT.to_bytes(4) + kind)
                server.ask("late.example.com")
                server.terminate()
                (tmp_path / "stream").write_bytes(reader.read())
    assert sum("late.example.com/IN/A" in line for line in read_tap(tmp_path / "stream")) == 2


def test_no_start_erases_an_earlier_dnstap_file(tmp_path):
    for run in (b"first", b"second", b"third"):
        with _begin_file(tmp_path / "tap") as file:
            file.write(run)
    assert [path.read_bytes()[-5:] for path in sorted(tmp_path.glob("tap*"))] == [b"third", b"econd", b"first"]
