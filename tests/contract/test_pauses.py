"""Our own lateness is never held against anyone: the real program, stopped for longer than every deadline."""

import asyncio
import socket
import time

import psutil
import pytest
import uvloop

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from tests.contract.endings import EVERY, SESSIONS
from tests.support.clients import SCHEMES, make_client
from tests.support.clients.sockets import Connection
from tests.support.queries import ask_new, assert_answered, new_name, query
from tests.support.rig import Rig
from transports.endpoint import parse_server
from transports.server.frontend import Frontend
from transports.server.listen import listen

DEADLINE = 3
TIMES = dict.fromkeys(("idle_timeout", "handshake_timeout", "message_timeout", "write_timeout"), DEADLINE)


def test_a_stopped_server_reads_what_has_arrived_before_it_judges_any_deadline(tmp_path):
    limits = {"resolution_time": DEADLINE}
    with Rig(tmp_path, top=f"watchdog = {DEADLINE}", session=TIMES, limits=limits) as rig:
        family = [psutil.Process(rig.server.process.pid), rig.worker()]
        shaking = [rig.connect(kind, attended=False) for kind in ("dot", "h2")]  # they have not said hello yet
        rig.until(lambda: rig.counters().sessions_open == len(shaking))
        idle = [rig.connect(kind, attended=False) for kind in SESSIONS]
        waiting = [rig.connect(kind, attended=False) for kind in EVERY]
        halfway = rig.connect("tcp", attended=False)
        for connection in idle + waiting:
            connection.until(lambda connection=connection: connection.ready)
        halves = {halfway.ask(query(name := new_name())): name}
        (message,) = halfway.outgoing(0)
        halfway.socket.send(message[:9])
        rig.upstream.hold()
        flights = [(connection, ask_new(connection, 1)) for connection in waiting]
        while not all(rig.upstream.asked[name] for _, asked in flights for name in asked.values()):
            for connection in idle + waiting:
                connection.step(0.001)

        for process in family:
            process.suspend()
        try:
            rig.upstream.release()
            halfway.socket.send(message[9:])
            flights += [(halfway, halves), *((connection, ask_new(connection, 1)) for connection in idle + shaking)]
            time.sleep(DEADLINE + 0.2)
        finally:
            for process in family:
                process.resume()

        for connection, asked in flights:
            assert_answered(connection, asked)
        assert not {"handshake_timeout", "message_timeout"} & rig.counters().endings.keys()
        assert rig.worker() == family[1]


@pytest.mark.parametrize("kind", ["tcp", "http1"])
def test_a_query_that_arrives_during_a_long_turn_of_uvloop_is_answered(kind):
    """uvloop, unlike asyncio's own loop, then runs the idle timer before it reads."""

    async def main():
        loop, gate = asyncio.get_running_loop(), Gate(SessionTimes(idle_timeout=0.2), SessionLimits())
        sock = socket.create_server(("127.0.0.1", 0))
        sock.setblocking(False)
        listener = await listen(parse_server(f"{SCHEMES[kind]}://127.0.0.1"), sock, Frontend(gate=gate))
        ours, theirs = socket.socketpair()

        def pause():
            loop.remove_reader(ours)
            ask_new(connection, 1)
            time.sleep(0.3)

        with ours, theirs, Connection(make_client(kind, None), *sock.getsockname()) as connection:
            ask_new(connection, 1)
            session, queries = await gate.queries.get()
            session.deliver([(ticket, wire, 0) for ticket, wire, _ in queries])
            while session.pending:  # noqa: ASYNC110
                await asyncio.sleep(0)
            loop.add_reader(ours, pause)
            theirs.send(b".")
            async with asyncio.timeout(10):
                assert (await gate.queries.get())[0] is session
            assert session.ending is None
            listener.close()
            await gate.shut_down(loop.time())

    uvloop.run(main())


async def test_a_udp_listener_that_closes_leaves_no_query_in_its_socket():
    gate = Gate(SessionTimes(), SessionLimits())
    with socket.socket(type=socket.SOCK_DGRAM) as sock, socket.socket(type=socket.SOCK_DGRAM) as client:
        sock.bind(("127.0.0.1", 0))
        listener = await listen(parse_server("udp://127.0.0.1"), sock.dup(), Frontend(gate=gate))
        wire = query("a.example.")
        for _ in range(5000):
            client.sendto(wire, sock.getsockname())
        listener.close()
        await gate.shut_down(asyncio.get_running_loop().time())
        assert gate.ledger.accepted > 100
        with pytest.raises(BlockingIOError):
            sock.recv(1, socket.MSG_DONTWAIT)
