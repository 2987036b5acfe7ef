"""What holds for DNS messages on every transport."""

import socket

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from hyperframe.frame import DataFrame

from tests.contract.endings import EVERY, SESSIONS
from tests.support.clients.base import MEDIA_TYPE, PATH, framed
from tests.support.queries import (
    ask_new,
    assert_answered,
    assert_serves,
    big_query,
    is_answer,
    is_big_answer,
    new_name,
    query,
)
from tests.support.rig import Rig
from tests.support.upstream import standard_reply


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")
@pytest.mark.parametrize("host", ["::1", "::"])
def test_ipv6(tmp_path, host):
    with Rig(tmp_path, host=host, top='allow = ["::1"]') as rig:
        for kind in EVERY:
            assert_serves(rig.connect(kind, host="::1"))


def test_a_wildcard_listener_answers_from_the_address_that_was_asked(tmp_path):
    """The client's socket is connected, so it sees nothing from any other address."""
    with Rig(tmp_path, host="0.0.0.0", top='allow = ["127.0.0.0/8"]') as rig:
        for kind in "udp", "doq", "h3", "dot":
            for host in "127.0.0.1", "127.0.0.77":
                assert_serves(rig.connect(kind, host=host, source="127.0.0.5"))


@pytest.mark.parametrize("kind", SESSIONS)
def test_large_answers(rig, kind):
    connection = rig.connect(kind)
    for _ in range(8):
        connection.ask(big_query())
    connection.wait_for(8)
    assert len(connection.answers) == 8
    assert all(map(is_big_answer, connection.answers.values()))


def test_udp_truncates_for_each_clients_own_size(rig):
    def medium(message):
        reply = standard_reply(message)
        texts = [f"{number}{'x' * 199}" for number in range(4)]
        reply.authority = []
        reply.answer = [dns.rrset.from_text_list(message.question[0].name, 300, "IN", "TXT", texts)]
        return reply

    rig.upstream.reply = medium
    name, connection = new_name(), rig.connect("udp")
    for payload, truncated in [(1232, False), (None, True), (600, True), (100, True), (4096, False)]:
        wire = connection.exchange(query(name, "TXT", use_edns=bool(payload) and 0, payload=payload))
        answer = dns.message.from_wire(wire)
        assert len(wire) <= max(512, payload or 0)
        assert bool(answer.flags & dns.flags.TC) == truncated
        assert bool(answer.answer) != truncated


@pytest.mark.parametrize("kind", ["tcp", "dot", "h2c", "h2", "doq", "h3"])
def test_a_cached_answer_overtakes_a_slow_one(rig, kind):
    connection, cached = rig.connect(kind), new_name()
    connection.exchange(query(cached))
    rig.upstream.hold()
    slow = ask_new(connection, 1)
    assert is_answer(connection.exchange(query(cached)), cached)
    assert not slow.keys() & connection.answers.keys()
    rig.upstream.release()
    assert_answered(connection, slow)


@pytest.mark.parametrize("kind", ["tcp", "dot", "http1", "https1"])
def test_more_pipelined_queries_than_the_limit_then_fin(rig, kind):
    """A full session is not read. What waits in the buffers is still accepted, although the FIN has arrived."""
    rig.upstream.hold()
    connection, name = rig.connect(kind), new_name()
    for _ in range(1000):
        connection.ask(query(name))
    connection.fin()
    rig.until(lambda: rig.counters().limits["queries_per_session"])
    assert rig.counters().pending == 256
    rig.upstream.release()
    connection.wait_closed()
    assert len(connection.answers) == 1000
    assert is_answer(connection.answers[999], name)


@pytest.mark.parametrize("kind", ["tcp", "dot", "http1", "https1", "h2c", "h2"])
def test_input_in_single_bytes(rig, kind):
    connection, name = rig.connect(kind), new_name()
    connection.until(lambda: connection.ready)
    ticket = connection.ask(query(name))
    for byte in b"".join(connection.outgoing(0)):
        connection.socket.send(bytes([byte]))
        rig.counters()  # a round trip to the same event loop, so that each byte is a read of its own
    assert_answered(connection, {ticket: name})


def tiny_data_frames(connection, count=900):
    ticket = connection.request(b"POST", PATH, [(b"content-type", MEDIA_TYPE)], finish=False)
    connection.write(DataFrame(2 * ticket + 1, b"x").serialize() * count)


@pytest.mark.parametrize(
    ("kind", "burden"),
    [
        ("tcp", lambda connection: connection.write(bytes(40_000))),
        ("dot", lambda connection: connection.write(bytes(40_000))),
        ("http1", lambda connection: connection.write(b"\r\n" * 20_000)),
        ("h2c", tiny_data_frames),
    ],
    ids=["empty messages", "empty messages in TLS", "empty lines", "tiny frames"],
)
def test_a_session_with_much_input_takes_turns_with_the_others(rig, kind, burden):
    """The worker is stopped while both send, so it finds all input waiting, and the busy session's first."""
    busy, other = rig.connect(kind), rig.connect("tcp")
    assert_serves(other)
    assert_serves(busy)
    worker = rig.worker()
    rig.until(lambda: worker.status() == "sleeping")  # stopped within a turn, it would give the busy one a head start
    worker.suspend()
    try:
        rig.until(lambda: worker.status() == "stopped")
        burden(busy)
        late = ask_new(busy, 1)
        early = ask_new(other, 1)
    finally:
        worker.resume()
    assert_answered(busy, late)
    assert_answered(other, early)
    order = list(rig.upstream.asked)
    assert order.index(*early.values()) < order.index(*late.values())


@pytest.mark.parametrize(
    ("kind", "flood"),
    [
        ("h2c", lambda connection: tiny_data_frames(connection, 4000)),
        ("http1", lambda connection: [connection.request(b"GET", b"/other", []) for _ in range(4000)]),
    ],
    ids=["tiny frames", "refused requests"],
)
def test_endless_input_that_brings_no_query_is_a_flood(rig, kind, flood):
    connection = rig.connect(kind)
    flood(connection)
    connection.wait_closed()
    connection.socket.close()
    rig.until(lambda: rig.counters().endings)
    counters = rig.counters()
    assert (counters.endings, counters.limits["control_frames"]) == ({"flood": 1}, 1)


GOOD = query("example.com.")
MALFORMED = {
    "a header alone": (GOOD[:12], dns.rcode.FORMERR),
    "a cut question": (GOOD[:-3], dns.rcode.FORMERR),
    "no question": (GOOD[:4] + bytes(8), dns.rcode.FORMERR),
    "two questions": (GOOD[:4] + b"\0\2" + GOOD[6:] + GOOD[12:], dns.rcode.FORMERR),
    "a name that points to itself": (GOOD[:12] + b"\xc0\x0c\0\1\0\1", dns.rcode.FORMERR),
    "an unknown opcode": (GOOD[:2] + b"\x78" + GOOD[3:], dns.rcode.NOTIMP),
    "EDNS version 1": (query("example.com.", use_edns=1), dns.rcode.BADVERS),
}


@pytest.mark.parametrize("kind", EVERY)
def test_malformed_queries_get_an_error_and_others_go_on(rig, kind):
    rig.upstream.hold()
    connection = rig.connect(kind)
    asked = ask_new(connection, 3)
    expected = {connection.ask(wire): rcode for wire, rcode in MALFORMED.values()}
    asked |= ask_new(connection, 3)
    rig.upstream.release()
    connection.wait_for(len(asked) + len(expected))
    assert_answered(connection, asked)
    assert {ticket: dns.message.from_wire(connection.answers[ticket]).rcode() for ticket in expected} == expected


@pytest.mark.parametrize("kind", ["udp", "tcp", "dot"])
def test_responses_and_scraps_get_silence_and_are_not_accepted(rig, kind):
    connection = rig.connect(kind)
    for wire in b"", b"\1", GOOD[:11], GOOD[:2] + b"\x81" + GOOD[3:]:
        connection.write(wire if kind == "udp" else framed(wire))
    assert_serves(connection)
    assert len(connection.answers) == rig.counters().accepted == 1
