"""Builds the part that resolves names, by recursion or forwarding, from its spec."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import dns.name

from resolver.dnssec.anchors import Anchors
from resolver.dnssec.keys import read_keys
from resolver.dnssec.rollover import Rollover
from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route, Upstreams
from resolver.result import TtlBounds
from resolver.rrcache.delegation import Address, Hints
from resolver.stages.own.special import withheld
from resolver.wire import names
from resolver.wire.names import ROOT, Name, to_dnspython
from sheetbend.base.errors import ConfigError
from sheetbend.config.recursion import DnssecConfig, RecursionConfig, StubZone
from sheetbend.config.schema import Config
from sheetbend.node.wiring.environment import SYSTEM, Environment
from sheetbend.node.wiring.root_data import ROOT_HINTS, ROOT_KEYS
from sheetbend.node.wiring.root_files import RootKeyFile, read_anchors, read_hints
from sheetbend.node.wiring.upstreams import ForwarderSpec, forwarder_specs


@dataclass(frozen=True)
class ResolverSpec:
    """All that the resolve stage is built from."""

    forwarders: tuple[ForwarderSpec, ...]
    stubs: tuple[StubZone, ...]
    special_use: frozenset[dns.name.Name]
    """The zones that no other server is asked about."""
    recursion: RecursionConfig
    hints: Hints | None
    """The root hints, or None for the built-in ones."""
    dnssec: DnssecConfig
    anchors: Mapping[Name, list[bytes]]
    """The trust anchors, as the data of DS records."""
    state_dir: Path
    ttls: TtlBounds

    @classmethod
    def of(cls, config: Config) -> Self:
        """Reads the CA files, the hints and the anchors. Raises ConfigError."""
        routed = {each.zone for each in config.forward}
        for stub in config.stub:
            if stub.zone in routed:
                raise ConfigError(f"stub: the zone {stub.zone} already has a [[stub]] or [[forward]] table")
            routed.add(stub.zone)
        special = withheld([zone.to_digestable() for zone in routed], config.local.special_use)
        return cls(
            forwarders=forwarder_specs(config),
            stubs=config.stub,
            special_use=frozenset(map(to_dnspython, special)),
            recursion=config.recursion,
            hints=_hints(config.recursion),
            dnssec=config.dnssec,
            anchors=_anchors(config.dnssec),
            state_dir=config.state_dir,
            ttls=config.cache.ttls,
        )

    @property
    def anchors_fingerprint(self) -> str:
        """A digest of `validate` and the trust anchors. Cache files and shared caches depend on its exact value."""
        anchors = sorted({(names.labels(zone), ds) for zone, rdatas in self.anchors.items() for ds in rdatas})
        return hashlib.sha256(repr([anchors, [], []] if self.dnssec.enabled else []).encode()).hexdigest()

    def build(
        self,
        forwarders: Mapping[dns.name.Name, Upstreams],
        limits: Counter[str],
        environment: Environment = SYSTEM,
        *,
        keep_state: bool = True,
    ) -> ChainResolver:
        """Builds the resolver. That needs no running event loop, and writes nothing."""
        anchors = rollover = None
        if self.dnssec.enabled:
            anchors = Anchors(self.anchors, (zone.to_digestable() for zone in self.dnssec.negative_anchors))
            if not self.dnssec.trust_anchors:
                rollover = Rollover(ROOT_KEYS, RootKeyFile(self.state_dir, writable=keep_state))
        return ChainResolver(
            settings=self.recursion,
            routes=self._routes(forwarders),
            hints=self.hints or ROOT_HINTS,
            anchors=anchors,
            rollover=rollover,
            aggressive=self.dnssec.aggressive_nsec,
            time_servers=(zone.to_digestable() for zone in self.dnssec.time_servers),
            ttls=self.ttls,
            dial=environment.dial,
            clock=environment.clock,
            random=environment.random,
            limits=limits,
        )

    def _routes(self, forwarders: Mapping[dns.name.Name, Upstreams]) -> list[Route]:
        routes = {}
        for table in (each.settings for each in self.forwarders):
            sockets = sum(upstream.scheme == "udp" for upstream in table.upstreams)
            routes[table.zone] = Route(table.zone.to_digestable(), forwarders[table.zone], (), table.dnssec, sockets)
        for stub in self.stubs:
            servers = tuple(Address(server.host, server.port) for server in stub.servers)
            routes[stub.zone] = Route(stub.zone.to_digestable(), servers=servers, dnssec=stub.dnssec)
        for zone in self.special_use:
            routes[zone] = Route(zone.to_digestable(), dnssec=False, withheld=True)
        return list(routes.values())


def build_resolver(
    config: Config, forwarders: Mapping[dns.name.Name, Upstreams], limits: Counter[str], *, keep_state: bool = True
) -> ChainResolver:
    """Builds a resolver for use without a server. Raises ConfigError."""
    return ResolverSpec.of(config).build(forwarders, limits, keep_state=keep_state)


def _anchors(dnssec: DnssecConfig) -> dict[Name, list[bytes]]:
    if not dnssec.enabled:
        return {}
    if dnssec.trust_anchors:
        return read_anchors(dnssec.trust_anchors)
    return {ROOT: [key.ds(ROOT).write() for key in read_keys(ROOT_KEYS)]}


def _hints(settings: RecursionConfig) -> Hints | None:
    if not settings.root_hints:
        return None
    hints = read_hints(settings.root_hints)
    if not any(settings.ipv6 if ":" in a.host else settings.ipv4 for addresses in hints.values() for a in addresses):
        family = "ipv6" if settings.ipv4 else "ipv4"
        raise ConfigError(f"{settings.root_hints}: it has only {family} addresses, but recursion.{family} is off")
    return hints
