"""What the listeners show to prove who they are."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat


@dataclass(frozen=True)
class Credentials:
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


@dataclass(frozen=True)
class Challenges:
    """Our answers to a certificate authority, while it validates our names."""

    certificates: dict[str, bytes] = field(default_factory=dict)
    """For TLS-ALPN-01 (RFC 8737): a key and its certificate in PEM form, by TLS name."""
    pages: dict[str, bytes] = field(default_factory=dict)
    """For HTTP-01 (RFC 8555 §8.3), by path."""


def place_for(name: str, certificates: Sequence[Credentials]) -> int:
    """Of the first certificate that has the name, else of the first whose wildcard covers it, else zero."""
    wanted = name.removesuffix("."), "*." + name.removesuffix(".").partition(".")[2]
    return next((place for each in wanted for place, own in enumerate(certificates) if each in own.names), 0)


def key_digest(certificate: x509.Certificate) -> bytes:
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).digest()
