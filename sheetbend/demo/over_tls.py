"""The same session over a real TLS connection on loopback, which the client half-closes with close_notify."""

import asyncio
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import dns.message

from sheetbend.base.errors import UserError
from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.clients.session import SentQuery
from sheetbend.bench.plan import ClientEnding, Destination
from sheetbend.bench.questions import LOOPBACK
from sheetbend.bench.server import free_port
from sheetbend.config.state_dir import CA_FILE
from sheetbend.control.tls.credentials import to_pem
from sheetbend.control.tls.selfmade import self_made
from sheetbend.demo.resolving import number_of, query, running_server
from sheetbend.demo.script import PATIENCE, Conversation, SceneLog, Script
from transports.endpoint import Endpoint, parse_server


async def _call(script: Script, endpoint: Endpoint, folder: Path, input_ended: Callable[[], bool]) -> SceneLog:
    """Plays the client, which is the same for both servers. After its close_notify it reads until the server closes."""

    def outcome(_: SentQuery, answer: bytes | str) -> None:
        if isinstance(answer, bytes):
            script.answered(number_of(answer))

    def send(number: int) -> None:
        client.ask(query(number), time.monotonic())
        client.flush()

    try:
        client = await Dialer(Destination(endpoint, LOOPBACK, folder / CA_FILE, timeout=PATIENCE)).open(outcome)
    except SessionError as error:
        raise UserError(f"the demo cannot connect over loopback: {error}") from None
    with closing(client):
        end_input = partial(client.end, ClientEnding.CLOSE_NOTIFY)
        return await script.play(Conversation(send, end_input, input_ended, lambda: not client.usable))


async def without_boundary(folder: Path) -> SceneLog:
    """Plays against a server that finishes its work. asyncio has ended the session by then, and drops the answers."""
    script, input_ended = Script(), asyncio.Event()

    async def serve(wire: bytes, writer: asyncio.StreamWriter) -> None:
        await script.work(number_of(wire))
        writer.write(dns.message.make_response(dns.message.from_wire(wire)).to_wire(prepend_length=True))

    async def application(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            async with asyncio.TaskGroup() as group:
                with suppress(asyncio.IncompleteReadError, ConnectionError):
                    while wire := await reader.readexactly(int.from_bytes(await reader.readexactly(2))):
                        group.create_task(serve(wire, writer))
                input_ended.set()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (folder / "demo.pem").write_bytes(to_pem(self_made(folder, (), datetime.now(UTC))))
    context.load_cert_chain(folder / "demo.pem")
    endpoint = Endpoint("tls", LOOPBACK, free_port())
    with closing(await asyncio.start_server(application, LOOPBACK, endpoint.port, ssl=context)):
        return await _call(script, endpoint, folder, input_ended.is_set)


async def with_boundary(folder: Path) -> SceneLog:
    script = Script()
    async with running_server(script, folder) as server:
        sessions, endpoint = server.gate.sessions, parse_server(server.urls[0])
        return await _call(script, endpoint, folder, lambda: not any(each.accepting for each in sessions))
