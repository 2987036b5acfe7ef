"""Byte streams, HTTP heads, proxies' headers and QUIC's first packets."""

import asyncio
import struct
from contextlib import suppress
from ipaddress import ip_address, ip_network

import h2.exceptions
import hpack
from aioquic.h3.connection import FrameType, encode_frame
from hyperframe import frame as frames
from pylsqpack import Encoder

from boundary.gate import Gate
from boundary.items import Client
from boundary.settings import SessionLimits, SessionTimes
from boundary.states import Ending
from tests.parsers.targets import target
from tests.simulation.loop import SimulatedLoop
from tests.simulation.sockets import Listening, Peer
from tests.support.clients import make_client
from tests.support.clients.base import MEDIA_TYPE, PATH, framed, pseudo_headers
from transports import framing, h2_engine
from transports.endpoint import parse_server
from transports.http_fields import Malformed
from transports.server import doh, proxy
from transports.server.frontend import Frontend
from transports.server.listen import listen
from transports.server.quic import http3, packets
from transports.server.quic.application import ProtocolViolation

QUERY = bytes.fromhex("0000 0100 0001 0000 0000 0000 03777777 00 0001 0001")
PROXIES = [ip_network("10.0.0.0/8")]
POST = [*pseudo_headers(b"POST", PATH), (b"content-type", MEDIA_TYPE)]
TIMES, LIMITS = SessionTimes(), SessionLimits(queries_per_session=4)


@target(b"\1" + framed(QUERY) * 3 + b"\0", b"\0\0\0\0\1")
def length_prefixes(data):
    limit, data = int.from_bytes(data[:1]), data[1:]
    messages, rest = framing.split(data, limit)
    assert b"".join(map(framed, messages)) + rest == data
    assert len(messages) == limit or (len(messages) < limit and len(rest) < 2 + int.from_bytes(rest[:2]))


def served(scheme, pieces):
    """Gives the pieces to a real listener, and then FIN. Returns the queries that it accepted."""
    accepted = []

    async def echo(gate):
        while batch := await gate.queries.get():
            session, queries = batch
            accepted.extend(wire for _, wire, _ in queries)
            session.deliver([(ticket, wire, 0) for ticket, wire, _ in queries])

    async def main():
        gate, sock = Gate(TIMES, LIMITS), Listening(("198.51.100.53", 53))
        core = asyncio.create_task(echo(gate))
        listener = await listen(parse_server(f"{scheme}://198.51.100.53"), sock, Frontend(gate=gate))
        connection = sock.connect(Peer("192.0.2.1"))
        for piece in pieces:
            connection.feed(piece)
            await asyncio.sleep(0.001)
        connection.feed_fin()
        await asyncio.sleep(60)
        assert connection.closed and not (gate.sessions or gate.ledger.pending or gate.buffered_bytes)
        assert (scheme, Ending.INTERNAL_ERROR) not in gate.ledger.endings
        listener.close()
        gate.queries.put_nowait(None)
        await core

    SimulatedLoop().run(main())
    return accepted


def _cut(data):
    """Into pieces of the size that the first byte gives, though not too many."""
    size = max(1 + int.from_bytes(data[:1]), len(data) // 20)
    return [data[at : at + size] for at in range(1, len(data), size)]


def _conversation(kind, *more):
    client = make_client(kind)
    client.ask(QUERY)
    client.ask(QUERY, method="GET")
    for each in more:
        client.write(each if isinstance(each, bytes) else each.serialize())
    client.ask(QUERY)
    return b"".join(client.outgoing(0))


@target(b"\7" + framed(QUERY) * 6 + framed(b"junk") + framed(QUERY))
def tcp_session(data):
    assert served("tcp", _cut(data)) == list(filter(framing.is_query, framing.split(data[1:])[0]))


_CHUNKED = (
    b"POST http://h/dns-query HTTP/1.1\r\nhost: h\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n" % MEDIA_TYPE
)
_CHUNKED += b"expect: 100-continue\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(QUERY), QUERY)


@target(b"\x40" + _conversation("http1"), b"\x20" + _conversation("http1", _CHUNKED))
def http1_session(data):
    """However the bytes are cut, the same queries are accepted."""
    assert served("http", _cut(data)) == served("http", [data[1:]])


_HEAD = hpack.Encoder().encode(POST)
ORIGIN_FRAME = bytes.fromhex("000000 0c 00 00000000")
_RARE_FRAMES = (
    frames.HeadersFrame(3, _HEAD[:9], flags=["PRIORITY", "PADDED"], pad_length=2, depends_on=1),
    frames.ContinuationFrame(3, _HEAD[9:], flags=["END_HEADERS"]),
    frames.DataFrame(3, QUERY, flags=["PADDED"], pad_length=3),
    frames.HeadersFrame(3, b"", flags=["END_HEADERS", "END_STREAM"]),
)
_CONTROL_FRAMES = (
    frames.RstStreamFrame(1, 8),
    frames.WindowUpdateFrame(0, 9),
    frames.WindowUpdateFrame(3, 9),
    frames.SettingsFrame(0, {4: 5, 5: 20000, 1: 0}),
    frames.PriorityFrame(9, 1),
    frames.PingFrame(0),
    frames.GoAwayFrame(0),
)


@target(
    b"\x40" + _conversation("h2c").removeprefix(h2_engine.PREFACE),
    b"\xff" + _conversation("h2c", *_CONTROL_FRAMES).removeprefix(h2_engine.PREFACE),
    b"\x40" + _conversation("h2c", ORIGIN_FRAME).removeprefix(h2_engine.PREFACE),
    b"\x09" + b"".join(frame.serialize() for frame in (frames.SettingsFrame(0), *_RARE_FRAMES)),
)
def http2_session(data):
    assert all(map(framing.is_query, served("http", [h2_engine.PREFACE, *_cut(data)])))


_RESPONSE = (
    frames.SettingsFrame(0),
    frames.HeadersFrame(1, hpack.Encoder().encode([(":status", "200")]), flags=["END_HEADERS"]),
    frames.GoAwayFrame(0, 1),
    frames.DataFrame(1, QUERY, flags=["END_STREAM"]),
)


@target(b"".join(frame.serialize() for frame in _RESPONSE), frames.SettingsFrame(0).serialize() + ORIGIN_FRAME)
def http2_upstream(data):
    engine = h2_engine.Engine()
    engine.initiate_connection()
    engine.send_headers(1, POST, end_stream=True)
    with suppress(h2.exceptions.ProtocolError):
        list(engine.events(data))
    assert len(engine._unread) + engine._block_bytes <= len(data) + 2**16


@target(_HEAD, hpack.Encoder().encode(POST * 2, huffman=False), b"\x3f\xe1\x1f\x82", b"\x40")
def header_block(block):
    """The Rust decoder never panics, and agrees with the Python one."""
    try:
        ours = h2_engine.ServerEngine(1, 16384).decoder.decode(block)
    except h2.exceptions.ProtocolError:
        return
    with suppress(hpack.HPACKError):
        assert ours == hpack.Decoder().decode(block, raw=True)


@target(
    b"GET\n/dns-query?ct&dns=AAABAAABAAAAAAAAA3d3dwAAAQAB%3D\n0\n\n",
    b"POST\n/dns-query/kids\n21\n%b; charset=x\n%b" % (MEDIA_TYPE, QUERY),
)
def doh_request(data):
    *values, body = (data.split(b"\n", 4) + [b""] * 4)[:5]
    headers = list(zip((b":method", b":path", b"content-length", b"content-type"), values, strict=True))
    frontend = Frontend(gate=None, doh_groups=frozenset({"kids"}))
    try:
        request = doh.DohRequest(headers, Client("192.0.2.1", "https"), parse_server("https://h"), frontend)
        request.add(body)
        assert framing.is_query(request.message()) and request.client.path in ("/dns-query", "/dns-query/kids")
    except doh.HttpRefusal as refusal:
        assert refusal.status in (400, 404, 405, 413, 415)


def proxy_header(address, extensions=b""):
    packed = ip_address(address).packed
    body = packed + bytes(len(packed) + 4) + extensions
    return proxy.SIGNATURE + struct.pack("!BBH", 0x21, 0x11 if len(packed) == 4 else 0x21, len(body)) + body


@target(proxy_header("192.0.2.1") + QUERY, proxy_header("2001:db8::1", b"\4\0\1x"), proxy.SIGNATURE + b"\x20\0\0\0")
def proxy_protocol(data):
    try:
        header = proxy.read_header(data)
    except ValueError:
        return
    length = 16 + int.from_bytes(data[14:16])
    assert (header is None) == (len(data) < length)
    if header:
        address, rest = header
        assert rest == data[length:] and proxy.read_header(data[: length - 1]) is None
        assert address is None or data.startswith(ip_address(address).packed, 16)


@target(b'for=192.0.2.1;proto=https, For="[2001:db8::1]:80";by=_x\n2001:db8::1, 10.0.0.1', b"\n192.0.2.1:80")
def forwarded_headers(data):
    headers = [each for each in zip((b"forwarded", b"x-forwarded-for"), data.split(b"\n"), strict=False) if each[1]]
    try:
        address = proxy.forwarded_client(headers, PROXIES)
    except ValueError:
        return
    assert address is None or (address == str(ip_address(address)) and "%" not in address)


@target(encode_frame(FrameType.HEADERS, Encoder().encode(0, POST)[1]) + b"\x21\0" + encode_frame(FrameType.DATA, QUERY))
def http3_request(data):
    with suppress(Malformed, doh.HttpRefusal, ProtocolViolation):
        head, body = http3._split(data)
        assert len(head) + len(body) < len(data)
        assert b":method" in dict(http3._decode(head, 16384))


@target(b"\xc0\0\0\0\1\x08" + bytes(8) + b"\0\0\x41\0", b"\xc0\1\2\3\4\x08" + bytes(8) + b"\4abcd")
def quic_opening(start):
    data = start.ljust(1200, b"\0")
    assert len(packets.destination(start)) <= 255
    if packets.could_open(data):
        if reply := packets.version_negotiation(data):
            assert len(reply) < len(data)
        else:
            header = packets.initial_header(data)
            assert header is None or header.packet_length <= len(data)
            assert data.endswith(packets.without_spent_initial(data))
