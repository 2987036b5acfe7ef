import signal

import dns.name
import redis

from resolver.cache import stored
from resolver.cache.entry import Entry
from sheetbend.cache.flushes import REMEMBERED, Flushes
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


def test_the_oldest_flush_is_not_forgotten():
    flushes = Flushes()
    for number in range(2 * REMEMBERED):
        flushes.note(dns.name.from_text(f"n{number}"), 1000)
    slot = dns.name.from_text("n0").to_wire() + b"\0\1\0\1"
    assert flushes.forbid(slot, stored.encode(Entry(0, stored=999, ttl=60)))
    assert not flushes.forbid(slot, stored.encode(Entry(0, stored=1010, ttl=60)))
