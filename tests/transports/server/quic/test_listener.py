"""Before a session: strangers' datagrams, Retry, tickets and certificates."""

import asyncio
import os
import random
import socket
from asyncio import sleep
from dataclasses import replace

import pytest
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.crypto import CryptoPair
from aioquic.quic.packet import QuicErrorCode, QuicProtocolVersion
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from tests.support.quic_lab import ANSWER, Lab, credentials, in_virtual_time
from transports.endpoint import parse_server
from transports.server.frontend import Frontend
from transports.server.listen import listen
from transports.server.quic.listener import CIPHER_SUITES
from transports.server.settings import ProxySettings
from transports.server.tickets import TICKET_SECONDS
from transports.server.tls import TLS13_CIPHERS, ServerTls

STRANGER = ("192.0.2.1", 1)


def first_flight(lab):
    """Of a client that says no more."""
    peer = lab.peer()
    peer.deaf = True
    return [data for data, _ in peer.quic.datagrams_to_send(0)]


async def answered(peer):
    stream = peer.send()
    await sleep(0.2)
    return peer.answer(stream) == ANSWER


@in_virtual_time
async def test_garbage_opens_nothing_harms_nothing_and_is_not_amplified(caplog):
    lab = Lab()
    peer = await lab.connect()
    chance = random.Random(0)
    initial = first_flight(lab)[0]
    garbage = [initial[:size] for size in range(0, 1200, 7)] + [chance.randbytes(size) for size in range(1300)]
    garbage += [initial[:at] + bytes([initial[at] ^ bit]) + initial[at + 1 :] for at in range(40) for bit in (1, 128)]
    garbage += [bytes([first]) + peer.quic._peer_cid.cid + chance.randbytes(first % 40) for first in range(256)]
    garbage += [b"\xc0\0\0\0\1\x08" + chance.randbytes(8) + bytes([0, 0, size]) + bytes(1200) for size in range(64)]
    for data in garbage:
        lab.sent.clear()
        lab.arrive(data, STRANGER)
        assert sum(map(len, lab.sent)) <= len(data)
    assert await answered(peer)
    assert (len(lab.gate.sessions), lab.endings, caplog.records) == (1, [], [])


@in_virtual_time
async def test_a_datagram_of_many_packets_that_do_not_decrypt_costs_one_set_of_keys(monkeypatch):
    lab, derived = Lab(), []
    setup = CryptoPair.setup_initial
    monkeypatch.setattr(CryptoPair, "setup_initial", lambda keys, **values: derived.append(setup(keys, **values)))
    lab.arrive((b"\xc0\0\0\0\1\x08" + bytes(8) + b"\0\0\x17" + bytes(23)) * 30, STRANGER)
    assert (len(derived), lab.sent, lab.gate.sessions) == (1, [], set())


@pytest.mark.parametrize("offered", [None, *([suite] for suite in CIPHER_SUITES)])
@in_virtual_time
async def test_each_cipher_suite_serves_and_resumes_and_ours_is_that_of_tls_over_tcp(offered):
    lab = Lab()
    first = await lab.connect(cipher_suites=offered)
    second = await lab.connect(cipher_suites=offered, session_ticket=first.tickets[0])
    assert first.handshake.cipher_suite.name == (offered[0].name if offered else TLS13_CIPHERS.decode().split(":")[0])
    assert second.handshake.session_resumed and await answered(second)


@pytest.mark.parametrize("whole", [True, False])
@in_virtual_time
async def test_half_a_hello_is_acknowledged_alone_only_if_the_rest_is_not_right_behind_it(whole):
    lab = Lab()
    first, second = first_flight(lab)
    for data in [first, second] if whole else [first]:
        lab.arrive(data, STRANGER)
    await sleep(0.001)
    assert (len(lab.sent[0]) == 1200) == whole


@in_virtual_time
async def test_a_client_of_another_version_is_offered_ours():
    lab = Lab()
    assert await answered(await lab.connect(original_version=QuicProtocolVersion.VERSION_2))
    lab.sent.clear()
    lab.arrive(b"\xc0\0\0\0\0" + bytes(1200), STRANGER)  # itself a version negotiation
    assert lab.sent == []


@in_virtual_time
async def test_an_unproven_address_gets_at_most_three_times_its_bytes_until_the_deadline():
    lab = Lab(tls=ServerTls(credentials(padding=9000)), handshake_timeout=15)
    flight = first_flight(lab)
    for data in flight:
        lab.arrive(data, STRANGER)
    await sleep(14)
    assert lab.endings == []
    await sleep(2)
    assert 0 < sum(map(len, lab.sent)) <= 3 * sum(map(len, flight))
    assert (lab.endings, lab.listener.connections.unproven) == (["handshake_timeout"], set())
    assert await answered(await lab.connect())


@in_virtual_time
async def test_under_load_a_client_proves_its_address_first():
    lab = Lab(quic_unproven=3)
    assert (await lab.connect()).quic._retry_count == 0
    for _ in range(10):
        lab.arrive(first_flight(lab)[0], STRANGER)
    assert len(lab.gate.sessions) == 1 + 3
    peer = await lab.connect()
    assert peer.quic._retry_count == 1
    assert await answered(peer)


@pytest.mark.parametrize("limit", ["sessions_per_client", "sessions", "handshakes"])
@in_virtual_time
async def test_a_forged_address_evicts_nobody_and_fills_no_limit(limit):
    lab = Lab(**{limit: 4})
    first = await lab.connect("192.0.2.1")
    for _ in range(10):
        lab.arrive(first_flight(lab)[0], STRANGER)
    second = await lab.connect("192.0.2.1")
    assert await answered(first) and await answered(second)
    assert lab.endings == []


@pytest.mark.parametrize(
    ("secret", "source", "wait", "sessions"),
    [
        (b"secret", "127.0.0.1", 0, 1),
        (b"other", "127.0.0.1", 0, 0),
        (b"secret", "127.0.0.2", 0, 0),
        (b"secret", "127.0.0.1", 31, 0),
    ],
)
@in_virtual_time
async def test_a_token_holds_in_any_worker_for_its_address_and_briefly(secret, source, wait, sessions):
    first, second = Lab(quic_unproven=0), Lab(quic_unproven=0, secret=secret)
    peer = first.peer()
    peer.deaf = True
    first.arrive(peer.quic.datagrams_to_send(0)[0][0], peer.address)
    peer.quic.receive_datagram(first.sent[0], first.getsockname(), 0)
    with_token = peer.quic.datagrams_to_send(0)[0][0]
    await sleep(wait)
    second.arrive(with_token, (source, 1))
    assert len(second.gate.sessions) == sessions


@in_virtual_time
async def test_with_no_room_a_client_is_refused_at_once():
    lab = Lab(sessions=1, exempt=())
    lab.delay = 5
    (await lab.connect()).send()
    refused = await lab.connect()
    await sleep(1)
    assert refused.closure.error_code == QuicErrorCode.CONNECTION_REFUSED


@in_virtual_time
async def test_a_closed_listener_serves_its_sessions_and_then_closes_the_socket():
    lab = Lab()
    old = await lab.connect()
    lab.listener.close()
    new = await lab.connect()
    await sleep(1)
    assert new.closure.error_code == QuicErrorCode.CONNECTION_REFUSED
    assert await answered(old) and not lab.closed
    await sleep(35)
    assert lab.closed


def test_a_handshake_that_outwaits_its_listener_writes_nothing_to_the_next_owner_of_the_descriptor():
    async def main():
        gate, sock, waiting = Gate(SessionTimes(), SessionLimits(exempt=())), socket.socket(type=socket.SOCK_DGRAM), []
        gate.handshake_queue.submit = lambda client, work, refuse: waiting.append(work)
        sock.bind(("127.0.0.1", 0))
        listener = await listen(
            parse_server("quic://127.0.0.1"), sock, Frontend(gate=gate, tls=ServerTls(credentials()))
        )
        quic, descriptor = QuicConnection(configuration=QuicConfiguration(alpn_protocols=["doq"])), sock.fileno()
        quic.connect(sock.getsockname(), 0)
        with (
            socket.socket(type=socket.SOCK_DGRAM) as client,
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname()) as bystander,
            server.accept()[0] as accepted,
        ):
            client.sendto(*quic.datagrams_to_send(0)[0])
            async with asyncio.timeout(5):
                while not waiting:  # noqa: ASYNC110
                    await sleep(0.005)
            listener.close()
            with socket.socket(fileno=os.dup2(accepted.fileno(), descriptor)) as successor:
                waiting[0]()
                successor.shutdown(socket.SHUT_WR)
                assert bystander.recv(2000) == b""

    asyncio.run(main())


@in_virtual_time
async def test_another_application_protocol_is_refused(caplog):
    lab = Lab()
    peer = await lab.connect(alpn_protocols=["h3"])
    await sleep(1)
    assert peer.closure.error_code == QuicErrorCode.CRYPTO_ERROR + 120  # no_application_protocol
    assert (lab.endings, caplog.records) == (["protocol_error"], [])


@pytest.mark.parametrize("scheme", ["quic", "h3"])
@in_virtual_time
async def test_another_worker_resumes_the_session_but_takes_no_early_data(scheme):
    (ticket,) = (await Lab(scheme).connect()).tickets
    assert ticket.max_early_data_size is None
    peer = Lab(scheme).peer(session_ticket=replace(ticket, max_early_data_size=0xFFFFFFFF))
    stream = peer.send()
    await sleep(1)
    assert (peer.handshake.session_resumed, peer.handshake.early_data_accepted) == (True, False)
    assert peer.answer(stream) == ANSWER
    assert len(peer.tickets) == 1


@pytest.mark.parametrize(
    ("options", "wait"), [({"secret": b"other"}, 0), ({"scheme": "h3"}, 0), ({}, TICKET_SECONDS + 1)]
)
@in_virtual_time
async def test_a_foreign_or_expired_ticket_gets_a_full_handshake(options, wait):
    (ticket,) = (await Lab().connect()).tickets
    await sleep(wait)
    peer = await Lab(**options).connect(session_ticket=ticket)
    assert not peer.handshake.session_resumed
    assert await answered(peer)


@pytest.mark.parametrize(
    "make_key", [lambda: ec.generate_private_key(ec.SECP384R1()), lambda: rsa.generate_private_key(65537, 2048)]
)
@in_virtual_time
async def test_a_renewed_certificate_serves_new_sessions_and_tickets_survive(make_key):
    lab = Lab()
    old = await lab.connect()
    lab.frontend.tls.renew(renewed := credentials(make_key()))
    assert (await lab.connect()).handshake.peer_certificates[0] == renewed.chain[0]
    assert (await lab.connect(session_ticket=old.tickets[0])).handshake.session_resumed
    assert await answered(old)


@in_virtual_time
async def test_a_p521_key_is_an_error_at_the_start_and_one_warning_at_a_renewal(caplog):
    unusable = credentials(ec.generate_private_key(ec.SECP521R1()))
    with pytest.raises(ValueError, match="cannot use a key on the curve secp521r1"):
        Lab(tls=ServerTls(unusable))
    lab = Lab()
    lab.frontend.tls.renew(unusable)
    assert await answered(await lab.connect()) and await answered(await lab.connect())
    assert caplog.text.count("keeps its old certificate") == 1


@in_virtual_time
async def test_a_proxy_names_the_client_in_each_datagram():
    lab = Lab()
    lab.frontend.proxy = ProxySettings(protocol_from=["127.0.0.1"])
    peer = lab.peer()
    peer.prefix = b"\r\n\r\n\0\r\nQUIT\n\x21\x12\0\x0c" + bytes([192, 0, 2, 7, 127, 0, 0, 1, 0, 1, 0, 1])
    assert await answered(peer)
    assert lab.asked[0][2].address == "192.0.2.7"
    assert (await lab.connect()).handshake is None
    assert lab.ledger.limits["proxy_protocol"]
