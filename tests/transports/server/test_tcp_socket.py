"""Real sockets on both event loops, which report a reset in different ways."""

import asyncio
import os
import socket
import struct
from contextlib import asynccontextmanager
from ipaddress import ip_network

import pytest
import uvloop

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from tests.support.queries import query
from transports.endpoint import parse_server
from transports.framing import frame
from transports.server.frontend import Frontend
from transports.server.listen import listen
from transports.server.proxy import SIGNATURE
from transports.server.settings import ProxySettings
from transports.server.tcp_socket import TcpSocket

pytestmark = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])

QUERY = frame(query("example.com"))


async def until(condition):
    async with asyncio.timeout(5):  # shorter than any deadline of a session
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


@asynccontextmanager
async def connected(**options):
    gate, sock = Gate(SessionTimes(), SessionLimits()), socket.create_server(("127.0.0.1", 0))
    listener = await listen(parse_server("tcp://127.0.0.1"), sock, Frontend(gate=gate, **options))
    with socket.create_connection(sock.getsockname()) as client:
        yield gate, listener, client
    listener.close()
    await gate.shut_down(0)


@pytest.mark.parametrize(("data", "lost"), [(b"", 0), (QUERY[:5], 0), (QUERY, 1)], ids=["nothing", "a part", "a query"])
def test_a_reset_right_behind_input_ends_the_session(run, data, lost):
    async def main():
        async with connected() as (gate, _, client):
            await until(lambda: gate.sessions)
            client.sendall(data)
            reset(client)
            await until(lambda: not gate.tasks)
            assert gate.ledger.endings == {("tcp", "reset"): 1}
            assert gate.ledger.accepted == gate.ledger.undeliverable["reset"] == lost

    run(main())


def test_a_reset_right_behind_part_of_a_proxy_header_ends_the_connection(run):
    async def main():
        async with connected(proxy=ProxySettings(protocol_from=[ip_network("127.0.0.1")])) as (_, listener, client):
            await until(lambda: listener._proxied)
            client.sendall(SIGNATURE)
            reset(client)
            await until(lambda: not listener._proxied)

    run(main())


@pytest.mark.parametrize("reads", [True, False], ids=["the client reads", "it resets"])
def test_what_the_kernel_does_not_take_follows_in_order(run, reads):
    async def main():
        loop, data, received, calls = asyncio.get_running_loop(), os.urandom(300_000), b"", []
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
            accepted = server.accept()[0]
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
            sock = TcpSocket(accepted, loop)
            for part in data[:-10], data[-10:]:
                sock.send(part)
                assert sock.unsent
                sock.await_room(lambda: calls.append((sock.broken, sock.sent == len(data))))
            client.setblocking(False)
            while reads and len(received) < len(data):
                received += await loop.sock_recv(client, len(data))
            if not reads:
                reset(client)
            await until(lambda: calls)
            assert (calls, received) == ([(not reads, reads)], data * reads)
            sock.close()

    run(main())
