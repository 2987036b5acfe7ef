import signal
import socketserver
import threading
from contextlib import suppress

import dns.name
import pytest
import redis

import sheetbend
from resolver.cache import stored
from resolver.cache.entry import Entry
from sheetbend.node.cache.flushes import REMEMBERED, Flushes
from tests.support.local import rrsets
from tests.support.programs import free_port, wait_until
from tests.support.queries import new_name
from tests.support.server import Server
from tests.support.service import command, redis_server, stats
from tests.support.upstream import Upstream, standard_reply


def sharing(url, patience=5):
    return f"[cache]\nshared = '{url}'\nshared_timeout = {patience}"


def test_a_flush_holds_and_other_settings_stay_apart(tmp_path, upstream):
    def reply(query):
        message = standard_reply(query)
        if str(query.question[0].name) == "alias.example.com.":
            message.answer = rrsets("alias.example.com. 300 CNAME www.example.net.", "www.example.net. 300 A 192.0.2.1")
        return message

    upstream.reply = reply
    names = ["alias.example.com.", "www.example.net.", "other.example.com."]
    with (
        redis_server(tmp_path) as store,
        redis.Redis.from_url(store.url) as client,
        Server(tmp_path, upstream.url, tables=sharing(store.url)) as server,
        Upstream() as elsewhere,
    ):
        for name in names:
            server.ask(name)
        wait_until(lambda: client.dbsize() == 3)
        assert all(0 < client.ttl(key) <= 300 for key in client.scan_iter())
        assert command(server, "flush", "example.net") == 2
        assert client.dbsize() == 2
        upstream.asked.clear()
        assert all(server.ask(name).answer for name in names)
        assert set(upstream.asked) == set(names[:2])

        server.upstream = elsewhere.url
        server.configure(tables=sharing(store.url))
        command(server, "reload")
        server.ask(names[2])
        assert elsewhere.asked[names[2]] == 1


def test_queries_go_on_while_it_is_absent_frozen_or_full_of_junk(tmp_path, upstream):
    port = free_port()
    with Server(tmp_path, upstream.url, tables=sharing(f"redis://127.0.0.1:{port}", 0.2)) as server:
        assert server.ask(new_name()).answer
        wait_until(lambda: stats(server)["shared_cache_up"] == 0)
        with redis_server(tmp_path, port) as store, redis.Redis.from_url(store.url) as client:
            wait_until(lambda: stats(server)["shared_cache_up"] == 1)
            server.ask("example.com")
            (key,) = wait_until(client.keys)
            client.set(key.replace(b"com", b"org"), b"junk")
            assert server.ask("example.org").answer
            store.send_signal(signal.SIGSTOP)
            try:
                assert all(server.ask(new_name()).answer for _ in range(20))
                assert stats(server)["limits"]["shared_timeout"] >= 20
            finally:
                store.send_signal(signal.SIGCONT)
    assert "Traceback" not in server.log


async def ask_new_server(url, upstream, *names):
    """Its counters, once it has answered the names and its writes have been dealt with."""
    config = {"listen": [], "cache": {"shared": url, "shared_timeout": 5}}
    async with sheetbend.Server(config | {"forward": [{"upstreams": [upstream.url], "dnssec": False}]}) as server:
        for name in (*names, new_name()):  # the last one's read follows the others' writes
            assert (await server.resolve(name)).answer
        return await server.stats()


@pytest.mark.parametrize(
    ("rights", "up", "hits", "warning"),
    [
        ("+get +set", 1, 1, ""),
        ("+get", 1, 0, "refuses a write"),
        ("+@all -get", 0, 0, "refuses GET"),
    ],
)
async def test_an_acl_works_or_the_log_says_why_not(tmp_path, upstream, caplog, rights, up, hits, warning):
    with redis_server(tmp_path) as store, redis.Redis.from_url(store.url) as client:
        client.execute_command(*f"ACL SETUSER dns on >word ~sheetbend:* {rights}".split())
        url = store.url.replace("//", "//dns:word@")
        await ask_new_server(url, upstream, "example.com")
        counters = await ask_new_server(url, upstream, "example.com")
    assert (counters["shared_cache_up"], counters["shared_cache_hits"]) == (up, hits)
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    ("reply", "up", "warning"),
    [
        (b":7", 1, ""),
        (b"*1\r\n$1\r\nx", 1, ""),
        (b"+OK", 1, ""),
        (b"-WRONGTYPE Operation against a key holding the wrong kind of value", 1, ""),
        (b"-MOVED 3999 127.0.0.1:1", 0, "Redis Cluster"),
        (b"-ASK 3999 127.0.0.1:1", 0, "Redis Cluster"),
        (b"-CLUSTERDOWN Hash slot not served", 0, "Hash slot not served"),
    ],
)
async def test_an_odd_reply_to_a_read_is_a_miss(upstream, caplog, reply, up, warning):
    class Odd(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while head := self.rfile.readline():
                    words = [self.rfile.read(int(self.rfile.readline()[1:]) + 2) for _ in range(int(head[1:]))]
                    self.wfile.write(reply + b"\r\n" if words[0] == b"GET\r\n" else b"+OK\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Odd) as odd:
        threading.Thread(target=odd.serve_forever, args=(0.01,), daemon=True).start()
        try:
            counters = await ask_new_server(f"redis://127.0.0.1:{odd.server_address[1]}", upstream, "example.com")
        finally:
            odd.shutdown()
    assert (counters["shared_cache_up"], counters["shared_cache_hits"]) == (up, 0)
    assert warning in caplog.text if warning else not caplog.text


async def test_a_cluster_of_one_node_works(tmp_path, upstream):
    options = ["--cluster-enabled", "yes", "--cluster-port", str(free_port())]
    with redis_server(tmp_path, options=options) as store, redis.Redis.from_url(store.url) as client:
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO"))
        await ask_new_server(store.url, upstream, "a.example", "b.example")
        assert (await ask_new_server(store.url, upstream, "a.example", "b.example"))["shared_cache_hits"] == 2


def test_the_oldest_flush_is_not_forgotten():
    flushes = Flushes()
    for number in range(2 * REMEMBERED):
        flushes.note(dns.name.from_text(f"n{number}"), 1000)
    slot = dns.name.from_text("n0").to_wire() + b"\0\1\0\1"
    assert flushes.forbid(slot, stored.encode(Entry(0, stored=999, ttl=60)))
    assert not flushes.forbid(slot, stored.encode(Entry(0, stored=1010, ttl=60)))
