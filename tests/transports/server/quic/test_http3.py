import base64
from asyncio import sleep

import pytest
from aioquic.buffer import Buffer
from aioquic.h3.connection import ErrorCode, FrameType, Setting, encode_frame, parse_settings

from tests.support.quic_lab import ANSWER, POST, QUERY, Lab, frames, head, in_virtual_time, post

GET = POST | {b":method": b"GET", b":path": b"/dns-query?dns=" + base64.urlsafe_b64encode(QUERY).rstrip(b"=")}
GREASE = encode_frame(0x21, b"grease")
CONTROL = 3

GOOD = {
    "POST": post(fields={b"content-length": b"%d" % len(QUERY)}),
    "GET": head(GET),
    "pieces": GREASE + post(QUERY[:5]) + GREASE + encode_frame(FrameType.DATA, QUERY[5:]) + head({b"trailer": b"x"}),
}

REFUSED = {
    "path": (post(fields={b":path": b"/other"}), 404),
    "method": (post(fields={b":method": b"PUT"}), 405),
    "media type": (post(fields={b"content-type": b"text/plain"}), 415),
    "no query": (post(b"short"), 400),
    "large body": (post(bytes(65536)), 413),
    "huge body": (post(bytes(300000)), 413),
    "countless frames": (post() + encode_frame(FrameType.DATA, b"") * 2000, 413),
    "large head": (post(fields={b"x": b"~" * 20000}), 431),
    "head that expands": (post(fields={b"x": b"0" * 20000}), 431),
}

MALFORMED = {
    "length": post(fields={b"content-length": b"5"}),
    "length that is no number": post(fields={b"content-length": b"five"}),
    "upper case": post(fields={b"Upper": b"x"}),
    "field of HTTP/1.1": post(fields={b"connection": b"close"}),
    "another host": post(fields={b"host": b"other"}),
    "no authority": head({name: value for name, value in GET.items() if name != b":authority"}),
    "no path": head({name: value for name, value in GET.items() if name != b":path"}),
    "no head": b"",
}

VIOLATIONS = {
    "truncated frame": ({"data": post()[:-1]}, ErrorCode.H3_FRAME_ERROR),
    "endless frame": ({"data": b"\1" + b"\xff" * 8}, ErrorCode.H3_FRAME_ERROR),
    "body first": ({"data": encode_frame(FrameType.DATA, QUERY)}, ErrorCode.H3_FRAME_UNEXPECTED),
    "settings": ({"data": encode_frame(FrameType.SETTINGS, b"")}, ErrorCode.H3_FRAME_UNEXPECTED),
    "QPACK": ({"data": encode_frame(FrameType.HEADERS, b"\5\0\x80")}, ErrorCode.QPACK_DECOMPRESSION_FAILED),
    "empty QPACK": ({"data": encode_frame(FrameType.HEADERS, b"")}, ErrorCode.QPACK_DECOMPRESSION_FAILED),
    "control ends": ({"data": b"", "stream": 2}, ErrorCode.H3_CLOSED_CRITICAL_STREAM),
    "second control": ({"data": b"\0", "stream": 6, "end": False}, ErrorCode.H3_STREAM_CREATION_ERROR),
}


def control_frames(peer, wanted):
    return [payload for kind, payload in frames(peer.streams[CONTROL][1:]) if kind == wanted]


@pytest.mark.parametrize("name", GOOD)
@in_virtual_time
async def test_a_request_is_answered(name):
    lab = Lab("h3")
    peer = await lab.connect()
    peer.send(b"\x21ignored", stream=6)
    stream = peer.send(GOOD[name])
    await sleep(1)
    assert [(wire, client.path) for _, wire, client in lab.asked] == [(QUERY, "/dns-query")]
    assert peer.answer(stream) == ANSWER
    assert peer.headers(stream) == {
        b":status": b"200",
        b"content-type": b"application/dns-message",
        b"content-length": b"%d" % len(ANSWER),
        b"cache-control": b"max-age=60",
    }


@pytest.mark.parametrize("name", REFUSED)
@in_virtual_time
async def test_a_faulty_request_gets_a_status_and_costs_the_others_nothing(name):
    request, status = REFUSED[name]
    lab = Lab("h3", queries_per_session=2)
    lab.delay = 3
    peer = await lab.connect()
    before, faulty, after = peer.send(), peer.send(request), peer.send()
    await sleep(5)
    assert peer.headers(faulty)[b":status"] == b"%d" % status
    assert peer.answer(before) == peer.answer(after) == ANSWER
    assert (lab.outcomes, lab.endings, lab.gate.buffered_bytes) == ({"answered": 2}, [], 0)
    assert lab.ledger.limits["http_header_bytes"] == (status == 431)
    assert faulty in peer.ended and not peer.resets


@pytest.mark.parametrize("name", MALFORMED)
@in_virtual_time
async def test_a_malformed_request_gets_400_and_then_a_reset_and_its_credit_returns(name):
    lab = Lab("h3", queries_per_session=1)
    peer = await lab.connect()
    faulty, after = peer.send(MALFORMED[name]), peer.send()
    await sleep(1)
    assert (peer.headers(faulty)[b":status"], peer.resets) == (b"400", {faulty: ErrorCode.H3_MESSAGE_ERROR})
    assert peer.answer(after) == ANSWER
    assert (lab.outcomes, lab.endings, lab.gate.buffered_bytes) == ({"answered": 1}, [], 0)


@pytest.mark.parametrize("name", VIOLATIONS)
@in_virtual_time
async def test_a_violation_closes_the_connection_after_the_owed_answer(name):
    sending, code = VIOLATIONS[name]
    lab = Lab("h3")
    lab.delay = 1
    peer = await lab.connect()
    good = peer.send()
    await sleep(0.1)
    peer.send(**sending)
    await sleep(2)
    assert (peer.answer(good), peer.closure.error_code, lab.endings) == (ANSWER, code, ["protocol_error"])


@in_virtual_time
async def test_the_settings_announce_the_header_limit_and_no_dynamic_table():
    peer = await Lab("h3", http_header_bytes=2000).connect()
    (settings,) = control_frames(peer, FrameType.SETTINGS)
    assert parse_settings(settings) == {Setting.MAX_FIELD_SECTION_SIZE: 2000}


@in_virtual_time
async def test_shutdown_sends_goaway_twice():
    lab = Lab("h3")
    lab.delay = 1
    peer = await lab.connect()
    peer.send(), peer.send()
    await lab.gate.shut_down(10)
    await sleep(1)
    goaways = control_frames(peer, FrameType.GOAWAY)
    assert [Buffer(data=payload).pull_uint_var() for payload in goaways] == [2**62 - 4, 8]


@in_virtual_time
async def test_after_the_clients_goaway_its_answers_are_delivered():
    lab = Lab("h3")
    lab.delay = 2
    peer = await lab.connect()
    peer.send(encode_frame(FrameType.GOAWAY, b"\0"), stream=2, end=False)
    stream = peer.send()
    await sleep(3)
    assert (peer.answer(stream), peer.closure.error_code, lab.endings) == (ANSWER, ErrorCode.H3_NO_ERROR, ["goaway"])
