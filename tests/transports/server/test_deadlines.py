"""Each deadline of a session acts, and is counted as the session's ending."""

import time

import pytest

from tests.contract.endings import QUIC, SESSIONS, STREAMS
from tests.support.queries import ask_new, assert_answered, assert_serves, big_query, query
from tests.support.rig import Rig

SHORT = 2


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    """Idleness ends no session here, so each ending is that of the deadline under test."""
    session = {"handshake_timeout": SHORT, "message_timeout": SHORT, "write_timeout": SHORT, "idle_timeout": 600}
    with Rig(tmp_path_factory.mktemp("deadlines"), session=session) as rig:
        yield rig


@pytest.fixture
def rig(hasty):
    with hasty.case():
        yield hasty


def test_handshake(rig):
    began = time.monotonic()
    silent = [rig.connect(kind, attended=False) for kind in ("dot", "h2", "h2c")]
    for kind in ("dot", "h2", *QUIC):
        rig.connect(kind, attended=False).flush()  # the first flight, and no more
    rig.until(lambda: rig.counters().endings)
    assert time.monotonic() - began > SHORT - 0.1
    rig.until(lambda: rig.counters().endings.total() == 7)
    assert rig.counters().endings == {"handshake_timeout": 7}
    for connection in silent:
        connection.wait_closed()


def test_a_partial_message_and_the_answers_owed_before_it(rig):
    rig.upstream.hold()
    flights = [(connection, ask_new(connection, 2)) for connection in map(rig.connect, SESSIONS)]
    for connection, _ in flights:
        connection.ask_partly(query("cut.example.com."))
    rig.until(lambda: rig.counters().pending == 2 * len(SESSIONS))
    rig.pass_time(1.5 * SHORT)
    rig.upstream.release()
    for connection, asked in flights:
        assert_answered(connection, asked)
    rig.until(lambda: not rig.counters().sessions_open)
    assert rig.counters().endings == {"message_timeout": len(SESSIONS)}
    assert rig.counters().accepted == 2 * len(SESSIONS)


def test_dripping_bytes_do_not_extend_a_message(rig):
    connection = rig.connect("dot")
    connection.write(b"\xff\xff")
    rig.until(lambda: connection.write(b"\0") or connection.closed)
    rig.until(lambda: rig.counters().endings == {"message_timeout": 1})


def test_messages_that_always_straddle_reads_are_not_late(rig):
    connection, end = rig.connect("tcp"), time.monotonic() + 1.5 * SHORT
    wire = query("example.com.")[2:]
    length = (2 + len(wire)).to_bytes(2)
    connection.write(length)
    while time.monotonic() < end:
        ticket = len(connection.answers)
        connection.write(ticket.to_bytes(2) + wire + length)
        connection.wait_for(ticket + 1)
        assert not connection.closed
        time.sleep(0.05)


def test_unread_answers(rig):
    """Some read nothing from their sockets. Others read, and grant no credit."""
    deaf = [rig.connect(kind, attended=False, receive_buffer=4096) for kind in STREAMS]
    stingy = [rig.connect("h2", grants=False)]
    rig.connect("tcp").exchange(big_query())
    rig.zero()
    for connection in deaf + stingy:
        connection.until(lambda connection=connection: connection.ready)
        for _ in range(40):
            connection.ask(big_query())
        connection.flush()
    sessions = len(deaf + stingy)
    rig.until(lambda: rig.counters().endings.total() == sessions)
    counters = rig.counters()
    assert counters.endings == {"unread": sessions}
    assert (counters.accepted, counters.pending, list(counters.undeliverable)) == (40 * sessions, 0, ["unread"])
    assert_serves(rig.connect("dot"))


def test_a_slow_reader_that_makes_progress_gets_everything(rig):
    connection = rig.connect("dot", attended=False, receive_buffer=16384)
    connection.until(lambda: connection.ready)
    for _ in range(40):
        connection.ask(big_query())
    connection.fin()
    connection.socket.setblocking(True)
    began = time.monotonic()
    while data := connection.socket.recv(16384):
        connection.receive(data, 0)
        if time.monotonic() < began + 1.5 * SHORT:
            time.sleep(0.04)
    assert len(connection.answers) == 40
