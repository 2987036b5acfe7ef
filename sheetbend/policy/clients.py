"""Tells which of `[[clients]]` a query comes from, and keeps their IDs from going any further."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm

from boundary.items import Client
from boundary.networks import Network, within
from resolver.cache.entry import Entry
from resolver.core import Observer
from sheetbend.base.concealer import Concealer
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import read_text
from sheetbend.base.neighbours import plain_address
from sheetbend.config.clients import ClientConfig
from sheetbend.config.schema import Config
from transports.server.credentials import key_digest

log = logging.getLogger(__name__)

PAUSE_SECONDS = 60
MOST_HINTS = 10
"""The most warnings of refused clients between two reloads. A server on the Internet refuses strangers all day."""


@dataclass(frozen=True, repr=False)
class Roster:
    """An index of `[[clients]]`, by everything that a client can be known by."""

    by_id: dict[str, ClientConfig]
    by_key: dict[bytes, ClientConfig]
    server_names: frozenset[str]
    """The server's names, which may follow an ID in a TLS name."""
    by_name: dict[str, ClientConfig]
    by_mac: dict[str, ClientConfig]
    by_prefix: dict[tuple[int, int], dict[int, ClientConfig]]
    """The clients with addresses, by IP version and number of host bits (the fewest first), and then by prefix."""
    allow: tuple[Network, ...]

    @classmethod
    def of(cls, config: Config, certificate_names: Sequence[str]) -> Self:
        """Builds the index, and reads the clients' certificates. Raises ConfigError."""
        by_key: dict[bytes, ClientConfig] = {}
        for client in config.clients:
            if client.cert and (other := by_key.setdefault(_read_key(client.cert), client)) is not client:
                raise ConfigError(f"{client.cert}: the clients {other.name} and {client.name} have the same key")
        names = {name.lower().removeprefix("*.") for name in certificate_names}
        if config.local.server_name:
            names.add(config.local.server_name.to_text(omit_final_dot=True))
        by_prefix: dict[tuple[int, int], dict[int, ClientConfig]] = {}
        for client in config.clients:
            for network in client.addresses:
                bits = network.max_prefixlen - network.prefixlen
                by_prefix.setdefault((network.version, bits), {})[int(network.network_address) >> bits] = client
        return cls(
            {client.id: client for client in config.clients if client.id},
            by_key,
            frozenset(names),
            {client.name: client for client in config.clients},
            {mac: client for client in config.clients for mac in client.mac},
            dict(sorted(by_prefix.items())),
            config.allow,
        )

    def identify(self, client: Client) -> Client:
        """Names a client by its certificate, else its DoH path, else its TLS name, and removes those secrets."""
        if not client.encrypted and not client.path:
            return client
        base, _, last = client.path.rpartition("/")
        label, _, server_name = client.server_name.removesuffix(".").partition(".")
        by_path = self.by_id.get(last.lower())
        by_name = self.by_id.get(label) if server_name in self.server_names else None
        known = self.by_key.get(client.key) or by_path or by_name
        name, group = (known.name, known.group or "") if known else ("", "")
        return client._replace(path=base if by_path else client.path, server_name="", key=b"", name=name, group=group)

    def locate(self, client: Client, mac_of: Callable[[str], str] = lambda _: "") -> Client:
        """Names a client that `identify` has not, by its MAC address or else its address.

        A name admits a client from anywhere, so an address outside `allow` gets none.
        """
        if client.name or client.group or not (self.by_mac or self.by_prefix) or not within(client.address, self.allow):
            return client
        known = self.by_mac.get(mac_of(client.address)) if self.by_mac else None
        if not known and self.by_prefix:
            address = ip_address(plain_address(client.address))
            tables = ((bits, table) for (version, bits), table in self.by_prefix.items() if version == address.version)
            known = next(filter(None, (table.get(int(address) >> bits) for bits, table in tables)), None)
        return client._replace(name=known.name, group=known.group or "") if known else client

    def masking(self, observer: Observer | None) -> Observer | None:
        """Wraps an observer so that it sees x's in place of IDs. At home, a phone looks up its own TLS name here."""
        if not observer or not self.by_id:
            return observer
        conceal = Concealer(self.by_id)

        def observe(*seen: Any) -> None:
            session, ticket, state, query, answer, key, entry, waited, verdict = seen
            if conceal.finds(query + verdict.alias + (entry.error.text.encode() if entry.error else b"")):
                if error := entry.error:
                    entry = Entry(entry.rcode, flags=entry.flags, error=error._replace(text=conceal.text(error.text)))
                verdict = verdict._replace(alias=conceal(verdict.alias), rule=conceal.text(verdict.rule))
                query, answer, key = map(conceal, (query, answer, key))
            observer(session, ticket, state, query, answer, key, entry, waited, verdict)

        return observe


def _read_key(path: Path) -> bytes:
    try:
        return key_digest(x509.load_pem_x509_certificate(read_text(path).encode()))
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ConfigError(f"{path}: it holds no whole certificate in PEM form (BEGIN CERTIFICATE)") from None


def noting_strangers(identify: Callable[[Client], Client], config: Config) -> Callable[[Client], Client]:
    """Wraps `identify`, which the core calls once for each client, to log those that `allow` keeps out by mistake."""
    told: dict[str, float] = {}

    def identify_and_note(client: Client) -> Client:
        known = identify(client)
        if len(told) >= MOST_HINTS or known.name or within(known.address, config.allow + config.deny):
            return known
        if known.address not in told and all(time.monotonic() - at >= PAUSE_SECONDS for at in told.values()):
            told[known.address] = time.monotonic()
            other_way = "" if config.allow_attached else ", or set allow_attached = true for this machine's networks"
            log.warning("refused %s, which is not in `allow`; to serve it, add it there%s", known.address, other_way)
        return known

    return identify_and_note
