"""The real program, and clients whose QUIC is not aioquic."""

import asyncio
import subprocess
from collections import defaultdict

import dns.message
import pytest
from qh3.asyncio import QuicConnectionProtocol, connect
from qh3.h3.connection import H3Connection
from qh3.h3.events import DataReceived, HeadersReceived
from qh3.quic.configuration import QuicConfiguration

from tests.support.programs import PATIENCE, need, wait_until
from tests.support.quic_lab import POST
from tests.support.server import Server
from tests.support.upstream import address_of


@pytest.fixture(params=[64, 0], ids=["direct", "after Retry"])
def server(request, tmp_path, upstream):
    with Server(tmp_path, upstream.url, ("quic", "h3"), tables=f"[limits]\nquic_unproven = {request.param}") as running:
        yield running
    assert "Traceback" not in running.log


def test_kdig(server):
    command = [need("kdig", "knot-dnsutils"), "@127.0.0.1", "-p", str(server.ports["quic"]), f"+timeout={PATIENCE}"]
    command += [
        f"+tls-ca={server.ca_file}",
        "+tls-hostname=localhost",
        "+quic",
        "a.example.com",
        "big.example.com",
        "TXT",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert result.stdout.count("QUIC session") == 2
    assert address_of("a.example.com") in result.stdout
    assert "ANSWER: 190" in result.stdout


class Qh3(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._http = H3Connection(self._quic)
        self._events = defaultdict(asyncio.Queue)

    def quic_event_received(self, event):
        for item in self._http.handle_event(event):
            if isinstance(item, HeadersReceived | DataReceived):
                self._events[item.stream_id].put_nowait(item)

    async def ask(self, name):
        stream = self._quic.get_next_available_stream_id()
        self._http.send_headers(stream, list(POST.items()))
        self._http.send_data(stream, dns.message.make_query(name, "A", id=0).to_wire(), end_stream=True)
        self.transmit()
        item, body = await self._events[stream].get(), b""
        assert (b":status", b"200") in item.headers
        while not item.stream_ended:
            item = await self._events[stream].get()
            body += item.data
        return dns.message.from_wire(body).answer[0][0].address


async def test_qh3_gets_its_answers_even_through_sigterm(server, upstream):
    names = [f"name{number}.example.com" for number in range(20)]
    configuration = QuicConfiguration(alpn_protocols=["h3"], server_name="localhost", cafile=str(server.ca_file))
    async with (
        asyncio.timeout(PATIENCE),
        connect("127.0.0.1", server.ports["h3"], configuration=configuration, create_protocol=Qh3) as client,
    ):
        assert await client.ask("first.example.com") == address_of("first.example.com")
        upstream.hold()
        answers = asyncio.gather(*map(client.ask, names))
        await asyncio.to_thread(wait_until, lambda: len(upstream.asked) > len(names))
        server.terminate()
        upstream.release()
        assert await answers == list(map(address_of, names))
        await client.wait_closed()
    assert server.process.wait(PATIENCE) == 0
