"""Ticket keys, with clients of the system's OpenSSL. This also guards our writing into OpenSSL's own structure."""

import copy
import ssl
from types import SimpleNamespace

import pytest

from tests.support.clients.tls import Tls, tls_context
from tests.support.quic_lab import credentials
from transports.server import context_key, tickets
from transports.server.quic.seal import Seal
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
def visit(request):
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


def machine(secret):
    server = ServerTls(credentials())
    server.tickets.shared = secret
    return server


def test_workers_change_keys_together_and_forget_old_ones(clock, visit):
    server = ServerTls(credentials())
    idle, first = worker_of(server), visit(server)
    clock.periods = 1
    second = visit(server)
    assert visit(server, first).session_reused
    clock.periods = 2
    assert visit(idle, second).session_reused
    assert not visit(idle, first).session_reused and not visit(server, first).session_reused


@pytest.mark.parametrize("visit", [ssl.TLSVersion.TLSv1_3], indirect=True)
def test_a_session_that_resumes_with_an_old_key_gets_a_ticket_of_the_new(clock, visit):
    last = visit(server := ServerTls(credentials()))
    for _ in range(4):
        clock.periods += 1
        last = visit(server, last)
        assert last.session_reused


@pytest.mark.parametrize(("periods", "holds"), [(-1, True), (0, True), (1, True), (2, False)])
def test_machines_share_keys_through_a_secret(clock, visit, periods, holds):
    first = visit(machine(b"secret"))
    clock.periods = periods
    assert visit(machine(b"secret"), first).session_reused == holds
    assert not visit(machine(b"other"), first).session_reused and not visit(machine(b""), first).session_reused


def test_a_ticket_outlasts_a_renewal_but_not_a_new_wish_for_certificates(visit):
    first = visit(server := ServerTls(credentials()))
    server.renew(credentials())
    assert visit(server, first).session_reused
    server.asks_for_certificate = True
    assert not visit(server, first).session_reused


def test_quics_tickets_follow_the_same_keys(clock):
    keys = TicketKeys()
    sealed, first = Seal(keys, "test").close(b"content"), keys.current()[0]
    clock.periods = 0.9
    assert Seal(keys, "test").open(sealed) == b"content" and keys.current()[0] != first
    clock.periods = 2
    assert first not in keys.current()


@pytest.mark.parametrize(
    "change",
    [
        {"SEARCHED_BYTES": 400},  # the name is elsewhere
        {"NAME_BYTES": 8},  # what follows it is no pointer
        {"KEY_BYTES": 64},  # the key has another size
        {"_ticket_of": lambda context, real=context_key._ticket_of: real(context)[:-1]},  # the MAC is wrong
    ],
    ids=lambda change: next(iter(change)),
)
def test_with_another_layout_of_openssl_nothing_is_written_and_nobody_resumes(monkeypatch, caplog, visit, change):
    monkeypatch.setattr(context_key, "_offset", context_key._offset.__wrapped__)
    for name, value in change.items():
        monkeypatch.setattr(context_key, name, value)
    server = ServerTls(credentials())
    assert not visit(server, visit(server)).session_reused
    assert server._ticket_key._name is None and "cannot be resumed" in caplog.text
