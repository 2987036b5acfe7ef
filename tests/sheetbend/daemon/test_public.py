"""Several workers, as on the open Internet: several certificates, clients that move, and a second machine."""

import socket
import ssl
from datetime import UTC, datetime

import pytest
from cryptography import x509

from sheetbend.control.tls.selfmade import self_made
from tests.support.clients.sockets import connect
from tests.support.programs import wait_until
from tests.support.queries import assert_serves
from tests.support.server import Server
from tests.support.service import command
from tests.support.upstream import Upstream
from transports.server.affinity import sibling_id, steer

NAMES = {"first": ["a.example.net"], "wild": ["*.example.net"], "exact": ["b.example.net"]}
KINDS = ["dot", "h2", "doq", "h3"]


def tables(folder):
    files = [f'{{cert = "{folder / name}/server-key.pem", key = "{folder / name}/server-key.pem"}}' for name in NAMES]
    return f'[tls]\nticket_secret_file = "{folder}/secret"\ncertificates = [{", ".join(files)}]\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    for name, names in NAMES.items():
        (folder / name).mkdir()
        self_made(folder / name, names, datetime.now(UTC))
    (folder / "secret").write_bytes(b"\xef\xbb\xbf" + b"aB" * 16 + b"\r\n")
    with Upstream() as upstream:
        server = Server(folder, upstream.url, ("tls", "https", "quic", "h3"), top="workers = 3", tables=tables(folder))
        server.ca_file = None
        with server:
            yield server


def names_shown(server, kind, name):
    with connect(server, kind, server_name=name) as connection:
        assert_serves(connection)
        if kind in ("doq", "h3"):
            certificate = connection.quic.tls._peer_certificate
        else:
            certificate = x509.load_der_x509_certificate(connection.tls.ssl.getpeercert(True))
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return names.get_values_for_type(x509.DNSName)[1:]


@pytest.mark.parametrize("kind", KINDS)
def test_the_name_chooses_the_certificate(server, kind):
    chosen = {"B.example.net": "exact", "c.example.net": "wild", "x.c.example.net": "first", "127.0.0.1": "first"}
    for name, certificate in chosen.items():
        assert names_shown(server, kind, name) == NAMES[certificate]


def test_a_further_certificate_is_renewed_too(server):
    (server.folder / "exact" / "ca-key.pem").unlink()
    self_made(server.folder / "exact", ["b.example.net", "new.example.org"], datetime.now(UTC))
    wait_until(lambda: names_shown(server, "dot", "new.example.org") == ["b.example.net", "new.example.org"])


@pytest.mark.parametrize("retry", [False, True])
@pytest.mark.parametrize("kind", ["doq", "h3"])
def test_a_quic_client_may_change_its_port_address_and_connection_id(server, kind, retry):
    server.configure(top="workers = 3", tables=tables(server.folder) + "[limits]\nquic_unproven = 0" * retry)
    command(server, "reload")
    with connect(server, kind) as connection:
        assert_serves(connection)
        for move in range(12):
            old, connection.socket = connection.socket, socket.socket(type=socket.SOCK_DGRAM)
            connection.socket.bind((f"127.0.0.{1 + move // 2}", 0))
            connection.socket.connect(old.getpeername())
            connection.socket.setblocking(False)
            old.close()
            if move % 2:
                connection.quic.change_connection_id()
            assert_serves(connection)


def test_packets_are_steered_by_id_also_behind_a_proxy_header():
    sockets, port = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(3)], 0
    for sock in sockets:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        sock.bind(("127.0.0.1", port))
        sock.settimeout(10)
        port = sock.getsockname()[1]
    steer(sockets[0], 3, quic=True)
    for place, sock in enumerate(sockets):
        for prefix in b"", b"\r\n\r\n\0\r\nQUIT\n\x21\x12\0\x0c" + bytes(12):
            for header in b"\x40", b"\xc0\0\0\0\1\x08":
                with socket.socket(type=socket.SOCK_DGRAM) as sender:
                    sender.sendto(data := prefix + header + sibling_id(bytes([0, place]), 8, 3), ("127.0.0.1", port))
                assert sock.recv(100) == data
    for sock in sockets:
        sock.close()


def test_another_machine_with_the_secret_resumes_quic_and_serves_tls_after_a_full_handshake(server, tmp_path):
    with Server(tmp_path, server.upstream, tuple(server.ports), tables=tables(server.folder)) as other:
        other.ca_file = None
        with connect(server, "dot") as dot, connect(server, "doq") as doq:
            assert_serves(dot)
            assert_serves(doq)
        with (
            connect(other, "dot", session=dot.tls.ssl.session) as dot,
            connect(other, "doq", session_ticket=doq.session_tickets[0]) as doq,
        ):
            assert_serves(dot)
            assert_serves(doq)
        assert doq.resumed and not dot.tls.ssl.session_reused


def test_the_authoritys_protocol_is_refused_while_no_challenge_is_open(server):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["acme-tls/1"])
    with connect(server, "h2", context=context) as connection:
        connection.wait_closed()
    assert "no application protocol" in str(connection.tls.error).lower()
