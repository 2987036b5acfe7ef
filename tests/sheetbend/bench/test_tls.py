"""The benchmark's TLS client, in memory, against the system's OpenSSL."""

import datetime
import ssl
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from boundary.exchange import Cause
from sheetbend.bench.clients.peer import BenchPeer
from sheetbend.bench.clients.tls import OpenSslChannel
from sheetbend.bench.plan import Destination
from transports.endpoint import parse_server

KEYS = {
    "P-256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "P-384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
}


def server_context(path, kind="P-256", dns_name=None, common_name="dns.example"):
    """By default its certificate has only a common name, as `openssl req` makes it."""
    key, name = KEYS[kind](), x509.Name.from_rfc4514_string(f"CN={common_name}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    if dns_name:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(dns_name)]), critical=False)
    certificate = builder.sign(key, None if kind == "Ed25519" else hashes.SHA256())
    path.write_bytes(certificate.public_bytes(Encoding.PEM))
    path.with_suffix(".key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, path.with_suffix(".key"))
    context.set_alpn_protocols(["dot"])
    context.set_ecdh_curve("X25519")
    return context


def client_of(ca_file, **options):
    return BenchPeer(Destination(parse_server("tls://dns.example"), "127.0.0.1", ca_file, **options))


def echo(channel, context, message=b"query", piece=2**20):
    """What comes back, if the server's bytes arrive `piece` at a time."""
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    server, back, sent = context.wrap_bio(incoming, outgoing, server_side=True), b"", False
    channel.decrypt(b"")
    for _ in range(6):
        incoming.write(channel.output())
        if channel.verified and not sent:
            incoming.write(channel.encrypt(message))
            sent = True
        with suppress(ssl.SSLWantReadError):
            server.do_handshake()
            while True:
                server.write(server.read(2**14))
        while not channel.failure and (data := outgoing.read(piece)):
            back += channel.decrypt(data)
    if back:
        incoming.write(channel.goodbye())
        assert server.read() == b""
    return back


@pytest.mark.parametrize("kind", KEYS)
def test_each_kind_of_key(kind, tmp_path):
    context = server_context(tmp_path / "cert.pem", kind)
    channel, message = OpenSslChannel(client_of(tmp_path / "cert.pem")), bytes(range(256)) * 100 + b"\0"
    assert echo(channel, context, message, piece=7) == message
    assert (channel.alpn, channel.failure) == ("dot", None)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_server_may_be_older_and_may_ask_for_our_certificate(version, tmp_path):
    context = server_context(tmp_path / "cert.pem")
    context.maximum_version, context.verify_mode = version, ssl.CERT_OPTIONAL
    context.set_ecdh_curve("prime256v1")
    assert echo(OpenSslChannel(client_of(tmp_path / "cert.pem")), context) == b"query"


def test_a_post_quantum_offer_falls_back(tmp_path):
    context = server_context(tmp_path / "cert.pem")
    client = client_of(tmp_path / "cert.pem", groups="*X25519MLKEM768:*X25519")
    assert echo(OpenSslChannel(client), context) == b"query"


def test_the_common_name_does_not_count_beside_a_dns_name(tmp_path):
    context = server_context(tmp_path / "cert.pem", dns_name="other.example")
    assert echo(channel := OpenSslChannel(client_of(tmp_path / "cert.pem")), context) == b""
    assert channel.failure.detail == "the certificate is not valid for 'dns.example'"


@pytest.mark.parametrize(("common_name", "back"), [("*.example", b"query"), ("other.example", b"")])
def test_the_common_name_must_match(common_name, back, tmp_path):
    context = server_context(tmp_path / "cert.pem", common_name=common_name)
    assert echo(OpenSslChannel(client_of(tmp_path / "cert.pem")), context) == back


def test_each_new_certificate_is_verified(tmp_path):
    context = server_context(tmp_path / "cert.pem")
    client, other = client_of(tmp_path / "cert.pem"), server_context(tmp_path / "other.pem")
    assert echo(OpenSslChannel(client), context) == b"query"
    for _ in range(2):
        assert echo(channel := OpenSslChannel(client), other) == b""
        assert channel.failure.cause is Cause.UNTRUSTED


@pytest.mark.parametrize("data", [b"HTTP/1.1 400", b"\x16\3\3\0\4\2\0\0\0", b"\x17\3\3\0\1x"])
def test_what_is_not_a_handshake_is_a_failure(data):
    channel = OpenSslChannel(client_of(None, insecure=True))
    assert channel.decrypt(data) == b""
    assert channel.failure.detail.startswith("TLS: ")
    assert not channel.verified
