"""What is particular to HTTP/2: flow control, stream limits, broken frames and floods."""

import pytest
from h2.errors import ErrorCodes
from hyperframe import frame as frames

from tests.support.clients.base import MEDIA_TYPE, PATH, pseudo_headers
from tests.support.clients.floods import FLOODS, continuations
from tests.support.queries import ask_new, assert_answered, assert_serves, big_query, is_big_answer, new_name, query

POST = [*pseudo_headers(b"POST", PATH), (b"content-type", MEDIA_TYPE)]


def test_a_large_answer_waits_for_credit_while_others_pass(rig):
    connection = rig.connect("h2", window=1000, grants=False)
    ticket = connection.ask(big_query())
    connection.until(lambda: len(connection.bodies.get(1, b"")) == 1000)
    assert_serves(connection)
    assert rig.counters().pending == 1
    connection.grant(1, 65535)
    connection.wait_for(2)
    assert is_big_answer(connection.answers[ticket])


def test_a_tiny_window_is_no_flood(rig):
    connection = rig.connect("h2c", window=16)
    assert is_big_answer(connection.exchange(big_query()))
    assert not rig.counters().limits


def test_credit_still_counts_after_the_clients_goaway(rig):
    connection = rig.connect("h2", window=1000)
    connection.ask(big_query())
    connection.goaway()
    connection.wait_closed()
    assert is_big_answer(connection.answers[0])


def test_resetting_a_stream_that_waits_for_credit(rig):
    connection = rig.connect("h2", window=1000, grants=False)
    ticket = connection.ask(big_query())
    connection.until(lambda: connection.bodies)
    connection.cancel(ticket)
    assert_serves(connection)
    assert rig.counters().undeliverable == {"stream_reset": 1}


def test_a_long_session_gets_credit_for_its_requests(rig):
    """The requests add up to several times the connection's first window."""
    connection, wire = rig.connect("h2c"), query(new_name(), use_edns=0, pad=1000)
    for _ in range(300):
        connection.exchange(wire)
    assert not connection.goaways


def test_streams_over_the_limit_are_refused_one_by_one(rig):
    rig.upstream.hold()
    connection, name = rig.connect("h2"), new_name()
    for _ in range(260):
        connection.ask(query(name))
    connection.wait_for(4)
    assert connection.settings[frames.SettingsFrame.MAX_CONCURRENT_STREAMS] == 256
    assert connection.failures == dict.fromkeys(range(256, 260), ("reset", ErrorCodes.REFUSED_STREAM))
    rig.upstream.release()
    connection.wait_for(260)
    assert_serves(connection)
    assert rig.counters().limits == {"queries_per_session": 4}


def padded_with_priority(connection, stream_id, wire):
    flags = ["END_HEADERS", "PADDED", "PRIORITY"]
    connection.send(frames.HeadersFrame(stream_id, connection.encoder.encode(POST), flags=flags, pad_length=7))
    connection.send(frames.DataFrame(stream_id, wire, flags=["END_STREAM", "PADDED"], pad_length=9))


def continued(connection, stream_id, wire):
    block = connection.encoder.encode(POST)
    connection.send(frames.HeadersFrame(stream_id, block[:2]))
    connection.send(frames.ContinuationFrame(stream_id, block[2:], flags=["END_HEADERS"]))
    connection.send(frames.DataFrame(stream_id, wire, flags=["END_STREAM"]))


def ended_by_empty_data(connection, stream_id, wire):
    connection.send(frames.HeadersFrame(stream_id, connection.encoder.encode(POST), flags=["END_HEADERS"]))
    for piece in wire[:5], wire[5:]:
        connection.send(frames.DataFrame(stream_id, piece))
    connection.send(frames.DataFrame(stream_id, b"", flags=["END_STREAM"]))


def with_trailers(connection, stream_id, wire):
    connection.send(frames.HeadersFrame(stream_id, connection.encoder.encode(POST), flags=["END_HEADERS"]))
    connection.send(frames.DataFrame(stream_id, wire))
    trailers = connection.encoder.encode([(b"x", b"y")])
    connection.send(frames.HeadersFrame(stream_id, trailers, flags=["END_HEADERS", "END_STREAM"]))


def after_frames_that_mean_nothing(connection, stream_id, wire):
    connection.send(frames.PriorityFrame(stream_id + 100))
    connection.write(b"\0\0\1\xee\0\0\0\0\0x")
    connection.send(frames.SettingsFrame(0, {frames.SettingsFrame.HEADER_TABLE_SIZE: 0, 0x77: 1}))
    continued(connection, stream_id, wire)


@pytest.mark.parametrize(
    "form", [padded_with_priority, continued, ended_by_empty_data, with_trailers, after_frames_that_mean_nothing]
)
def test_forms_of_a_request(rig, form):
    connection = rig.connect("h2c")
    for _ in range(2):
        name, (ticket, stream_id) = new_name(), connection.open_stream()
        form(connection, stream_id, query(name))
        assert_answered(connection, {ticket: name})


@pytest.mark.parametrize("length", [b"13", b"1000", b"ten"])
def test_a_wrong_length_fails_that_stream_alone(rig, length):
    connection = rig.connect("h2c")
    headers = [(b"content-type", MEDIA_TYPE), (b"content-length", length)]
    ticket = connection.request(b"POST", PATH, headers, query(new_name()))
    assert_serves(connection)
    assert connection.failures == {ticket: ("status", 400)}


def test_a_body_with_no_length_is_cut_off_at_the_largest_message(rig):
    connection = rig.connect("h2c")
    ticket = connection.request(b"POST", PATH, [(b"content-type", MEDIA_TYPE)], bytes(60_000), finish=False)
    assert_serves(connection)  # the server has granted more credit by now
    connection.send(frames.DataFrame(1, bytes(10_000)))
    assert_serves(connection)
    assert connection.failures == {ticket: ("status", 413)}


def raw(data):
    return lambda connection: connection.write(data)


CALM = ErrorCodes.ENHANCE_YOUR_CALM
FATAL = {
    **{f"{name} flood": (flood, CALM) for name, flood in FLOODS.items()},
    "oversized frame": (raw(b"\xff\xff\xff\0\0\0\0\0\1"), ErrorCodes.FRAME_SIZE_ERROR),
    "bad header block": (raw(frames.HeadersFrame(7, b"\xff\xff", flags=["END_HEADERS"]).serialize()), None),
    "even stream": (raw(frames.HeadersFrame(8, b"\x82", flags=["END_HEADERS"]).serialize()), None),
    "DATA on stream 0": (raw(b"\0\0\1\0\0\0\0\0\0x"), None),
    "DATA on an idle stream": (raw(frames.DataFrame(99, b"x").serialize()), None),
    "PUSH_PROMISE": (raw(frames.PushPromiseFrame(1, 2, b"\x82", flags=["END_HEADERS"]).serialize()), None),
    "short PING": (raw(b"\0\0\1\6\0\0\0\0\0x"), None),
    "window overflow": (raw(frames.WindowUpdateFrame(0, 2**31 - 1).serialize()), ErrorCodes.FLOW_CONTROL_ERROR),
}


@pytest.mark.parametrize("fault", FATAL)
def test_a_fatal_fault_ends_the_session_after_the_answers_owed(rig, fault):
    commit, error = FATAL[fault]
    rig.upstream.hold()
    connection = rig.connect("h2")
    asked = ask_new(connection, 3)
    commit(connection)
    connection.until(lambda: connection.ready)
    rig.let_the_server_read()
    rig.upstream.release()
    connection.wait_closed()

    assert_answered(connection, asked)
    assert connection.goaways[-1][1] == error if error else connection.goaways[-1][1]
    connection.socket.close()
    rig.until(lambda: rig.counters().endings)
    counters = rig.counters()
    assert counters.endings == {"flood" if error == CALM else "protocol_error": 1}
    assert counters.accepted <= 256
    assert counters.limits["http_header_bytes" if commit is continuations else "control_frames"] == (error == CALM)
