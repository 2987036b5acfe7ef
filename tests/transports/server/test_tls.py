"""TLS on the DoT and DoH listeners."""

import datetime
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.contract.endings import QUIC, TLS
from tests.support.clients import tls_context
from tests.support.queries import ask_new, assert_answered, assert_serves
from tests.support.rig import Rig

VERSIONS = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
ALPN = {"dot": "dot", "https1": "http/1.1", "h2": "h2"}


@VERSIONS
@pytest.mark.parametrize("kind", TLS)
def test_answers_follow_close_notify_and_the_session_resumes(rig, kind, version):
    context = tls_context(rig.server.ca_file, ALPN[kind], version=version)
    session = None
    for resumed in False, True:
        connection = rig.connect(kind, context=context, session=session)
        assert_serves(connection)
        assert connection.tls.ssl.version() == version.name.replace("_", ".")
        assert connection.tls.ssl.session_reused == resumed
        session = connection.tls.ssl.session
        asked = ask_new(connection, 3)
        connection.close_notify()
        assert_answered(connection, asked)


@pytest.mark.parametrize(
    ("kind", "offered", "chosen"),
    [
        ("dot", ["dot"], "dot"),
        ("dot", ["h2", "dot"], "dot"),
        ("dot", [], None),
        ("h2", ["http/1.1", "h2"], "h2"),
        ("https1", ["http/1.1"], "http/1.1"),
        ("https1", [], None),
    ],
)
def test_alpn(rig, kind, offered, chosen):
    connection = rig.connect(kind, context=tls_context(rig.server.ca_file, *offered))
    assert_serves(connection)
    assert connection.tls.ssl.selected_alpn_protocol() == chosen


@pytest.mark.parametrize(("kind", "offered"), [("dot", "h2"), ("h2", "dot"), ("dot", "dots"), ("dot", "a\3dot")])
def test_another_protocols_alpn_gets_an_alert(rig, kind, offered):
    connection = rig.connect(kind, context=tls_context(rig.server.ca_file, offered))
    connection.wait_closed()
    assert "no application protocol" in str(connection.tls.error).lower()
    assert_serves(rig.connect(kind))


@pytest.mark.parametrize("kind", TLS)
def test_bytes_that_are_not_tls_end_that_session_alone(rig, kind):
    rig.upstream.hold()
    bystander, early, late = rig.connect(kind), rig.connect(kind), rig.connect(kind)
    asked = ask_new(bystander, 3)
    early.socket.send(b"GET / HTTP/1.1\r\n\r\n")
    ask_new(late, 3)
    rig.until(lambda: rig.counters().pending == 6)
    late.socket.send(b"\x17\x03\x03\x00\x20" + bytes(32))
    rig.until(lambda: rig.counters().endings == {"protocol_error": 2})
    rig.upstream.release()
    assert_answered(bystander, asked)
    assert rig.counters().undeliverable == {"protocol_error": 3}


def certify(name, key, issuer, issuer_key, extension):
    """Returns a certificate with the extensions that the web's rules demand, since QUIC's client checks them."""
    is_ca = isinstance(extension, x509.BasicConstraints)
    usage = x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False)
    now = datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={issuer}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=90))
        .add_extension(extension, critical=is_ca)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
        .add_extension(usage, critical=True)
        .sign(issuer_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


@pytest.mark.parametrize(
    "make_key",
    [lambda: rsa.generate_private_key(65537, 2048), lambda: ec.generate_private_key(ec.SECP384R1())],
    ids=["RSA", "ECDSA"],
)
def test_the_whole_chain_is_sent(tmp_path, make_key):
    root, middle, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1()), make_key()
    authority, names = x509.BasicConstraints(True, None), x509.SubjectAlternativeName([x509.DNSName("localhost")])
    (tmp_path / "root.pem").write_bytes(certify("root", root, "root", root, authority))
    chain = certify("localhost", key, "middle", middle, names) + certify("middle", middle, "root", root, authority)
    (tmp_path / "chain.pem").write_bytes(chain)
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "key.pem").write_bytes(key.private_bytes(*formats))

    with Rig(tmp_path, tls={"cert": "chain.pem", "key": "key.pem"}) as rig:
        rig.server.ca_file = tmp_path / "root.pem"
        for kind in (*TLS, *QUIC):
            assert_serves(rig.connect(kind))
        assert_serves(rig.connect("dot", context=tls_context(rig.server.ca_file, version=ssl.TLSVersion.TLSv1_2)))
