"""Whom a client trusts, and the tickets with which it resumes."""

import ssl
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_address
from typing import Generic, TypeVar

from cryptography import x509
from OpenSSL import crypto
from OpenSSL._util import ffi, lib

from boundary.exchange import Cause, Failure
from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import ConfigError
from sheetbend.bench.plan import Destination
from sheetbend.config.state_dir import own_ca_file
from transports.client.trust import expected_name

T = TypeVar("T")

_ALWAYS_SUBJECT, _NEVER_SUBJECT = 0x1, 0x20
"""OpenSSL's flags for matching a host against the common name."""


class Tickets(Generic[T]):
    """Each ticket is used once if the supply allows, since a server may insist on that (RFC 8446 §8.1)."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self._kept: deque[T] = deque(maxlen=1024 if wanted else 0)

    def keep(self, ticket: T) -> None:
        self._kept.append(ticket)

    def take(self) -> T | None:
        return self._kept.pop() if len(self._kept) > 1 else next(iter(self._kept), None)


class CertificateCheck:
    """Checks each of a server's certificates once, since a chain costs as much to verify as a session to serve."""

    def __init__(self, target: Destination) -> None:
        try:
            self.name = expected_name(target.endpoint)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        self.address: bytes | None = None
        """If the name is one."""
        with suppress(ValueError):
            self.address = ip_address(self.name).packed
        self._target = target
        self._trusted: set[Hashable] = set()
        # The user's CA file or, beside the system's store, the CA of a sheetbend that made its own certificate.
        path = None if target.insecure else target.ca_file or own_ca_file()
        self._ca_certificates = read_ca_file(path) if path else ""

    def check(self, identity: Hashable, chain: Callable[[], Sequence[x509.Certificate]]) -> Failure | None:
        """`identity` stands for the server's own certificate, which is the first of the chain."""
        if not self._target.insecure and identity not in self._trusted:
            certificates = chain()
            self._expect_name(certificates[0])
            own, *others = map(crypto.X509.from_cryptography, certificates)
            try:
                crypto.X509StoreContext(self._store, own, others).verify_certificate()
            except crypto.X509StoreContextError as error:
                return Failure(Cause.UNTRUSTED, str(error))
            self._trusted.add(identity)
        return None

    @cached_property
    def _store(self) -> crypto.X509Store:
        store, system = crypto.X509Store(), ssl.get_default_verify_paths()
        if not self._target.ca_file and (system.cafile or system.capath):
            store.load_locations(system.cafile, system.capath)
        for authority in (
            x509.load_pem_x509_certificates(self._ca_certificates.encode()) if self._ca_certificates else ()
        ):
            store.add_cert(crypto.X509.from_cryptography(authority))
        return store

    def _expect_name(self, own: x509.Certificate) -> None:
        """Makes the store check the server's name, for which pyOpenSSL has no call of its own."""
        expected = ffi.gc(lib.X509_VERIFY_PARAM_new(), lib.X509_VERIFY_PARAM_free)
        # As in the forwarder, a certificate with no DNS name goes by its common name (RFC 6125 §6.4.4).
        lib.X509_VERIFY_PARAM_set_hostflags(expected, _NEVER_SUBJECT if _has_dns_name(own) else _ALWAYS_SUBJECT)
        if self.address:
            done = lib.X509_VERIFY_PARAM_set1_ip(expected, self.address, len(self.address))
        else:
            done = lib.X509_VERIFY_PARAM_set1_host(expected, self.name.encode(), len(self.name))
        if not (done and lib.X509_STORE_set1_param(self._store._store, expected)):
            lib.ERR_clear_error()
            raise ConfigError(f"{self.name!r} is not a name that a certificate can have")


def _has_dns_name(certificate: x509.Certificate) -> bool:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return False
    return bool(names.get_values_for_type(x509.DNSName))
