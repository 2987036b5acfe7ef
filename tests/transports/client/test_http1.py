"""A DoH upstream that has only HTTP/1.1: the standard library's server."""

import asyncio
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dns.message
import pytest

from boundary.exchange import Cause, ask
from tests.support.programs import PATIENCE
from tests.support.queries import is_answer, query
from tests.support.scripted import Identity
from tests.support.upstream import standard_reply
from transports.client import multiplex
from transports.client.schemes import exchanges_with
from transports.client.trust import CertificateTrust
from transports.endpoint import parse_server


class Handler(BaseHTTPRequestHandler):
    """The first label of the question says how to reply."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def log_message(self, *_):
        pass

    def do_POST(self):
        message = dns.message.from_wire(self.rfile.read(int(self.headers["Content-Length"])))
        manner, body = message.question[0].name.labels[0].decode(), standard_reply(message).to_wire()
        self.server.clients.append(self.client_address)
        if manner == "slow":
            self.server.released.wait(PATIENCE)
        self.close_connection = manner in ("closing", "unsized", "cut", "garbage")
        sized = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n" % len(body)
        replies = {
            "chunked": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
            % (len(body), body),
            "closing": sized + b"Connection: close\r\n\r\n" + body,
            "unsized": b"HTTP/1.0 200 OK\r\n\r\n" + body,
            "hinted": b"HTTP/1.1 103 Early Hints\r\n\r\n" + sized + b"\r\n" + body,
            "missing": b"HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno",
            "cut": sized + b"\r\n" + body[:-1],
            "garbage": b"220 mail\r\n\r\n",
        }
        self.wfile.write(replies.get(manner, sized + b"\r\n" + body))


@contextmanager
def serving(scheme, identity):
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.clients, server.released, server.handle_error = [], threading.Event(), lambda *_: None
        if scheme != "http":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.cert_file, identity.key_file)
            context.set_alpn_protocols(["http/1.1"] * (scheme == "https"))
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture(params=["http", "https", "https without ALPN"])
async def upstream(request, tmp_path, monkeypatch):
    monkeypatch.setattr(multiplex, "SILENCE", PATIENCE)
    identity, loop = Identity(tmp_path), asyncio.get_running_loop()
    with serving(request.param, identity) as server:
        url = parse_server(f"{request.param.split()[0]}://127.0.0.1:{server.server_port}")
        exchange = exchanges_with(url, CertificateTrust(identity.ca_file.read_text()))(url.host)
        server.ask = lambda manner, time=PATIENCE: ask(exchange, query(f"{manner}.example."), loop.time() + time, bool)
        yield server
        exchange.close()


async def test_every_form_of_response(upstream):
    for manner in ("plain", "chunked", "hinted", "closing", "unsized", "plain"):
        assert is_answer(await upstream.ask(manner), f"{manner}.example.")
    assert len(upstream.clients) == 6 and len(set(upstream.clients[:4])) <= 2  # one is kept in reserve
    for manner, cause in {"missing": Cause.BAD_REPLY, "cut": Cause.INTERRUPTED, "garbage": Cause.BAD_REPLY}.items():
        assert (await upstream.ask(manner)).cause is cause
        assert is_answer(await upstream.ask("plain"), "plain.example.")


async def test_slow_names_hold_up_no_other_and_a_late_reply_goes_to_nobody(upstream):
    slow = [asyncio.ensure_future(upstream.ask("slow")) for _ in range(12)]
    assert (await upstream.ask("slow", 0.2)).cause is Cause.TIMEOUT
    assert is_answer(await upstream.ask("plain"), "plain.example.")
    upstream.released.set()
    assert all(is_answer(wire, "slow.example.") for wire in await asyncio.gather(*slow))
    assert is_answer(await upstream.ask("other"), "other.example.")
