"""What the sessions to one server share: the check of its certificate, the TLS settings, and tickets for resuming."""

from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from aioquic.tls import Group
from cryptography import x509
from OpenSSL import SSL
from OpenSSL._util import lib

from boundary.exchange import Failure
from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import ConfigError
from sheetbend.bench.plan import Destination
from sheetbend.config.state_dir import own_ca_file
from transports.client.quic import QuicPeer
from transports.client.trust import CertificateTrust, expected_name
from transports.endpoint import is_address

ALPN = {"tls": "dot", "https": "h2", "quic": "doq", "h3": "h3"}
QUIC_GROUPS = {
    "X25519MLKEM768": Group.X25519MLKEM768,
    "X25519": Group.X25519,
    "P-256": Group.SECP256R1,
    "P-384": Group.SECP384R1,
}
"""aioquic's key exchanges, by OpenSSL's names. Its own first choice is post-quantum, which only some servers take."""


class BenchPeer(QuicPeer):
    """Judges a server's certificate as the forwarder does, over TLS and QUIC alike. Raises ConfigError."""

    def __init__(self, target: Destination, resume: bool = False) -> None:
        self.target, endpoint = target, target.endpoint
        self._alpn = ALPN.get(endpoint.scheme, "")
        # Without a CA file of the user's, we trust the system's store and the CA of this machine's sheetbend.
        path = (target.ca_file or own_ca_file()) if endpoint.encrypted and not target.insecure else None
        trust = CertificateTrust(read_ca_file(path) if path else None, system_too=not target.ca_file)
        try:
            super().__init__(expected_name(endpoint), endpoint.port, trust, self._alpn)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        self.configuration.idle_timeout = max(60, 2 * target.timeout)
        self.groups = [QUIC_GROUPS[name.lstrip("*")] for name in target.groups.split(":")]
        self.tickets: deque[Any] = deque(maxlen=1024 if resume else 0)
        self._trusted: set[x509.Certificate] = set()

    @cached_property
    def tls_context(self) -> SSL.Context:
        context = SSL.Context(SSL.TLS_CLIENT_METHOD)
        context.set_min_proto_version(SSL.TLS1_2_VERSION)
        context.set_alpn_protos([self._alpn.encode()])
        lib.SSL_CTX_set1_curves_list(context._context, self.target.groups.encode())
        return context

    def take_ticket(self) -> Any:
        """Returns a ticket, or None. Only the last is used twice, since a server may refuse that (RFC 8446 §8.1)."""
        return self.tickets.pop() if len(self.tickets) > 1 else next(iter(self.tickets), None)

    def verify(self, sent: Sequence[x509.Certificate]) -> Failure | None:
        """Verifies each certificate only once, since that costs as much as serving a session."""
        if self.target.insecure or sent[0] in self._trusted:
            return None
        if not (failure := super().verify(sent)):
            self._trusted.add(sent[0])
        return failure

    def check_name(self, certificate: x509.Certificate) -> None:
        """Lets a certificate with no DNS name go by its common name, as OpenSSL does (RFC 6125 §6.4.4)."""
        names = [each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
        by_common_name = not is_address(self.name) and not any(each.get_values_for_type(x509.DNSName) for each in names)
        common = {each.value.lower() for each in certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)}
        if not (by_common_name and common & {self.name.lower(), f"*.{self.name.lower().partition('.')[2]}"}):
            super().check_name(certificate)
