"""A certificate chain and its key, to and from PEM."""

from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from sheetbend.base import durable
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.files import read_text
from transports.server.credentials import Credentials
from transports.server.tls import ServerTls

SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey


def read_credentials(cert: Path, key: Path) -> Credentials:
    """Reads a certificate chain and its key from their files. Raises ConfigError unless TLS can use them."""
    credentials = from_pem(read_text(cert).encode(), read_text(key).encode(), str(cert), str(key))
    try:
        ServerTls(credentials)
    except ValueError as error:
        raise ConfigError(f"{cert}: {error}") from None
    return credentials


def read_stored(path: Path) -> Credentials | None:
    """Reads a file of our own with a key and its chain. Returns None if it is missing or damaged. Raises UserError."""

    def parse(pem: bytes) -> Credentials:
        try:
            return from_pem(pem, pem)
        except ConfigError:
            raise ValueError("it holds no certificate with its key") from None

    try:
        return durable.load(path, parse)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def from_pem(chain_pem: bytes, key_pem: bytes, cert_file: str = "", key_file: str = "") -> Credentials:
    """Parses a chain and its key, and checks that they match. The file names are for messages. Raises ConfigError."""
    try:
        chain = x509.load_pem_x509_certificates(chain_pem)
        public_key = chain[0].public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ConfigError(f"{cert_file}: it holds no whole certificate in PEM form (BEGIN CERTIFICATE)") from None
    try:
        key = load_pem_private_key(key_pem, None)
    except TypeError:
        raise ConfigError(f"{key_file}: the key is encrypted; remove its passphrase with `openssl pkey`") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ConfigError(f"{key_file}: it holds no private key in PEM form (BEGIN PRIVATE KEY)") from None
    if not isinstance(key, SigningKey):
        raise ConfigError(f"{key_file}: the key must be an ECDSA, RSA or EdDSA key")
    if key.public_key() != public_key:
        raise ConfigError(f"{key_file}: the key does not match the first certificate in {cert_file}")
    return Credentials(tuple(chain), key)


def new_key() -> bytes:
    """Returns a new P-256 key in PEM form."""
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def to_pem(credentials: Credentials) -> bytes:
    key = credentials.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return key + b"".join(certificate.public_bytes(Encoding.PEM) for certificate in credentials.chain)
