"""What is particular to HTTP/2: flow control, stream limits, broken frames and floods."""

from base64 import urlsafe_b64encode

import dns.edns
import dns.message
import hpack
import pytest
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError
from hyperframe import frame as frames

from tests.support.clients.base import MEDIA_TYPE, PATH, pseudo_headers
from tests.support.clients.floods import FLOODS, continuations
from tests.support.queries import ask_new, assert_answered, assert_serves, big_query, is_big_answer, new_name, query
from tests.transports.malformed import BAD_TRAILERS, MALFORMED, POST, SOUND
from transports.h2_engine import ServerEngine

ENDS = ["END_HEADERS", "END_STREAM"]


def test_a_large_answer_waits_for_credit_while_others_pass(rig):
    connection = rig.connect("h2", window=1000, grants=False)
    ticket = connection.ask(big_query())
    connection.until(lambda: len(connection.bodies.get(1, b"")) == 1000)
    assert_serves(connection)
    rig.until(lambda: rig.counters().answered == 1)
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


def send_post(connection, headers, trailers=None):
    ticket, stream_id = connection.open_stream()
    connection.send(frames.HeadersFrame(stream_id, connection.encoder.encode(headers), flags=["END_HEADERS"]))
    connection.send(frames.DataFrame(stream_id, query("example.com."), flags=[] if trailers else ["END_STREAM"]))
    if trailers:
        connection.send(frames.HeadersFrame(stream_id, connection.encoder.encode(trailers), flags=ENDS))
    return ticket


def test_a_malformed_request_is_an_error_of_its_stream_alone(rig):
    connection = rig.connect("h2c")
    bad = {name: send_post(connection, headers) for name, headers in MALFORMED.items()}
    bad |= {f"trailer {trailers}": send_post(connection, POST, trailers) for trailers in BAD_TRAILERS}
    good = {send_post(connection, headers): "example.com." for headers in SOUND.values()}
    connect = send_post(connection, [(b":method", b"CONNECT"), (b":authority", b"localhost:53")])
    connection.wait_for(len(bad) + len(good) + 1)
    assert_answered(connection, good)
    outcomes = {name: (connection.heads[each][b":status"], connection.failures.get(each)) for name, each in bad.items()}
    assert outcomes == dict.fromkeys(bad, (b"400", ("reset", ErrorCodes.PROTOCOL_ERROR)))
    assert connection.failures[connect] == ("status", 405)


def send_get(connection, target, *fields, huffman=True, flags=()):
    """As nghttp2 writes it: the path enters no table."""
    ticket, stream_id = connection.open_stream()
    headers = [*pseudo_headers(b"GET", b"")[:3], hpack.NeverIndexedHeaderTuple(b":path", target), *fields]
    block = connection.encoder.encode(headers, huffman=huffman)
    connection.send(frames.HeadersFrame(stream_id, block, flags=[*ENDS, *flags]))
    return ticket


def target_of(wire):
    return PATH + b"?dns=" + urlsafe_b64encode(wire).rstrip(b"=")


@pytest.mark.parametrize("huffman", [True, False])
def test_gets_that_differ_only_in_their_paths(rig, huffman):
    connection, asked, name = rig.connect("h2c"), {}, new_name()
    for size in [*range(0, 160, 3), 300, 0]:  # the path's length takes one, two and three bytes
        wire = dns.message.make_query(name, "A", options=[dns.edns.GenericOption(65001, bytes(size))]).to_wire()
        asked[send_get(connection, target_of(wire), huffman=huffman, flags=["PRIORITY"] * (size % 2))] = name
    assert_answered(connection, asked)


def test_a_get_is_not_let_through_by_its_likeness_to_the_one_before(rig):
    connection, name = rig.connect("h2c"), "example.com."
    good = target_of(query(name))
    cases = [
        (200, good + b"%3D&x=1"),
        (400, good + b"\n"),
        (400, good[:20]),
        (400, target_of(b"\0\0\x80" + query(name)[3:])),
        (404, good.replace(b"query", b"other")),
        (400, good, (b"connection", b"close")),
        (400, good, (b"content-length", b"5")),
    ]
    expected = {}
    for status, *request in cases:
        expected |= {send_get(connection, good): 200 for _ in range(3)}
        expected |= {send_get(connection, *request): status for _ in range(3)}
    connection.wait_for(len(expected))
    assert {ticket: int(head[b":status"]) for ticket, head in connection.heads.items()} == expected


def test_a_window_that_shrinks_while_a_query_is_pending_is_kept(rig):
    rig.upstream.hold()
    connection = rig.connect("h2c", grants=False)
    asked = ask_new(connection, 1)
    connection.send(frames.SettingsFrame(0, {frames.SettingsFrame.INITIAL_WINDOW_SIZE: 10}))
    connection.ping()
    connection.until(lambda: connection.pongs)
    rig.upstream.release()
    connection.until(lambda: connection.bodies.get(1))
    assert len(connection.bodies[1]) == 10
    connection.grant(1, 1000)
    assert_answered(connection, asked)


def test_the_first_frame_must_be_settings():
    with pytest.raises(ProtocolError):
        list(ServerEngine(10, 1024).requests(frames.PingFrame(0).serialize()))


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
    "cut header block": (
        raw(frames.HeadersFrame(7, b"\xff\xff", flags=ENDS).serialize()),
        ErrorCodes.COMPRESSION_ERROR,
    ),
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


def bare(kind, flags, stream_id, payload):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream_id.to_bytes(4) + payload


BAD_BLOCKS = {
    "index 0": b"\x80",
    "an index past the table": b"\xbe",
    "a name past the table": b"\x7e\1x",
    "a cut string": b"\4\5/",
    "a table that is too large": b"\x3f\xe2\x1f\x82",
    "a late table size": b"\x82\x20\x86",
    "long Huffman padding": b"\4\x82\x63\xff",
    "Huffman padding of zeros": b"\4\x81\x60",
    "Huffman's end of string": b"\4\x85\x63\xff\xff\xff\xff",
}
CONNECTION_ERRORS = {
    **{name: (bare(1, 5, 7, block), ErrorCodes.COMPRESSION_ERROR) for name, block in BAD_BLOCKS.items()},
    "bad trailers": (bare(1, 5, 5, b"\x80"), ErrorCodes.COMPRESSION_ERROR),
    "a head on a closed stream": (bare(1, 5, 3, b"\x82"), ErrorCodes.STREAM_CLOSED),
    "a head on a skipped stream": (bare(1, 5, 1, b"\x82"), ErrorCodes.PROTOCOL_ERROR),
    "a head too short for its priority": (bare(1, 0x25, 7, b"\x82"), ErrorCodes.FRAME_SIZE_ERROR),
    "too much padding": (bare(0, 9, 5, b"\5x"), ErrorCodes.PROTOCOL_ERROR),
    "DATA inside a head": (bare(1, 0, 7, b"") + bare(0, 1, 5, b""), ErrorCodes.PROTOCOL_ERROR),
    "a lone CONTINUATION": (bare(9, 4, 5, b"\x82"), ErrorCodes.PROTOCOL_ERROR),
    "a CONTINUATION on a closed stream": (bare(9, 4, 3, b"\x82"), ErrorCodes.PROTOCOL_ERROR),
    "a reset of an idle stream": (bare(3, 0, 7, bytes(4)), ErrorCodes.PROTOCOL_ERROR),
    "a short reset": (bare(3, 0, 5, bytes(3)), ErrorCodes.FRAME_SIZE_ERROR),
    "a short priority": (bare(2, 0, 5, bytes(4)), ErrorCodes.FRAME_SIZE_ERROR),
    "short settings": (bare(4, 0, 0, bytes(5)), ErrorCodes.FRAME_SIZE_ERROR),
    "settings in an acknowledgement": (bare(4, 1, 0, bytes(6)), ErrorCodes.FRAME_SIZE_ERROR),
    "settings on a stream": (bare(4, 0, 5, b""), ErrorCodes.PROTOCOL_ERROR),
    "a window that is too large": (bare(4, 0, 0, b"\0\4\x80\0\0\0"), ErrorCodes.FLOW_CONTROL_ERROR),
    "a frame size that is too small": (bare(4, 0, 0, b"\0\5\0\0\0\1"), ErrorCodes.PROTOCOL_ERROR),
    "a short PING": (bare(6, 0, 0, b"x"), ErrorCodes.FRAME_SIZE_ERROR),
    "a short GOAWAY": (bare(7, 0, 0, b"x"), ErrorCodes.FRAME_SIZE_ERROR),
    "no credit": (bare(8, 0, 0, bytes(4)), ErrorCodes.PROTOCOL_ERROR),
    "short credit": (bare(8, 0, 0, b"\1"), ErrorCodes.FRAME_SIZE_ERROR),
    "credit for an idle stream": (bare(8, 0, 7, b"\0\0\0\1"), ErrorCodes.PROTOCOL_ERROR),
}


@pytest.mark.parametrize("fault", CONNECTION_ERRORS)
def test_the_code_of_a_connection_error(fault):
    """Stream 3 is answered, and stream 5 owes its body."""
    data, code = CONNECTION_ERRORS[fault]
    engine = ServerEngine(10, 1024)
    list(engine.requests(bare(4, 0, 0, b"") + bare(1, 5, 3, b"\x82") + bare(1, 4, 5, b"\x83")))
    engine.respond(3, b"\x88", b"answer")
    with pytest.raises(ProtocolError) as caught:
        list(engine.requests(data))
    assert caught.value.error_code == code
