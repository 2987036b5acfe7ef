import asyncio
import errno
import os
import socket
from functools import partial

import dns.message
import pytest

from boundary.exchange import Cause, Failure, ask
from tests.support.programs import PATIENCE, free_port
from tests.support.scripted import until
from tests.support.upstream import address_of, standard_reply
from transports.client import ports
from transports.client.addresses import NamedExchange
from transports.client.plain import dial


async def once(exchange, name="a.example", rdtype="A", seconds=PATIENCE):
    query = dns.message.make_query(name, rdtype, id=77)
    deadline = asyncio.get_running_loop().time() + seconds
    outcome = await ask(exchange, query.to_wire(), deadline, lambda wire: query.is_response(parse(wire)))
    return parse(outcome) if isinstance(outcome, bytes) else outcome


def parse(wire):
    return dns.message.from_wire(wire)


@pytest.fixture
def listener():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        sock.setblocking(False)
        yield sock


async def test_ports_and_ids_vary_and_only_the_true_reply_is_taken(listener):
    sources, ids = [], []
    for _ in range(30):
        work = asyncio.create_task(once(dial(*listener.getsockname())))
        wire, peer = await asyncio.get_running_loop().sock_recvfrom(listener, 512)
        query = parse(wire)
        sources.append(peer[1])
        ids.append(query.id)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as stranger:
            stranger.sendto(dns.message.make_response(query).to_wire(), peer)
        for name, message_id in [("a.example", query.id ^ 1), ("b.example", query.id)]:
            listener.sendto(dns.message.make_response(dns.message.make_query(name, "A", id=message_id)).to_wire(), peer)
        listener.sendto(b"", peer)
        listener.sendto(standard_reply(query).to_wire(), peer)
        reply = await work
        assert (reply.id, reply.answer[0][0].address) == (77, address_of("a.example"))
    for values in (sources, ids):
        assert len(set(values)) > 25
        assert values != sorted(values)


@pytest.mark.parametrize(("stream", "requests"), [(False, 2), (True, 1)])
async def test_a_large_answer_comes_over_tcp_and_leaves_no_descriptor(upstream, stream, requests):
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    reply = await once(dial("127.0.0.1", upstream.port, stream=stream), "big.example", "TXT")
    assert (len(reply.answer[0]), len(upstream.queries)) == (190, requests)
    await until(lambda: len(os.listdir("/dev/fd")) <= before)  # noqa: PTH208


async def test_many_at_once_get_their_own_replies_and_leave_no_descriptor(upstream):
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    names = [f"n{number}.example" for number in range(40)]
    for _ in range(2):
        replies = await asyncio.gather(*(once(dial("127.0.0.1", upstream.port), name) for name in names))
        assert [reply.answer[0][0].address for reply in replies] == [address_of(name) for name in names]
    await until(lambda: len(os.listdir("/dev/fd")) <= before)  # noqa: PTH208


async def test_silence_is_a_timeout(listener):
    outcomes = await asyncio.gather(*(once(dial(*listener.getsockname()), seconds=each) for each in (0.05, 0.3)))
    assert outcomes == [Failure(Cause.TIMEOUT)] * 2


@pytest.mark.parametrize("stream", [False, True])
async def test_a_closed_port_is_unreachable(stream):
    assert await once(dial("127.0.0.1", free_port(), stream=stream)) == Failure(Cause.UNREACHABLE, "Connection refused")


@pytest.mark.parametrize(("code", "cause"), [(errno.EMFILE, Cause.EXHAUSTED), (errno.ENETUNREACH, Cause.UNREACHABLE)])
async def test_a_send_that_fails_is_reported_at_once(code, cause, monkeypatch):
    def refuse(*_):
        raise OSError(code, "refused by the test")

    monkeypatch.setattr(socket, "SocketType", refuse)
    outcomes = []
    dial("127.0.0.1", free_port()).send(bytes(12), 0, bool, outcomes.append)
    assert outcomes == [Failure(cause, os.strerror(code))]


async def test_a_repeat_comes_from_the_same_socket_and_ends_with_the_request(listener):
    loop, outcomes = asyncio.get_running_loop(), []
    request = dial(*listener.getsockname()).send(b"ID" + bytes(10), loop.time() + PATIENCE, bool, outcomes.append)
    request.repeat()
    first, second = [await loop.sock_recvfrom(listener, 512) for _ in range(2)]
    assert first == second
    listener.sendto(*first)
    await until(lambda: outcomes)
    request.repeat()
    assert outcomes == [b"ID" + bytes(10)]
    with pytest.raises(BlockingIOError):
        listener.recv(512)


@pytest.mark.parametrize("named", [False, True])
async def test_abandoned_requests_hold_few_sockets_and_the_others_are_still_heard(listener, monkeypatch, named):
    async def find():
        return ["127.0.0.1"], 60

    monkeypatch.setattr(ports, "MOST_ABANDONED", 2)
    loop, exchange, outcomes = asyncio.get_running_loop(), dial(*listener.getsockname()), {}
    if named:
        exchange = NamedExchange(find, lambda _, exchange=exchange: exchange, encrypted=False)
    for number in range(6):
        request = exchange.send(bytes(12), loop.time() + PATIENCE, bool, partial(outcomes.__setitem__, number))
        received = await loop.sock_recvfrom(listener, 512)
        if number:
            request.abandon()
        else:
            awaited = received
    assert outcomes == dict.fromkeys([1, 2, 3], Failure(Cause.EXHAUSTED))
    for each in (awaited, received):
        listener.sendto(*each)
    await until(lambda: len(outcomes) == 5)
    assert outcomes[0] == outcomes[5] == bytes(12)


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
async def test_a_socket_that_serves_again_has_a_new_port_and_nothing_from_the_old(family, host, monkeypatch):
    monkeypatch.setattr(ports, "SWEEP", PATIENCE)
    loop, outcomes, peers, sockets = asyncio.get_running_loop(), asyncio.Queue(), [], []
    monkeypatch.setattr(ports, "connect", lambda sock, *place: (sockets.append(sock), sock.connect(place)))
    monkeypatch.setattr(os, "urandom", bytes)  # so that a stale reply has the right ID
    monkeypatch.setattr(ports, "_IDS", [])
    with socket.socket(family, socket.SOCK_DGRAM) as server:
        server.bind((host, 0))
        for number in range(30):
            dial(host, server.getsockname()[1]).send(bytes(12), loop.time() + PATIENCE, bool, outcomes.put_nowait)
            peers.append(server.recvfrom(512)[1])
            for _ in range(2 if number == 20 else 1):
                server.sendto(number.to_bytes(12), peers[-1])
            assert await outcomes.get() == number.to_bytes(12)
    assert len(set(sockets)) == 2
    assert len(set(peers)) > 25


async def test_a_spare_socket_outlasts_a_sweep_and_closes_once_no_request_comes(listener, monkeypatch):
    monkeypatch.setattr(ports, "SWEEP", PATIENCE)
    loop, outcomes, sockets = asyncio.get_running_loop(), [], []
    monkeypatch.setattr(ports, "connect", lambda sock, *place: (sockets.append(sock), sock.connect(place)))
    dial(*listener.getsockname()).send(bytes(12), loop.time() + 2 * PATIENCE, bool, outcomes.append)
    listener.sendto(*await loop.sock_recvfrom(listener, 512))
    await until(lambda: outcomes)
    ports.running_ports()._sweep()
    assert sockets[0].fileno() >= 0
    ports.running_ports()._sweep()
    assert sockets[0].fileno() < 0
