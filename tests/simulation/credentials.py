"""A certificate whose handshakes always have the same length, so that a replay cuts them at the same places."""

from datetime import datetime
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from transports.server.credentials import Credentials
from transports.server.tls import ServerTls


@cache
def server_tls():
    key = Ed25519PrivateKey.from_private_bytes(bytes(32))  # unlike ECDSA's, its signatures have one size
    name = x509.Name.from_rfc4514_string("CN=localhost")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2120, 1, 1))
    return ServerTls(Credentials((builder.sign(key, None),), key))
