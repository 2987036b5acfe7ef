"""The private parts of h2, jh2 and pyOpenSSL that we use, and the behaviour that we work around.

When one of these fails after an upgrade, look at transports/h2_*.py or transports/server/tls.py.
"""

import inspect
from contextlib import suppress

import hpack
import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError
from hyperframe.frame import GoAwayFrame, HeadersFrame, SettingsFrame
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jh2 import _hazmat
from OpenSSL import SSL
from OpenSSL._util import ffi, lib

from tests.support.clients.base import PATH, pseudo_headers
from transports.h2_engine import PREFACE, Engine, ServerEngine
from transports.h2_headers import HeadersTooLarge

REQUEST = HeadersFrame(1, hpack.Encoder().encode(pseudo_headers(b"GET", PATH)), flags=["END_HEADERS", "END_STREAM"])
OPENING = SettingsFrame(0).serialize() + REQUEST.serialize()


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("_receive_goaway_frame", ["frame"]),
        ("_receive_headers_frame", ["frame"]),
        ("_terminate_connection", ["error_code"]),
        ("_stream_closed_by", ["stream_id"]),
        ("_begin_new_stream", ["stream_id", "allowed_ids"]),
    ],
)
def test_h2s_private_methods(method, parameters):
    assert list(inspect.signature(getattr(H2Connection(), method)).parameters) == parameters


def test_h2s_private_fields():
    engine = Engine()
    assert isinstance(engine._data_to_send, bytearray)
    for stream_id in range(1, 4 * Engine.MAX_CLOSED_STREAMS, 2):
        engine._closed_streams[stream_id] = None
    assert len(engine._closed_streams) == Engine.MAX_CLOSED_STREAMS


def test_h2_still_closes_everything_on_goaway_and_we_do_not():
    plain = H2Connection(H2Configuration(client_side=False))
    plain.initiate_connection()
    plain.receive_data(PREFACE + OPENING + GoAwayFrame(0).serialize())
    with pytest.raises(ProtocolError):
        plain.send_headers(1, [(":status", "200")])

    engine = ServerEngine(10, 1024)
    list(engine.requests(OPENING + GoAwayFrame(0).serialize()))
    engine.begin_response(1, b"\x88", False)
    assert engine.continue_response(1, b"answer") == b""
    assert engine.data_to_send().endswith(b"answer")


def test_h2_itself_accepts_the_frames_that_we_write_beside_it():
    client, engine = H2Connection(), ServerEngine(10, 1024)
    client.initiate_connection()
    client.send_headers(1, pseudo_headers(b"GET", PATH), end_stream=True)
    list(engine.requests(client.data_to_send().removeprefix(PREFACE)))
    engine.begin_response(1, b"\x88", False)
    assert len(engine.continue_response(1, bytes(70_000))) == 70_000 - 65_535
    events = client.receive_data(engine.data_to_send())
    assert sum(len(getattr(event, "data", b"")) for event in events) == 65_535


def frame(kind, flags, stream_id, payload=b""):
    return (len(payload) << 8 | kind).to_bytes(4) + bytes([flags]) + stream_id.to_bytes(4) + payload


WINDOWS = st.sampled_from([0, 1, 100, 2**20, 2**31 - 65_536, 2**31 - 1, 2**31])
STEPS = st.one_of(
    st.sampled_from(["get", "post", frame(4, 1, 0), frame(7, 0, 0, bytes(8)), frame(6, 0, 0, bytes(8))]),
    st.sampled_from([10, 16_000, 70_000]),  # the size of an answer
    WINDOWS.map(lambda size: frame(4, 0, 0, b"\0\4" + size.to_bytes(4))),
    WINDOWS.map(lambda size: frame(8, 0, 0, size.to_bytes(4))),
)


@given(st.lists(STEPS, max_size=14))
def test_remembered_reactions_are_those_of_a_connections_own_h2(steps):
    def transcript(engine):
        seen, unanswered, stream_id = [], [], -1
        for step in [frame(4, 0, 0), *steps, frame(6, 0, 0, bytes(8))]:
            if isinstance(step, int):
                seen.append(unanswered and engine.respond(unanswered.pop(), b"\x88", bytes(step)))
                continue
            if isinstance(step, str):
                unanswered.append(stream_id := stream_id + 2)
                body = frame(0, 1, stream_id, bytes(12_000)) if step == "post" else b""
                step = frame(1, 4 if body else 5, stream_id, b"\x82\x84") + body
            try:
                seen += [list(map(type, each)) if isinstance(each, list) else each for each in engine.requests(step)]
            except ProtocolError as error:
                return seen, error.error_code
            seen.append(engine.data_to_send())
        return seen

    eager = ServerEngine(20, 1024)
    eager._connection()
    assert transcript(ServerEngine(20, 1024)) == transcript(eager)


fields = st.lists(st.tuples(st.binary(min_size=1, max_size=20), st.binary(max_size=200)), max_size=8)


@given(st.lists(fields, max_size=6), st.booleans())
def test_jh2_decodes_what_hpack_encodes(blocks, huffman):
    encoder, decoder = hpack.Encoder(), Engine().decoder
    for headers in blocks:
        assert decoder.decode(encoder.encode(headers, huffman=huffman)) == headers


# Bytes with a meaning in HPACK, so that the search gets past the first one.
blocks = st.lists(st.sampled_from(b"\x00\x01\x0f\x10\x20\x3f\x40\x7f\x80\x81\x82\xbe\xff") | st.integers(0, 255))


@settings(max_examples=300)
@given(st.lists(blocks.map(bytes), min_size=1, max_size=3))
@example([b""])
@example([b"\xff"])
@example([b"\x00\x01\x82"])
@example([b"\x3f" + b"\xff" * 20])
@example([b"\x00\x7f\xff\xff\xff\xff\x0f"])
@example([b"\x3f\xe1\xff\xff\x7f\x82"])
def test_jh2_meets_any_bytes_with_headers_or_a_protocol_error(blocks):
    """A panic in Rust would be a BaseException, which no session's handler catches."""
    decoder = Engine().decoder
    with suppress(ProtocolError):
        for block in blocks:
            assert all(type(name) is type(value) is bytes for name, value in decoder.decode(block))


@given(st.lists(st.binary(min_size=1, max_size=300), min_size=1, max_size=5), st.booleans(), st.binary(max_size=4))
def test_a_path_that_is_decoded_alone_is_the_one_in_the_whole_block(paths, huffman, stray):
    encoder, decoder = hpack.Encoder(), Engine().decoder
    for path in paths:
        headers = [(b":method", b"GET"), hpack.NeverIndexedHeaderTuple(b":path", path), (b"x", b"y")]
        block = encoder.encode(headers, huffman=huffman)
        assert decoder.other_path(block) in (path, None)
        assert not stray or decoder.other_path(block[:-1] + stray + block[-1:]) is None
        assert decoder.decode_request(block) == headers
    assert len(paths) == 1 or len(block) > 255 or decoder.other_path(block) == path


def test_jh2_itself_still_takes_any_padding():
    assert _hazmat.Decoder(1024).decode(b"\4\x81\x60", True)[0][1] == b"/"


def test_jh2_itself_still_panics_on_a_cut_block():
    with pytest.raises(BaseException, match="index out of bounds") as caught:
        _hazmat.Decoder(1024).decode(b"\xff", True)
    assert not isinstance(caught.value, Exception)


def test_jh2_bounds_what_a_small_block_expands_to():
    block = hpack.Encoder().encode([(b"x", b"y" * 1000)] * 100)
    assert len(block) < 1100
    with pytest.raises(HeadersTooLarge):
        Engine(header_bytes=16384).decoder.decode(block)


def test_jh2_bounds_its_table():
    """Without that, a client could make each of its sessions remember any number of fields."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 2**24
    with pytest.raises(ProtocolError):
        Engine(header_bytes=16384).decoder.decode(encoder.encode([(b"x", b"y")]))


def test_pyopenssls_private_parts():
    connection = SSL.Connection(SSL.Context(SSL.TLS_CLIENT_METHOD))
    connection.set_connect_state()
    assert ffi.typeof(connection._ssl) is ffi.typeof("SSL *")
    assert lib.SSL_get_error(connection._ssl, lib.SSL_do_handshake(connection._ssl)) == lib.SSL_ERROR_WANT_READ
    record = ffi.new("char[]", 1)
    assert lib.BIO_read(connection._from_ssl, record, 1) == 1
    assert ffi.buffer(record)[:] == b"\x16"
    assert lib.BIO_write(connection._into_ssl, b"\x16", 1) == 1
    assert all(hasattr(lib, name) for name in ("SSL_read", "SSL_write", "SSL_shutdown", "ERR_clear_error"))
