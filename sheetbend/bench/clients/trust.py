"""Whom a client trusts, and the tickets with which it resumes."""

import os
import ssl
from collections import deque
from pathlib import Path
from typing import Generic, TypeVar

from aioquic.quic.configuration import QuicConfiguration

from sheetbend.authorities import read_authorities
from sheetbend.bench.plan import Target
from sheetbend.config.document import default_state_dir

T = TypeVar("T")
ALPN = {"tls": "dot", "https": "h2", "quic": "doq", "h3": "h3"}


class Tickets(Generic[T]):
    """Each ticket is used once if the supply allows, since a server may insist on that (RFC 8446 §8.1)."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self._kept: deque[T] = deque(maxlen=1024 if wanted else 0)

    def keep(self, ticket: T) -> None:
        self._kept.append(ticket)

    def take(self) -> T | None:
        return self._kept.pop() if len(self._kept) > 1 else next(iter(self._kept), None)


def server_name(target: Target) -> str:
    return target.endpoint.server_name or target.endpoint.host


def tls_context(target: Target) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols([ALPN[target.endpoint.scheme]])
    if target.group:
        context.set_ecdh_curve(target.group)
    if target.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return context
    if not target.ca_file:
        context.load_default_certs()
    if authorities := _authorities(target):
        context.load_verify_locations(cadata=authorities)
    return context


def quic_configuration(target: Target) -> QuicConfiguration:
    configuration = QuicConfiguration(
        alpn_protocols=[ALPN[target.endpoint.scheme]],
        server_name=server_name(target),
        idle_timeout=max(60, 2 * target.timeout),
        migrate_to_preferred_address=False,
    )
    if target.insecure:
        configuration.verify_mode = ssl.CERT_NONE
        return configuration
    configuration.cadata = _authorities(target).encode() or None
    if not target.ca_file:
        # aioquic loads the store at each handshake. The folder is read only as needed; the bundle is read whole.
        system = ssl.get_default_verify_paths()
        configuration.capath = system.capath
        if system.openssl_cafile_env in os.environ or not (system.capath and any(Path(system.capath).glob("*.0"))):
            configuration.cafile = system.cafile
    return configuration


def _authorities(target: Target) -> str:
    """The user's CA file or, beside the system's store, the CA of a sheetbend that made its own certificate."""
    path = target.ca_file or default_state_dir() / "ca.pem"
    return read_authorities(path) if target.ca_file or path.is_file() else ""
