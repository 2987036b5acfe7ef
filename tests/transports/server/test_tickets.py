"""Ticket keys, with clients of the system's OpenSSL."""

import copy
import gc
import ssl
import weakref
from types import SimpleNamespace

import pytest

from tests.support.clients.tls import Tls, tls_context
from tests.support.quic_lab import credentials
from transports.server import tickets
from transports.server.quic.ticket_cipher import TicketCipher
from transports.server.tickets import TICKET_SECONDS, TicketKeys
from transports.server.tls import ServerTls


@pytest.fixture
def clock(monkeypatch):
    """That of the keys alone: to OpenSSL no ticket gets old, so only a missing key can refuse one."""
    clock = SimpleNamespace(periods=0)
    clock.time = clock.monotonic = lambda: (1000.5 + clock.periods) * TICKET_SECONDS
    monkeypatch.setattr(tickets, "time", clock)
    return clock


@pytest.fixture(params=[ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def connect(request):
    def handshake(server, earlier=None):
        client = Tls(tls_context(None, "dot", version=request.param), earlier and earlier.session)
        session = server.accept((b"dot",))
        for _ in range(3):
            session.decrypt(client.encrypt(b""))
            client.decrypt(session.output())
        assert session.established and client.established
        return client.ssl

    return handshake


def worker_of(server):
    """As a fork gives it."""
    other = ServerTls(server.credentials)
    other.tickets = copy.copy(server.tickets)
    return other


def test_workers_change_keys_together_and_forget_old_ones(clock, connect):
    server = ServerTls(credentials())
    server.tickets.prepare_for_workers()
    idle, first = worker_of(server), connect(server)
    first_key = weakref.ref(server.tickets.context())
    clock.periods = 1
    assert connect(idle, first).session_reused
    clock.periods = 2
    second = connect(server)
    assert connect(idle, second).session_reused
    assert not connect(idle, first).session_reused and not connect(server, first).session_reused
    gc.collect()
    assert first_key() is None


def test_keys_go_on_changing_in_each_worker_once_the_shared_ones_are_used_up(clock, connect):
    server = ServerTls(credentials())
    server.tickets.prepare_for_workers()
    other = worker_of(server)
    clock.periods = 90 * 12 - 1
    assert connect(other, connect(server)).session_reused
    clock.periods += 1
    own = connect(server)
    assert connect(server, own).session_reused and not connect(other, own).session_reused
    clock.periods += 2
    assert not connect(server, own).session_reused


@pytest.mark.parametrize(("periods", "holds"), [(-1, True), (0, True), (1, True), (2, False)])
def test_machines_share_quics_keys_through_a_secret(clock, periods, holds):
    def keys(secret):
        machine = TicketKeys()
        machine.shared = secret
        return machine.current()

    first = keys(b"secret")[0]
    clock.periods = periods
    assert (first in keys(b"secret")) == holds
    assert first not in keys(b"other") and first not in keys(b"")


def test_a_ticket_outlasts_a_renewal_but_not_a_new_wish_for_certificates(connect):
    first = connect(server := ServerTls(credentials()))
    server.renew(credentials())
    assert connect(server, first).session_reused
    server.asks_for_certificate = True
    assert not connect(server, first).session_reused
    assert connect(server, connect(server)).session_reused


def test_quics_tickets_follow_the_same_keys(clock):
    keys = TicketKeys()
    sealed, first = TicketCipher(keys, "test").encrypt(b"content"), keys.current()[0]
    clock.periods = 0.9
    assert TicketCipher(keys, "test").decrypt(sealed) == b"content" and keys.current()[0] != first
    clock.periods = 2
    assert first not in keys.current()
