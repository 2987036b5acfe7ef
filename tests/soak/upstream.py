"""An upstream that is cheap enough for a flood, in a process of its own, over UDP, TCP, DoT and DoH."""

import asyncio
import multiprocessing
import socket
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

from tests.support.clients.base import MEDIA_TYPE, framed
from tests.support.programs import PATIENCE, free_port

UNANSWERABLE = b"dead"
"""A name that begins so gets no reply, except from the spare port."""
FORK = multiprocessing.get_context("fork")
_ADDRESS = bytes.fromhex("c00c 0001 0001 00015180 0004 c0000201")
_SOA = bytes.fromhex("00 0006 0001 00015180 0016 00 00" + "00015180" * 5)
_OPT = bytes.fromhex("00 0029 04d0 00000000 0000")


class FastUpstream:
    """Every name has an address. `folder` holds cert.pem and key.pem. Use it in a `with`."""

    def __init__(self, folder):
        self.ports = {scheme: free_port() for scheme in ("udp", "tls", "https", "spare")}
        self.ports["tcp"] = self.ports["stub"] = self.ports["udp"]
        self.silent = FORK.RawValue("b")
        self.replies = FORK.RawValue("q")
        self._folder = folder
        self._ready = FORK.Event()
        self._process = FORK.Process(target=lambda: uvloop.run(self._serve()), daemon=True)

    def url(self, scheme):
        return f"{'udp' if scheme == 'spare' else scheme}://127.0.0.1:{self.ports[scheme]}"

    def __enter__(self):
        self._process.start()
        assert self._ready.wait(PATIENCE)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    async def _serve(self):
        loop = asyncio.get_running_loop()
        for scheme in "udp", "spare":
            sock = socket.socket(type=socket.SOCK_DGRAM)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
            sock.bind(("127.0.0.1", self.ports[scheme]))
            sock.setblocking(False)
            loop.add_reader(sock, partial(self._datagrams, sock, scheme == "spare"))
        for scheme, serve, alpn in ("tcp", self._stream, None), ("tls", self._stream, "dot"), ("https", self._h2, "h2"):
            await asyncio.start_server(serve, "127.0.0.1", self.ports[scheme], ssl=alpn and self._context(alpn))
        self._ready.set()
        await loop.create_future()

    def _context(self, alpn):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._folder / "cert.pem", self._folder / "key.pem")
        context.set_alpn_protocols([alpn])
        return context

    def _reply(self, query, always=False):
        if not always and (self.silent.value or query.startswith(UNANSWERABLE, 13)):
            return None
        self.replies.value += 1
        question = query[12 : query.index(0, 12) + 5]  # no label here holds a zero byte
        counts, record = (b"\0\1\0\0", _ADDRESS) if question.endswith(b"\0\1\0\1") else (b"\0\0\0\1", _SOA)
        return b"%b\x81\x80\0\1%b\0\1%b%b%b" % (query[:2], counts, question, record, _OPT)

    def _datagrams(self, sock, always):
        with suppress(BlockingIOError):
            while True:
                query, peer = sock.recvfrom(512)
                if reply := self._reply(query, always):
                    sock.sendto(reply, peer)

    async def _stream(self, reader, writer):
        with suppress(EOFError, OSError, RuntimeError):  # the last is uvloop's, for a write after the close
            while True:
                if reply := self._reply(await reader.readexactly(int.from_bytes(await reader.readexactly(2)))):
                    writer.write(framed(reply))
        writer.close()

    async def _h2(self, reader, writer):
        http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        http.initiate_connection()
        http.update_settings({h2.settings.SettingCodes.MAX_CONCURRENT_STREAMS: 256})
        with suppress(OSError, RuntimeError, h2.exceptions.ProtocolError):
            while data := await reader.read(2**16):
                for event in http.receive_data(data):
                    if (query := _query_in(http, event)) and (reply := self._reply(query)):
                        http.send_headers(event.stream_id, [(b":status", b"200"), (b"content-type", MEDIA_TYPE)])
                        http.send_data(event.stream_id, reply, end_stream=True)
                writer.write(http.data_to_send())
        writer.close()


def _query_in(http, event):
    if isinstance(event, h2.events.DataReceived):
        http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        return event.data
    if isinstance(event, h2.events.RequestReceived):
        return urlsafe_b64decode(dict(event.headers)[b":path"].partition(b"dns=")[2] + b"==")
    return None
