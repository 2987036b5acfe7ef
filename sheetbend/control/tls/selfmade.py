"""The certificate that the server makes for itself, and the small CA through which clients trust it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sheetbend.base import durable
from sheetbend.base.files import replacing
from sheetbend.control.tls.credentials import stored, to_pem
from transports.server.credentials import Credentials

log = logging.getLogger(__name__)

E = TypeVar("E", bound=x509.ExtensionType)

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
CA_FILE = "ca.pem"
REPLACED = "ca-key.*.replaced"
"""The files of earlier CAs."""
SUBJECT = "sheetbend"
CA_LIFETIME = timedelta(days=3650)
LIFETIME = timedelta(days=90)
RENEW_BEFORE = timedelta(days=30)
BACKDATED = timedelta(days=1)
"""For clients whose clocks are behind."""


def self_made(folder: Path, more_names: Sequence[str], now: datetime) -> Credentials:
    """Returns our certificate, and makes whatever is missing, damaged or near its end. Raises UserError.

    A key shares a file with its certificate, so the two always match.
    """
    names = x509.SubjectAlternativeName(map(_general_name, dict.fromkeys((*LOOPBACK_NAMES, *more_names))))
    ca, path = _ca(folder, names, now), folder / "server-key.pem"
    begin, end = ca.chain[0].not_valid_before_utc + BACKDATED, ca.chain[0].not_valid_after_utc
    now = max(now, begin)  # a board without a clock boots in the past
    old = stored(path)
    if not (old and _issued_by(old, ca) and _extension(old, x509.SubjectAlternativeName) == names):
        return _store(path, _issue(ca, names, now if now < end else begin, now + LIFETIME))
    old_begin, old_end = old.chain[0].not_valid_before_utc, old.chain[0].not_valid_after_utc
    if not due(old, now) or now >= end or (old_begin <= now and old_end >= end):
        return old
    # If the old one is from the future, either clock may be the right one, so its successor holds by both.
    new = _issue(ca, names, now, max(now + LIFETIME, old_end))
    if not old_begin <= now < old_end:
        return _store(path, new)
    with durable.reporting(path):
        with replacing(path) as file:
            file.write(to_pem(new))
        return new
    return old  # it is still good, and still due at the next look


def due(credentials: Credentials, now: datetime) -> bool:
    certificate = credentials.chain[0]
    return not certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc - RENEW_BEFORE


def _ca(folder: Path, names: x509.SubjectAlternativeName, now: datetime) -> Credentials:
    """Returns our CA. Clients trust it, so no date makes us replace it: our clock may be the one that is wrong."""
    ca = stored(folder / "ca-key.pem")
    if not ca or not _permits(ca, names):
        if ca:
            _store(kept := folder / REPLACED.replace("*", f"{ca.chain[0].serial_number:x}"[:8]), ca)
            log.warning("the CA cannot sign the new names, so clients must trust a new one; the old one is %s", kept)
        # Addresses go unconstrained: BoringSSL rejects any certificate with an address below such a constraint.
        hosts = dict.fromkeys(name.removeprefix("*.") for name in names.get_values_for_type(x509.DNSName))
        constraints = x509.NameConstraints(map(x509.DNSName, hosts), None)
        ca = _store(folder / "ca-key.pem", _issue(None, constraints, now, now + CA_LIFETIME))
    public = ca.chain[0].public_bytes(Encoding.PEM)
    with suppress(OSError):
        if durable.load(folder / CA_FILE, bytes) == public:
            return ca
    durable.save(folder / CA_FILE, public, 0o644)
    return ca


def _permits(ca: Credentials, names: x509.SubjectAlternativeName) -> bool:
    """A CA of version 0.1 constrains addresses too."""
    constraints = _extension(ca, x509.NameConstraints)
    permitted = constraints.permitted_subtrees or [] if constraints else []
    zones = tuple(f".{subtree.value}" for subtree in permitted if isinstance(subtree, x509.DNSName))
    networks = {subtree.value for subtree in permitted if isinstance(subtree, x509.IPAddress)}
    return all(f".{host}".endswith(zones) for host in names.get_values_for_type(x509.DNSName)) and (
        not networks or networks >= set(map(ip_network, names.get_values_for_type(x509.IPAddress)))
    )


def _extension(credentials: Credentials, kind: type[E]) -> E | None:
    return next((each.value for each in credentials.chain[0].extensions if isinstance(each.value, kind)), None)


def _issued_by(server: Credentials, ca: Credentials) -> bool:
    try:
        server.chain[0].verify_directly_issued_by(ca.chain[0])
    except (ValueError, InvalidSignature):
        return False
    return True


def _store(path: Path, credentials: Credentials) -> Credentials:
    durable.save(path, to_pem(credentials))
    return credentials


def _issue(ca: Credentials | None, names: x509.ExtensionType, now: datetime, end: datetime) -> Credentials:
    """Without `ca`, makes one. Its name constraints keep it from vouching for any other host name."""
    key = ec.generate_private_key(ec.SECP256R1())
    signer = ca.key if ca else key
    serial = x509.random_serial_number()
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, SUBJECT if ca else f"sheetbend CA {serial:x}"[:21])])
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
        .not_valid_after(min(end, ca.chain[0].not_valid_after_utc) if ca else end)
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
