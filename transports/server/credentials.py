"""The certificates that the listeners present, and the choice among them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_der_private_key,
)


@dataclass(frozen=True)
class Credentials:
    """A certificate chain and its private key."""

    chain: tuple[x509.Certificate, ...]
    """The server's own certificate first."""
    key: CertificateIssuerPrivateKeyTypes

    @cached_property
    def names(self) -> list[str]:
        """The host names and addresses that the certificate is for."""
        try:
            names = self.chain[0].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (x509.ExtensionNotFound, ValueError):
            return []
        hosts = map(str.lower, names.get_values_for_type(x509.DNSName))
        return [*hosts, *map(str, names.get_values_for_type(x509.IPAddress))]

    def __reduce__(self) -> tuple[object, ...]:
        """Lets the control plane send them to a worker. The library's own objects cannot be pickled."""
        key = self.key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
        return _from_der, ([each.public_bytes(Encoding.DER) for each in self.chain], key)


def _from_der(chain: list[bytes], key: bytes) -> Credentials:
    private = cast(CertificateIssuerPrivateKeyTypes, load_der_private_key(key, None))
    return Credentials(tuple(map(x509.load_der_x509_certificate, chain)), private)


@dataclass(frozen=True)
class Challenges:
    """The responses to an ACME certificate authority, while it validates our names."""

    certificates: dict[str, bytes] = field(default_factory=dict)
    """For TLS-ALPN-01 (RFC 8737): a key and its certificate in PEM form, by TLS name."""
    pages: dict[str, bytes] = field(default_factory=dict)
    """For HTTP-01 (RFC 8555 §8.3), by path."""


def place_for(name: str, certificates: Sequence[Credentials]) -> int:
    """Returns the index of the first certificate for a name, else of the first whose wildcard covers it, else 0."""
    wanted = name.removesuffix("."), "*." + name.removesuffix(".").partition(".")[2]
    return next((place for each in wanted for place, own in enumerate(certificates) if each in own.names), 0)


def key_digest(certificate: x509.Certificate) -> bytes:
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).digest()
