"""What clients of every transport get from a middleware, and that their endings never reach it."""

import asyncio

import dns.edns
import dns.flags
import dns.message
import pytest

from tests.contract.endings import ENDINGS, EVERY, IN_FLIGHT
from tests.support.clients import SCHEMES
from tests.support.clients.sockets import connect
from tests.support.embedded import ThreadedServer
from tests.support.programs import PATIENCE, wait_until
from tests.support.queries import ask_new, assert_answered, big_query, is_big_answer, query
from tests.support.rig import LISTENERS, Counters
from tests.support.upstream import standard_reply


class Scripted:
    def __init__(self):
        self.open = asyncio.Event()
        self.reply = standard_reply
        self.begun, self.finished = [], []

    async def __call__(self, request, call_next):
        self.begun.append(request.client)
        await self.open.wait()
        self.finished.append(request.client)
        return self.reply(request.message)


@pytest.fixture(scope="module")
def shared():
    config = {"listen": [f"{each}://127.0.0.1:0" for each in LISTENERS], "limits": {"resolution_time": PATIENCE}}
    with ThreadedServer(config, [script := Scripted()]) as server:
        server.script = script
        yield server


@pytest.fixture
def server(shared):
    shared.script.__init__()
    yield shared
    shared.loop.call_soon_threadsafe(shared.script.open.set)
    wait_until(lambda: not any(map(shared.stats().get, ("sessions_open", "queries_pending", "middleware_calls"))))


def exchange(server, kind, wire, reply=standard_reply):
    server.script.reply = reply
    server.loop.call_soon_threadsafe(server.script.open.set)
    with connect(server, kind) as connection:
        return connection.exchange(wire)


@pytest.mark.parametrize(
    ("ending", "kind"),
    [pytest.param(ending, kind, id=f"{ending.name}-{kind}") for ending in ENDINGS for kind in ending.kinds],
)
def test_no_ending_cancels_a_call(server, ending, kind):
    def counters():
        return Counters.of(server.stats()).since(zero)

    script, zero = server.script, Counters.of(server.stats())
    with connect(server, kind) as connection:
        asked = ask_new(connection, IN_FLIGHT)
        connection.until(lambda: len(script.begun) == IN_FLIGHT)
        ending.act(connection)
        for _ in range(3):  # loopback delivers at once, so a few turns of the server's loop take all in
            if connection.socket.fileno() >= 0:
                connection.step(0.005)
            assert server.stats()["middleware_calls"] == IN_FLIGHT
        if ending.counted_as and ending.lost:
            wait_until(lambda: counters().endings)
        server.loop.call_soon_threadsafe(script.open.set)
        if readable := {ticket: name for ticket, name in asked.items() if ticket not in ending.lost}:
            assert_answered(connection, readable)
            connection.until(lambda: not counters().pending)  # QUIC acknowledges only while it is driven
        wait_until(lambda: len(script.finished) == IN_FLIGHT and not counters().pending)
    assert (counters().accepted, counters().answered) == (IN_FLIGHT, len(readable))
    assert counters().undeliverable == ({ending.reason: len(ending.lost)} if ending.lost else {})
    assert {(client.address, client.transport) for client in script.finished} == {("127.0.0.1", SCHEMES[kind])}


@pytest.mark.parametrize("kind", EVERY)
def test_the_header_and_the_question_are_always_the_clients(server, kind):
    def careless(_):
        reply = standard_reply(dns.message.make_query("other.example", "A", id=4711, use_edns=0))
        reply.flags = dns.flags.CD
        return reply

    reply = dns.message.from_wire(exchange(server, kind, query("MiXed.example.", "MX"), careless))
    assert (reply.id, str(reply.question[0]), reply.edns) == (0, "MiXed.example. IN MX", -1)
    assert dns.flags.to_text(reply.flags) == "QR RD RA"


@pytest.mark.parametrize("kind", EVERY)
def test_a_large_reply_is_truncated_over_udp_only(server, kind):
    wire = exchange(server, kind, big_query())
    if kind == "udp":
        assert dns.message.from_wire(wire).flags & dns.flags.TC
        assert len(wire) <= 512
    else:
        assert is_big_answer(wire)


@pytest.mark.parametrize("kind", ["tcp", "dot", "h2", "doq"])
def test_the_server_writes_the_opt_record_and_keeps_the_extended_error(server, kind):
    def with_options(message):
        assert [option.otype for option in message.options] == [dns.edns.ECS, dns.edns.PADDING]
        reply = standard_reply(message)
        reply.use_edns(0, payload=9000, options=[dns.edns.EDEOption(17, "für Kinder"), *message.options], pad=1000)
        return reply

    options = [dns.edns.ECSOption("192.0.2.0", 24)]
    asked = dns.message.make_query("a.example", "A", want_dnssec=True, options=options, pad=128)
    wire = exchange(server, kind, asked.to_wire(), with_options)
    reply = dns.message.from_wire(wire)
    assert (reply.payload, reply.ednsflags, reply.extended_errors()[0].code) == (1232, dns.flags.DO, 17)
    assert [option.otype for option in reply.options] == [dns.edns.EDE] + [dns.edns.PADDING] * (kind != "tcp")
    assert kind == "tcp" or len(wire) == 468


def test_an_option_that_dnspython_rejects_does_not_fail_the_query(server):
    subnet = dns.edns.GenericOption(dns.edns.ECS, bytes(4))  # of family 0, as stub resolvers send it
    wire = dns.message.make_query("a.example", "A", options=[subnet]).to_wire()
    assert dns.message.from_wire(exchange(server, "udp", wire)).answer


def test_doh_clients_may_cache_a_reply_for_its_ttl(server):
    server.loop.call_soon_threadsafe(server.script.open.set)
    with connect(server, "h2") as connection:
        connection.exchange(query("a.example."), method="GET")
        assert b"max-age=300" in connection.heads[0][b"cache-control"]
