"""A client that does not trust our certificate has an ending of its own, however it leaves."""

import socket
import ssl
import struct
from contextlib import suppress

import dns.message
import dns.query
import pytest
from dns.quic._common import UnexpectedEOF

from tests.support.programs import PATIENCE


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
@pytest.mark.parametrize("leaves", ["with an alert", "by closing", "by a reset"])
def test_over_tls(rig, version, leaves):
    context, incoming, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO(), ssl.MemoryBIO()
    context.maximum_version = version
    tls = context.wrap_bio(incoming, outgoing, server_hostname="localhost")
    with socket.create_connection((rig.server.host, rig.server.ports["tls"])) as connection:
        with pytest.raises(ssl.SSLCertVerificationError):
            while True:
                with suppress(ssl.SSLWantReadError):
                    tls.do_handshake()
                connection.sendall(outgoing.read())
                incoming.write(connection.recv(65536))
        if leaves == "with an alert":
            connection.sendall(outgoing.read())
        elif leaves == "by a reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    rig.until(lambda: rig.counters().endings)
    assert rig.counters().endings == {"handshake_aborted": 1}


def test_over_quic(rig):
    query = dns.message.make_query("example.com", "A")
    with pytest.raises(UnexpectedEOF):
        dns.query.quic(query, rig.server.host, PATIENCE, rig.server.ports["quic"], hostname="localhost")
    rig.until(lambda: rig.counters().endings)
    assert rig.counters().endings == {"handshake_aborted": 1}


def test_a_probe_of_the_port_is_no_rejection(rig):
    socket.create_connection((rig.server.host, rig.server.ports["tls"])).close()
    rig.until(lambda: rig.counters().endings)
    assert rig.counters().endings == {"fin": 1}
