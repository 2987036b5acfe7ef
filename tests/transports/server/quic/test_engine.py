"""Fails when the private parts of aioquic that the engine uses change. The other files here test their effects."""

import ast
import inspect

import pytest
from aioquic.h3.connection import H3Connection
from aioquic.quic.connection import QuicConnection
from aioquic.quic.recovery import QuicPacketPacer, QuicPacketRecovery

from transports import quic_engine as engine

OVERRIDES = [
    (engine.QuicServerEngine, QuicConnection, "_initialize"),
    (engine.QuicServerEngine, QuicConnection, "_payload_received"),
    (engine.QuicServerEngine, QuicConnection, "_write_connection_limits"),
    (engine.QuicServerEngine, QuicConnection, "_replenish_connection_ids"),
    (engine.QuicServerEngine, QuicConnection, "_write_stream_frame"),
    (engine.QuicServerEngine, QuicConnection, "_handle_padding_frame"),
    (engine.QuicClientEngine, QuicConnection, "_initialize"),
    (engine.ControlStreams, H3Connection, "_get_local_settings"),
    (engine.Recovery, QuicPacketRecovery, "_on_packets_lost"),
    (engine._Pacer, QuicPacketPacer, "update_rate"),
]


@pytest.mark.parametrize(("ours", "theirs", "name"), OVERRIDES)
def test_what_we_override_is_still_there(ours, theirs, name):
    assert list(inspect.signature(vars(ours)[name]).parameters) == list(
        inspect.signature(vars(theirs)[name]).parameters
    )


@pytest.mark.parametrize(
    "name",
    [
        "_ack_delay",
        "_logger",
        "_handshake_deadline",
        "_pacer",
        "_local_active_connection_id_limit",
        "_local_initial_source_connection_id",
    ],
)
def test_what_we_assign_is_still_read(name):
    """An assignment to a name that has gone would fail silently."""
    nodes = ast.walk(ast.parse(inspect.getsource(inspect.getmodule(QuicConnection))))
    assert any(
        isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Load) for node in nodes
    )


@pytest.mark.parametrize(("kind", "packets"), [(QuicPacketPacer, 1), (engine._Pacer, 16)])
def test_on_a_fast_path_only_our_pacer_lets_a_burst_through_in_one_tick(kind, packets):
    pacer = kind(max_datagram_size=1200)
    pacer.update_rate(congestion_window=120000, smoothed_rtt=0)
    sent = 0
    while sent < 16 and pacer.next_send_time(now=1) is None:
        pacer.update_after_send(now=1)
        sent += 1
    assert sent == packets
