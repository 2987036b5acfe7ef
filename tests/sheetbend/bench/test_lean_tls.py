"""The benchmark's own TLS 1.3 client, in memory, against the system's OpenSSL."""

import datetime
import ssl
from contextlib import suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from boundary.exchange import Cause
from sheetbend.bench.clients import lean_tls
from sheetbend.bench.clients.lean_tls import LeanChannel
from sheetbend.bench.clients.tls import Channel, TlsClient
from sheetbend.bench.plan import Target
from transports.endpoint import parse_server

KEYS = {
    "P-256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "P-384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
}


def server_context(path, kind="P-256", dns_name=None):
    """By default its certificate has only a common name, as `openssl req` makes it."""
    key, name = KEYS[kind](), x509.Name.from_rfc4514_string("CN=dns.example")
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


def client_of(ca_file, address="127.0.0.1", **options):
    """Nothing is sent to the address."""
    return TlsClient(Target(parse_server("tls://dns.example"), address, ca_file, **options), "dot", resume=False)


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


def lean_client(tmp_path, kind="P-256"):
    context = server_context(tmp_path / "cert.pem", kind)
    client = client_of(tmp_path / "cert.pem")
    assert echo(client.channel(), context) == b"query"
    assert isinstance(client.channel(), LeanChannel)
    return client, context


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("suite", list(lean_tls._SUITES))
def test_each_kind_of_key_and_cipher(kind, suite, tmp_path, monkeypatch):
    monkeypatch.setattr(lean_tls, "_SUITES", {suite: lean_tls._SUITES[suite]})
    client, context = lean_client(tmp_path, kind)
    channel, message = client.channel(), bytes(range(256)) * 100 + b"\0"
    assert echo(channel, context, message, piece=7) == message
    assert (channel.alpn, channel.failure) == ("dot", None)


def test_a_request_for_our_certificate_is_declined(tmp_path):
    client, context = lean_client(tmp_path)
    context.verify_mode = ssl.CERT_OPTIONAL
    assert echo(client.channel(), context) == b"query"


@pytest.mark.parametrize("older", ["version", "curve"])
def test_other_servers_keep_openssl(older, tmp_path):
    context = server_context(tmp_path / "cert.pem")
    if older == "version":
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ecdh_curve("prime256v1")
    client = client_of(tmp_path / "cert.pem")
    for _ in range(2):
        assert isinstance(channel := client.channel(), Channel)
        assert echo(channel, context) == b"query"


@pytest.mark.parametrize(
    "options",
    [{"address": "192.0.2.1"}, {"address": "2001:db8::1", "insecure": True}, {"groups": "*X25519MLKEM768:*X25519"}],
)
def test_other_machines_and_other_offers_keep_openssl(options, tmp_path):
    context = server_context(tmp_path / "cert.pem")
    client = client_of(tmp_path / "cert.pem", **options)
    for _ in range(2):
        assert isinstance(channel := client.channel(), Channel)
        assert echo(channel, context) == b"query"


def test_a_server_that_is_not_trusted_never_meets_it(tmp_path):
    server_context(tmp_path / "cert.pem")
    client, other = client_of(tmp_path / "cert.pem"), server_context(tmp_path / "other.pem")
    for _ in range(2):
        assert echo(channel := client.channel(), other) == b""
        assert channel.failure.cause is Cause.UNTRUSTED


def test_the_common_name_does_not_count_beside_a_dns_name(tmp_path):
    context = server_context(tmp_path / "cert.pem", dns_name="other.example")
    assert echo(channel := client_of(tmp_path / "cert.pem").channel(), context) == b""
    assert channel.failure.detail == "hostname mismatch"


def test_another_machine_s_new_certificate_is_verified_anew(tmp_path):
    context = server_context(tmp_path / "cert.pem")
    client = client_of(tmp_path / "cert.pem", "192.0.2.1")
    assert echo(client.channel(), context) == b"query"
    assert echo(channel := client.channel(), server_context(tmp_path / "other.pem")) == b""
    assert channel.failure.cause is Cause.UNTRUSTED


@pytest.mark.parametrize(
    "data", [b"HTT\0\1x", b"\x16\3\3\0\4\2\0\0\0", b"\x16\3\3\0\4\x14\0\0\0", b"\x17\3\3\0\1x", b"\x15\3\3\0\0"]
)
def test_what_is_not_a_handshake_is_a_failure(data, tmp_path):
    channel = lean_client(tmp_path)[0].channel()
    assert channel.decrypt(data) == b""
    assert channel.failure.detail.startswith("TLS: ")
    assert not channel.verified
