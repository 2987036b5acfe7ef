"""The certificate that the server makes for itself, and the small CA through which clients trust it."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sheetbend.errors import ConfigError, UserError
from sheetbend.files import replacing
from sheetbend.tls.credentials import from_pem, to_pem
from transports.server.tls import Credentials

log = logging.getLogger(__name__)

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
CA_FILE = "ca.pem"
CA_LIFETIME = timedelta(days=3650)
LIFETIME = timedelta(days=90)
RENEW_BEFORE = timedelta(days=30)
BACKDATED = timedelta(days=1)
"""For clients whose clocks are behind."""


def self_made(folder: Path, more_names: Sequence[str], now: datetime) -> Credentials:
    """Makes whatever is missing, damaged or near its end. A key shares a file with its certificate, so they match."""
    names = [_general_name(name) for name in dict.fromkeys((*LOOPBACK_NAMES, *more_names))]
    constraints = x509.NameConstraints([_subtree(name) for name in names], None)
    alternatives = x509.SubjectAlternativeName(names)
    try:
        ca = _current(folder / "ca-key.pem", constraints, now)
        if not ca:
            if (folder / CA_FILE).exists():
                log.warning("making a new CA; clients must trust %s anew", folder / CA_FILE)
            ca = _store(folder / "ca-key.pem", _issue(None, constraints, now))
        public = ca.chain[0].public_bytes(Encoding.PEM)
        if not (folder / CA_FILE).exists() or (folder / CA_FILE).read_bytes() != public:
            with replacing(folder / CA_FILE, 0o644) as file:
                file.write(public)
        server = _current(folder / "server-key.pem", alternatives, now)
        if not server or not _issued_by(server, ca):
            server = _store(folder / "server-key.pem", _issue(ca, alternatives, now))
    except OSError as error:
        raise UserError(f"cannot keep a certificate in {folder}: {error.strerror}") from None
    return server


def due(credentials: Credentials, now: datetime) -> bool:
    certificate = credentials.chain[0]
    return not certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc - RENEW_BEFORE


def _current(path: Path, names: x509.ExtensionType, now: datetime) -> Credentials | None:
    try:
        pem = path.read_bytes()
        credentials = from_pem(pem, pem)
    except (FileNotFoundError, ConfigError):
        return None
    fits = any(extension.value == names for extension in credentials.chain[0].extensions)
    return credentials if fits and not due(credentials, now) else None


def _issued_by(server: Credentials, ca: Credentials) -> bool:
    try:
        server.chain[0].verify_directly_issued_by(ca.chain[0])
    except (ValueError, InvalidSignature):
        return False
    return True


def _store(path: Path, credentials: Credentials) -> Credentials:
    with replacing(path) as file:
        file.write(to_pem(credentials))
    return credentials


def _issue(ca: Credentials | None, names: x509.ExtensionType, now: datetime) -> Credentials:
    """Without `ca`, makes one. Its name constraints keep it from vouching for anything but this server."""
    key = ec.generate_private_key(ec.SECP256R1())
    signer = ca.key if ca else key
    serial = x509.random_serial_number()
    subject = x509.Name(
        [x509.NameAttribute(NameOID.COMMON_NAME, "sheetbend" if ca else f"sheetbend CA {serial:x}"[:21])]
    )
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=not ca,
        crl_sign=not ca,
        encipher_only=False,
        decipher_only=False,
    )
    builder = x509.CertificateBuilder()
    if ca:  # qh3 takes no certificate with a purpose for a trust anchor
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    certificate = (
        builder.subject_name(subject)
        .issuer_name(ca.chain[0].subject if ca else subject)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now.astimezone(UTC) - BACKDATED)
        .not_valid_after(min(now + LIFETIME, ca.chain[0].not_valid_after_utc) if ca else now + CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=not ca, path_length=None if ca else 0), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(names, critical=not ca)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
    )
    return Credentials((certificate,), key)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _subtree(name: x509.GeneralName) -> x509.GeneralName:
    return x509.IPAddress(ip_network(name.value)) if isinstance(name, x509.IPAddress) else name
