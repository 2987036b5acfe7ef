import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sheetbend.console.listener import CONNECTIONS
from sheetbend.observe.metrics import TABLE
from tests.support.clients.sockets import connect
from tests.support.programs import PATIENCE, free_port, wait_until
from tests.support.queries import ask_new, assert_serves
from tests.support.server import Server
from tests.support.service import command, fetch, stats

ROOT = Path(__file__).parents[3]


@pytest.fixture
def server(tmp_path, upstream):
    port = free_port()
    tables = f"[admin]\nlisten = '127.0.0.1:{port}'\nhosts = ['DNS.lan']"
    with Server(tmp_path, upstream.url, ("tcp", "tls"), top="workers = 2", tables=tables) as running:
        running.admin = port
        yield running


def scrape(server):
    families = text_string_to_metric_families(fetch(server.admin, "/metrics")[1])
    return {
        (each.name.removeprefix("sheetbend_"), *each.labels.values()): each.value
        for f in families
        for each in f.samples
    }


def test_metrics_are_summed_and_readiness_ends_with_the_drain(server, upstream):
    for _ in range(10):
        with connect(server, "dot") as connection:
            assert_serves(connection)
            connection.fin()
            connection.wait_closed()
    upstream.hold()
    with connect(server, "tcp") as connection:
        ask_new(connection, 3)
        wait_until(lambda: stats(server)["queries_pending"] == 3)
        connection.reset()
    wait_until(lambda: stats(server)["sessions_open"] == 0)
    upstream.release()
    wait_until(lambda: stats(server)["resolutions_pending"] == 0)
    expected = {
        ("queries_accepted_total",): 13,
        ("queries_answered_total",): 10,
        ("queries_undeliverable_total", "reset"): 3,
        ("queries_pending",): 0,
        ("queries_total", "NOERROR", "tls"): 10,
        ("query_duration_seconds_bucket", "+Inf"): 13,
        ("sessions_ended_total", "fin", "tls"): 10,
        ("sessions_ended_total", "reset", "tcp"): 1,
        ("resolutions_outlived_total", "reset"): 3,
        ("cache_entries",): 13,
        ("upstream_up", upstream.url, "."): 1,
        ("limits_total", "sessions"): 0,
        ("workers",): 2,
    }
    metrics = scrape(server)
    assert {key: metrics.get(key) for key in expected} == expected

    assert fetch(server.admin, "/readyz")[0] == 200
    upstream.hold()
    with connect(server, "tcp") as connection:
        ask_new(connection, 1)
        wait_until(lambda: stats(server)["queries_pending"])
        server.terminate()
        wait_until(lambda: fetch(server.admin, "/readyz")[0] == 503)
        assert fetch(server.admin, "/healthz")[0] == 200
        upstream.release()


def test_it_is_read_only_checks_host_and_outlasts_bad_clients(server):
    for host in ("localhost:1", "dns.LAN.", "[::1]:8080", "10.0.0.1"):
        assert fetch(server.admin, "/", Host=host)[0] == 200
    for host in ("evil.example", "127.0.0.1.evil.example", "localhost.evil.example", "[", ""):
        assert {fetch(server.admin, path, Host=host)[0] for path in ("/", "/stats.json", "/metrics")} == {403}
    assert fetch(server.admin, "/healthz", Host="balancer.example")[0] == 200
    assert fetch(server.admin, "/", "POST")[0] == 405
    assert fetch(server.admin, "/", "HEAD") == (200, "")
    assert fetch(server.admin, "/../ca-key.pem")[0] == 404
    with ExitStack() as stack:
        for _ in range(2 * CONNECTIONS):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", server.admin), PATIENCE))
        sock.sendall(b"\x16\x03 not HTTP\r\n\r\n")
        assert sock.recv(100).startswith(b"HTTP/1.1 400 ")
        assert fetch(server.admin, "/healthz")[0] == 200
    with socket.create_connection(("127.0.0.1", server.admin), PATIENCE) as sock:
        sock.sendall(b"GET /stats.json HTTP/1.0\r\n\r\n")
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(100).startswith(b"HTTP/1.1 200 ")
    assert "Traceback" not in server.log


def test_a_reload_closes_the_port_and_opens_it_again(server):
    written = server.config.read_text()
    server.configure(top="workers = 2")
    command(server, "reload")
    with pytest.raises(ConnectionRefusedError):
        fetch(server.admin, "/healthz")
    server.config.write_text(written)
    command(server, "reload")
    assert fetch(server.admin, "/readyz")[0] == 200


def test_every_metric_is_documented():
    page = (ROOT / "docs" / "monitoring.md").read_text()
    names = [name + "_total" * (figure.kind == "counter") for name, figure in TABLE.items()]
    assert [name for name in names if f"`{name}`" not in page] == []
