"""The certificates that the server makes for itself, and the small CA through which clients trust them.

The CA's certificate permits only the server's own names. When a name is added, the CA keeps its key and subject, and
`ca.pem` becomes a certificate that permits more. A client that holds an earlier one would reject a certificate with the
new name on it, so that name gets a certificate of its own, which goes only to clients that ask for it.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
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
from sheetbend.config.state_dir import CA_FILE
from sheetbend.control.tls.credentials import read_stored, to_pem
from transports.endpoint import is_address
from transports.server.credentials import Credentials

E = TypeVar("E", bound=x509.ExtensionType)

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
SUBJECT = "sheetbend"
CA_LIFETIME = timedelta(days=3650)
LIFETIME = timedelta(days=90)
RENEW_BEFORE = timedelta(days=30)
BACKDATED = timedelta(days=1)
"""How far a certificate's start is put back, for clients whose clocks are behind."""


def self_made(folder: Path, more_names: Sequence[str], now: datetime) -> Credentials:
    """Returns our certificate, and makes whatever is missing, damaged or near its end. Raises UserError.

    It has those of the names that the CA had from the start. A key shares a file with its certificate, so they match.
    """
    ca, first, later = _divide(folder, more_names, now)
    _publish(folder, ca, [*first, *later] if later else [])
    return _server(folder / "server-key.pem", ca, first, now)


def for_later_names(folder: Path, more_names: Sequence[str], now: datetime) -> Iterator[Credentials]:
    """Yields a certificate for each host name that `self_made` leaves out. Raises UserError."""
    ca, first, later = _divide(folder, more_names, now)
    for host in _hosts(later):
        own = [name for name in later if name.removeprefix("*.") == host]
        path = folder / f"server-key.{hashlib.sha256(host.encode()).hexdigest()[:8]}.pem"
        yield _server(path, ca, [*own, *filter(is_address, first)], now)


def _divide(folder: Path, more_names: Sequence[str], now: datetime) -> tuple[Credentials, list[str], list[str]]:
    """Returns the CA, the names that its first certificate permits, and the other host names."""
    names = list(dict.fromkeys((*LOOPBACK_NAMES, *more_names)))
    if not (ca := read_stored(folder / "ca-key.pem")):
        ca = _store(folder / "ca-key.pem", _issue(None, _constraints(names), now, now + CA_LIFETIME))
    first = [name for name in names if _permits(ca.chain[0], name)]
    return ca, first, [name for name in names if name not in first and not is_address(name)]


def _server(path: Path, ca: Credentials, texts: Sequence[str], now: datetime) -> Credentials:
    """Returns a certificate for these names, renewed if due. The CA is never replaced, as our clock may be wrong."""
    names = x509.SubjectAlternativeName(map(_general_name, texts))
    begin, end = ca.chain[0].not_valid_before_utc + BACKDATED, ca.chain[0].not_valid_after_utc
    now = max(now, begin)  # a board without a clock boots in the past
    old = read_stored(path)
    if not (old and _issued_by(old, ca) and _extension(old.chain[0], x509.SubjectAlternativeName) == names):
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
    """Returns whether a certificate needs renewing: it is near its end, or not valid yet."""
    certificate = credentials.chain[0]
    return not certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc - RENEW_BEFORE


def _publish(folder: Path, ca: Credentials, names: Sequence[str]) -> None:
    """Sees to it that `ca.pem` is the CA's own certificate or, if there are `names`, one that permits them."""
    own, published = ca.chain[0], b""
    with suppress(OSError):
        published = durable.load(folder / CA_FILE, bytes) or b""
    if names:
        hosts = [name for name in names if not is_address(name)]
        with suppress(ValueError):
            old = x509.load_pem_x509_certificate(published)
            if old.public_key() == own.public_key() and all(_permits(old, host) for host in hosts):
                return
        builder = x509.CertificateBuilder(
            own.issuer,
            own.subject,
            own.public_key(),
            x509.random_serial_number(),
            own.not_valid_before_utc,
            own.not_valid_after_utc,
        )
        for each in own.extensions:
            value = _constraints(hosts) if isinstance(each.value, x509.NameConstraints) else each.value
            builder = builder.add_extension(value, each.critical)
        own = builder.sign(ca.key, hashes.SHA256())
    if published != own.public_bytes(Encoding.PEM):
        durable.save(folder / CA_FILE, own.public_bytes(Encoding.PEM), 0o644)


def _hosts(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.removeprefix("*.") for name in names if not is_address(name)))


def _constraints(names: Iterable[str]) -> x509.NameConstraints:
    """Returns constraints on the host names only. BoringSSL rejects any address below a constraint on addresses."""
    return x509.NameConstraints(map(x509.DNSName, _hosts(names)), None)


def _permits(ca: x509.Certificate, name: str) -> bool:
    """Returns whether the CA's constraints permit a name or an address.

    Only a CA of version 0.1 constrains addresses.
    """
    constraints = _extension(ca, x509.NameConstraints)
    permitted = constraints.permitted_subtrees or [] if constraints else []
    if is_address(name):
        networks = {subtree.value for subtree in permitted if isinstance(subtree, x509.IPAddress)}
        return not networks or ip_network(ip_address(name)) in networks
    zones = tuple(f".{subtree.value}" for subtree in permitted if isinstance(subtree, x509.DNSName))
    return not zones or f".{name}".endswith(zones)


def _extension(certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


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
    """Issues a certificate or, without `ca`, makes a CA, whose constraints keep it from vouching for other names."""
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
