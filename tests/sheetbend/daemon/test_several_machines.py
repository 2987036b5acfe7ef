"""Two instances behind HAProxy, with Redis between them."""

import re
import signal
import ssl
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import redis

from tests.support.clients.sockets import connect
from tests.support.programs import PATIENCE, free_port, need, running, wait_until
from tests.support.queries import ask_new, assert_serves, is_answer, query
from tests.support.server import Server
from tests.support.service import command, fetch, issue, point, redis_server, stats

EXAMPLE = Path(__file__).parents[3] / "conf" / "haproxy.cfg"
CLIENT = "127.0.0.7"


@contextmanager
def haproxy(folder, text, ports, ca_file=None):
    """Yields something to `connect` to."""
    (folder / "haproxy.cfg").write_text(text)
    with running([need("haproxy", "haproxy"), "-db", "-f", folder / "haproxy.cfg"], folder / "haproxy.log"):
        front = SimpleNamespace(host="127.0.0.1", ports=ports, ca_file=ca_file)

        def listening():
            try:
                with connect(front, "dot" if "tls" in ports else "http1"):
                    return True
            except ConnectionRefusedError:
                return False

        wait_until(listening, "HAProxy to start")
        yield front


def balancer(folder, instances):
    """The example configuration, on loopback."""
    ports = {"tls": free_port(), "https": free_port()}
    text = EXAMPLE.read_text().replace(" :853", f" 127.0.0.1:{ports['tls']}")
    text = text.replace(" :443", f" 127.0.0.1:{ports['https']}")
    for address, server in zip(("172.30.53.11", "172.30.53.12"), instances, strict=True):
        for port, scheme in (8853, "tls"), (8443, "https"):
            text = text.replace(f"{address}:{port} port 8080", f"127.0.0.1:{server.ports[scheme]} port {server.admin}")
    return haproxy(folder, text, ports, folder / "ca" / "ca.pem")


def instance(folder, name, upstream, store):
    admin = free_port()
    tables = f"""
        [tls]
        cert = "../live/cert.pem"
        key = "../live/key.pem"
        [cache]
        shared = "{store.url}"
        shared_timeout = 2
        [proxy]
        protocol_from = ["127.0.0.1"]
        [admin]
        listen = "127.0.0.1:{admin}"
    """
    server = Server(folder / name, upstream.url, ("tls", "https"), top=f"allow = ['{CLIENT}']", tables=tables)
    server.admin, server.ca_file = admin, folder / "ca" / "ca.pem"
    return server


def keep_asking(front, kind, tally, done):
    """Five queries at a time. A session lasts until the server ends it, or for 40 rounds."""
    while not done.is_set():
        with connect(front, kind, source=CLIENT) as connection:
            asked = {}
            while len(asked) < 200 and not (done.is_set() or connection.closed or connection.goaways):
                asked |= ask_new(connection, 5)
                connection.wait_for(len(asked))
                tally["rounds"] += 1
            assert all(is_answer(wire, asked[ticket]) for ticket, wire in connection.answers.items())
            tally["answers"] += len(connection.answers)
            tally["cut off"] += len(asked) - len(connection.answers)


def stop(server):
    """Returns the number of queries that it accepted in its life."""
    server.terminate()
    assert server.process.wait(PATIENCE) == 0
    assert " error: " not in server.log
    accepted, answered = map(int, re.search(r"(\d+) accepted, (\d+) answered", server.log).groups())
    assert accepted == answered
    return accepted


def test_no_accepted_query_is_lost(tmp_path, upstream):
    issue(tmp_path / "ca", tmp_path / "first")
    point(tmp_path / "live", tmp_path / "first")
    upstream.delay = 0.05
    with ExitStack() as stack:
        store = stack.enter_context(redis_server(tmp_path))
        servers = [stack.enter_context(instance(tmp_path, name, upstream, store)) for name in ("one", "two")]

        client = stack.enter_context(redis.Redis.from_url(store.url))
        for server in servers:
            with connect(server, "dot", source=CLIENT) as connection:
                assert is_answer(connection.exchange(query("shared.example.com.")), "shared.example.com.")
            wait_until(client.dbsize)
        assert (upstream.asked["shared.example.com."], stats(servers[1])["shared_cache_hits"]) == (1, 1)

        front = stack.enter_context(balancer(tmp_path, servers))
        with connect(front, "dot", source="127.0.0.8") as stranger:
            assert stranger.exchange(query("example.com."))[3] & 15 == 5

        tallies, done = {kind: Counter() for kind in ("dot", "h2", "https1")}, threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(done.set)
        loads = [pool.submit(keep_asking, front, kind, tally, done) for kind, tally in tallies.items()]

        def load_goes_on():
            for load, tally in zip(loads, tallies.values(), strict=True):
                goal = tally["rounds"] + 1
                wait_until(lambda: tally["rounds"] >= goal or (load.done() and load.result()))  # noqa: B023

        for number in range(20):
            load_goes_on()
            command(servers[0], "reload")
            servers[1].process.send_signal(signal.SIGHUP)
            wait_until(lambda: stats(servers[1])["reloads"] > number)  # noqa: B023

        renewed = issue(tmp_path / "ca", tmp_path / "second")
        point(tmp_path / "live", tmp_path / "second")
        wait_until(lambda: all("new certificate" in server.log for server in servers))
        address = front.host, front.ports["tls"]
        wait_until(lambda: ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(address)) == renewed, "the workers")
        load_goes_on()
        assert not any(tally["cut off"] for tally in tallies.values())

        accepted = 0
        for server in servers:
            seen = (tmp_path / "haproxy.log").read_text().count(" is UP")
            accepted += stop(server)
            wait_until(lambda: (tmp_path / "haproxy.log").read_text().count(" is DOWN") == seen + 2)  # noqa: B023
            load_goes_on()
            stack.enter_context(server)
            assert fetch(server.admin, "/readyz")[0] == 200
            wait_until(lambda: (tmp_path / "haproxy.log").read_text().count(" is UP") == seen + 2)  # noqa: B023

        store.kill()
        wait_until(lambda: not all(stats(server)["shared_cache_up"] for server in servers))
        for _ in range(5):
            load_goes_on()
        done.set()
        for load in loads:
            load.result()
        accepted += sum(map(stop, servers))
    assert accepted == 3 + sum(tally["answers"] for tally in tallies.values())


def test_a_forwarded_header_is_believed_from_the_proxy_alone(tmp_path, upstream):
    tables = "[proxy]\nheaders_from = ['127.0.0.1']\n[limits]\nexempt = []\nsessions_per_client = 1"
    with Server(tmp_path, upstream.url, ("http",), top=f"allow = ['{CLIENT}']", tables=tables) as server:
        port = free_port()
        text = f"""
            listen doh
                mode http
                timeout connect 60s
                timeout client 60s
                timeout server 60s
                option forwardfor
                bind 127.0.0.1:{port}
                server one 127.0.0.1:{server.ports["http"]}
        """
        with haproxy(tmp_path, text.rstrip(" "), {"http": port}) as front, ExitStack() as stack:
            for _ in range(3):
                assert_serves(stack.enter_context(connect(front, "http1", source=CLIENT)))
            assert "sessions_per_client" not in stats(server)["limits"]
            wire = query("example.com.")
            headers = [(b"content-type", b"application/dns-message"), (b"content-length", b"%d" % len(wire))]
            for way in (front, server):
                with connect(way, "http1", source="127.0.0.8") as stranger:
                    stranger.request(b"POST", b"/dns-query", [*headers, (b"x-forwarded-for", CLIENT.encode())], wire)
                    stranger.wait_for(1)
                    assert stranger.answers[0][3] & 15 == 5
