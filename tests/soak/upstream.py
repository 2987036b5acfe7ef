"""The benchmark's upstream in a process of its own, so that it keeps up with a flood, over UDP, TCP, DoT and DoH."""

import asyncio
import multiprocessing
import ssl
from base64 import urlsafe_b64decode
from contextlib import suppress
from functools import partial

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h2.settings
import uvloop

from sheetbend.bench.server import free_port
from sheetbend.bench.upstream import BuiltinUpstream, UpstreamStream
from tests.support.clients.base import MEDIA_TYPE
from tests.support.programs import PATIENCE
from transports.endpoint import parse_server

UNANSWERABLE = b"dead"
"""A name that begins so gets no reply, except from the spare port."""
FORK = multiprocessing.get_context("fork")


class _Obedient(BuiltinUpstream):
    """The benchmark's upstream, which counts its replies for another process, and keeps silent when told to."""

    def __init__(self, owner, port, always=False):
        super().__init__(port=port)
        self._owner, self._always = owner, always

    def answer(self, query, transport, send):
        if self._always or not (self._owner.silent.value or query.startswith(UNANSWERABLE, 13)):
            self._owner.replies.value += 1
            super().answer(query, transport, send)


class FastUpstream:
    """Every name has an address. `folder` holds cert.pem and key.pem. Use it in a `with`."""

    def __init__(self, folder):
        self.ports = {scheme: free_port() for scheme in ("udp", "tls", "https", "spare")}
        self.ports["tcp"] = self.ports["udp"]
        self.silent = FORK.RawValue("b")
        self.replies = FORK.RawValue("q")
        self._folder = folder
        self._ready = FORK.Event()
        self._process = FORK.Process(target=lambda: uvloop.run(self._serve()), daemon=True)

    def endpoint(self, scheme):
        return parse_server(f"{'udp' if scheme == 'spare' else scheme}://127.0.0.1:{self.ports[scheme]}")

    def __enter__(self):
        self._process.start()
        assert self._ready.wait(PATIENCE)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    async def _serve(self):
        loop, self._upstream = asyncio.get_running_loop(), _Obedient(self, self.ports["udp"])
        async with self._upstream.serving(), _Obedient(self, self.ports["spare"], always=True).serving():
            stream = partial(UpstreamStream, self._upstream)
            await loop.create_server(stream, "127.0.0.1", self.ports["tls"], ssl=self._context("dot"))
            await asyncio.start_server(self._h2, "127.0.0.1", self.ports["https"], ssl=self._context("h2"))
            self._ready.set()
            await loop.create_future()

    def _context(self, alpn):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._folder / "cert.pem", self._folder / "key.pem")
        context.set_alpn_protocols([alpn])
        return context

    async def _h2(self, reader, writer):
        http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        http.initiate_connection()
        http.update_settings({h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS: 256})
        with suppress(OSError, RuntimeError, h2.exceptions.ProtocolError):
            while data := await reader.read(2**16):
                for event in http.receive_data(data):
                    if query := _query_in(http, event):
                        self._upstream.answer(query, writer, partial(_respond, http, event.stream_id))
                writer.write(http.data_to_send())
        writer.close()


def _respond(http, stream_id, reply):
    http.send_headers(stream_id, [(b":status", b"200"), (b"content-type", MEDIA_TYPE)])
    http.send_data(stream_id, reply, end_stream=True)


def _query_in(http, event):
    if isinstance(event, h2.events.DataReceived):
        http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        return event.data
    if isinstance(event, h2.events.RequestReceived):
        return urlsafe_b64decode(dict(event.headers)[b":path"].partition(b"dns=")[2] + b"==")
    return None
