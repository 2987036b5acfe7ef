"""Upstreams of every transport, on real sockets in the test's own event loop, that misbehave on command."""

import asyncio
import datetime
import ipaddress
import socket
import ssl
import struct
from contextlib import suppress
from functools import partial

import dns.message
import h2.config
import h2.connection
import h2.events
import h2.settings
from aioquic.asyncio import QuicConnectionProtocol, serve
from aioquic.h3 import events as h3_events
from aioquic.h3.connection import H3Connection
from aioquic.quic import events as quic_events
from aioquic.quic.configuration import QuicConfiguration
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from hyperframe.frame import GoAwayFrame

from tests.support.programs import PATIENCE, free_port
from tests.support.upstream import standard_reply
from transports.framing import frame, split


class Identity:
    """An authority, and a certificate from it for `dns.example` and 127.0.0.1."""

    def __init__(self, folder, days_left=2, name="Authority"):
        folder.mkdir(exist_ok=True)
        self.ca_file, self.cert_file, self.key_file = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
        ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        names = x509.SubjectAlternativeName(
            [x509.DNSName("dns.example"), x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        )
        authority = _certificate(name, name, ca_key, ca_key, x509.BasicConstraints(True, None), 2)
        self.certificate = _certificate(name, "Upstream", key, ca_key, names, days_left)
        self.ca_file.write_bytes(authority.public_bytes(Encoding.PEM))
        self.cert_file.write_bytes(self.certificate.public_bytes(Encoding.PEM))
        self.key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def _certificate(issuer, subject, key, signer, extension, days_left):
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        x509.Name.from_rfc4514_string(f"CN={issuer}"),
        x509.Name.from_rfc4514_string(f"CN={subject}"),
        key.public_key(),
        x509.random_serial_number(),
        now - datetime.timedelta(days=5),
        now + datetime.timedelta(days=days_left),
    )
    return builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256())


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Call:
    """One query that has arrived."""

    def __init__(self, link, stream, wire, headers=None):
        self.link, self.stream, self.wire, self.headers = link, stream, wire, headers
        self.query = dns.message.from_wire(wire)
        self.name = self.query.question[0].name.to_text()

    def answer(self, wire=None, status=200):
        self.link.respond(self.stream, wire or standard_reply(self.query).to_wire(max_size=65535), status)


class Scripted:
    """Assign `script`, which is given each Call. Use it in an `async with`."""

    def __init__(self, scheme, identity, *, h2_settings=None, idle_timeout=60, alpn=None):
        self.scheme, self.identity = scheme, identity
        self.h2_settings, self.idle_timeout = h2_settings or {}, idle_timeout
        self.alpn = alpn or {"tls": "dot", "https": "h2", "quic": "doq", "h3": "h3"}.get(scheme)
        self.port = free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.script = Call.answer
        self.calls = []
        self.links = []

    def called(self, *details):
        self.calls.append(call := Call(*details))
        self.script(call)

    async def __aenter__(self):
        if self.scheme in ("quic", "h3"):
            configuration = QuicConfiguration(is_client=False, alpn_protocols=[self.alpn])
            configuration.idle_timeout = self.idle_timeout
            configuration.load_cert_chain(self.identity.cert_file, self.identity.key_file)
            tickets = {}
            self._server = await serve(
                "127.0.0.1",
                self.port,
                configuration=configuration,
                create_protocol=partial(_Doq if self.scheme == "quic" else _Http3, self),
                session_ticket_handler=lambda ticket: tickets.update({ticket.ticket: ticket}),
                session_ticket_fetcher=lambda label: tickets.pop(label, None),
            )
            return self
        context = None
        if self.alpn:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.identity.cert_file, self.identity.key_file)
            context.set_alpn_protocols([self.alpn])
        link = partial(_Http2 if self.scheme.startswith("http") else _Pipeline, self)
        self._server = await asyncio.get_running_loop().create_server(link, "127.0.0.1", self.port, ssl=context)
        return self

    async def __aexit__(self, *_):
        for link in self.links:
            link.reset()
        self._server.close()
        await asyncio.sleep(0)


class _Stream(asyncio.Protocol):
    ended = False

    def __init__(self, server):
        self.server = server

    def connection_made(self, transport):
        self.transport = transport
        self.resumed = getattr(transport.get_extra_info("ssl_object"), "session_reused", False)
        self.server.links.append(self)

    def connection_lost(self, _):
        self.ended = True

    def write(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)

    def hang_up(self):
        self.transport.close()

    def reset(self):
        if not (self.ended or self.transport.is_closing()):
            linger = struct.pack("ii", 1, 0)
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()


class _Pipeline(_Stream):
    buffer = b""

    def data_received(self, data):
        messages, self.buffer = split(self.buffer + data)
        for wire in messages:
            self.server.called(self, None, wire)

    def respond(self, _stream, wire, _status):
        self.write(frame(wire))


class _Http2(_Stream):
    def connection_made(self, transport):
        super().connection_made(transport)
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.h2.local_settings = h2.settings.Settings(client=False, initial_values=self.server.h2_settings)
        self.h2.initiate_connection()
        self.requests = {}
        self.write(self.h2.data_to_send())

    def data_received(self, data):
        for event in self.h2.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                self.requests[event.stream_id] = (dict(event.headers), bytearray())
            elif isinstance(event, h2.events.DataReceived):
                self.requests[event.stream_id][1].extend(event.data)
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                headers, body = self.requests.pop(event.stream_id)
                self.server.called(self, event.stream_id, bytes(body), headers)
        self.write(self.h2.data_to_send())

    def respond(self, stream, wire, status):
        with suppress(h2.exceptions.ProtocolError):  # the client has reset the stream
            self.h2.send_headers(stream, [(":status", str(status)), ("content-type", "application/dns-message")])
            for start in range(0, len(wire), 16384):
                self.h2.send_data(stream, wire[start : start + 16384], end_stream=start + 16384 >= len(wire))
        self.write(self.h2.data_to_send())

    def reset_stream(self, stream):
        self.h2.reset_stream(stream, 2)
        self.write(self.h2.data_to_send())

    def go_away(self, last_stream):
        self.write(GoAwayFrame(0, last_stream).serialize())


class _Doq(QuicConnectionProtocol):
    def __init__(self, server, *arguments, **options):
        super().__init__(*arguments, **options)
        self.server, self.bodies = server, {}

    @property
    def ended(self):
        return self._quic.is_closing()

    def quic_event_received(self, event):
        if isinstance(event, quic_events.HandshakeCompleted):
            self.resumed = event.session_resumed
            self.server.links.append(self)
        self.handle(event)

    def handle(self, event):
        if isinstance(event, quic_events.StreamDataReceived):
            self.bodies[event.stream_id] = self.bodies.get(event.stream_id, b"") + event.data
            if event.end_stream:
                self.server.called(self, event.stream_id, self.bodies.pop(event.stream_id)[2:])

    def respond(self, stream, wire, _status):
        if self._quic.can_send_stream_data(stream):
            self._quic.send_stream_data(stream, frame(wire), end_stream=True)
            self.transmit()

    def reset_stream(self, stream):
        self._quic.reset_stream(stream, 1)
        self.transmit()

    def hang_up(self):
        self.close()

    def reset(self):
        self.close(error_code=1)


class _Http3(_Doq):
    h3 = None

    def handle(self, event):
        if isinstance(event, quic_events.ProtocolNegotiated):
            self.h3 = H3Connection(self._quic)
        for each in self.h3.handle_event(event) if self.h3 else ():
            if isinstance(each, h3_events.HeadersReceived):
                self.bodies[each.stream_id] = (dict(each.headers), bytearray())
            elif isinstance(each, h3_events.DataReceived):
                headers, body = self.bodies[each.stream_id]
                body.extend(each.data)
                if each.stream_ended:
                    self.server.called(self, each.stream_id, bytes(body), headers)

    def respond(self, stream, wire, status):
        if not self.ended and self._quic.can_send_stream_data(stream):
            self.h3.send_headers(stream, [(b":status", b"%d" % status), (b"content-type", b"application/dns-message")])
            self.h3.send_data(stream, wire, end_stream=True)
            self.transmit()

    def go_away(self, last_stream):
        """aioquic's own GOAWAY always covers every stream that it has seen."""
        first_refused = last_stream + 4
        assert first_refused < 64
        self._quic.send_stream_data(self.h3._local_control_stream_id, bytes([7, 1, first_refused]))
        self.transmit()
