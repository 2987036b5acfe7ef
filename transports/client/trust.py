"""Which servers' certificates are believed."""

import base64
import hashlib
import re
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from boundary.exchange import Cause, Failure
from transports.endpoint import Endpoint


@dataclass(frozen=True, slots=True)
class CertificateTrust:
    """The certificate authorities and key pins by which an upstream's certificate is judged."""

    authorities: str | None = None
    """Certificates in PEM. None stands for the system's store."""
    pins: tuple[str, ...] = ()
    """If there are any, a key of the verified chain must match one as well (RFC 7858 §4.2)."""
    system_too: bool = False
    """Whether the system's store counts besides `authorities`."""

    @property
    def uses_system(self) -> bool:
        return self.system_too or self.authorities is None

    def context(self, *alpn: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(alpn)
        if self.uses_system:
            context.load_default_certs()
        if self.authorities:
            context.load_verify_locations(cadata=self.authorities)
        return context

    def check_pins(self, chain: Sequence[x509.Certificate]) -> Failure | None:
        """Checks a certificate chain against the pins.

        `chain` must be the one that was verified, since a server may send any certificate besides.
        """
        if any(pin_of(certificate) in self.pins for certificate in chain):
            return None
        return Failure(Cause.UNTRUSTED, f"its key, {pin_of(chain[0])}, matches no pin, nor does an issuer's")


def expected_name(server: Endpoint) -> str:
    """Returns the name or address that the server goes by in TLS and HTTP.

    Raises ValueError with a message for the user.
    """
    name = server.server_name or server.host.partition("%")[0].removesuffix(".")
    with suppress(UnicodeError):
        if re.fullmatch(rb"[\w.:-]+", encoded := name.encode("idna")):
            return encoded.decode()
    raise ValueError(f"{name!r} is not a host name")


def pin_of(certificate: x509.Certificate) -> str:
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(hashlib.sha256(key).digest()).decode()
