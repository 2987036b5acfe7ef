"""Builds the resolve stage from the configuration."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping
from random import SystemRandom
from typing import TYPE_CHECKING

import dns.name

from resolver.dnssec.anchors import ROOT_KEYS, Anchors
from resolver.dnssec.keys import Key
from resolver.dnssec.rollover import Rollover
from resolver.local.names import to_name
from resolver.local.special import Withheld, withheld
from resolver.lookup import names
from resolver.lookup.assembly import assemble
from resolver.lookup.lookup import Lookup
from resolver.lookup.names import ROOT, Name
from resolver.lookup.routing import Address, Route, Upstreams
from resolver.recursion.hints import ROOT_HINTS, Hints
from sheetbend.errors import ConfigError
from sheetbend.wiring.root_files import RootKeyFile, read_anchors, read_hints
from transports.client.plain import dial

if TYPE_CHECKING:
    from sheetbend.config.schema import Config


def build_resolver(
    config: "Config", forwarders: Mapping[dns.name.Name, Upstreams], limits: Counter[str], *, keep_state: bool = True
) -> Lookup:
    """Reads the hints and anchors, and writes nothing. Raises ConfigError."""
    dnssec = config.dnssec
    anchors = rollover = None
    if dnssec.enabled:
        anchors = Anchors(_anchor_ds(config), map(names.from_dnspython, dnssec.negative_anchors))
        if not dnssec.trust_anchors:
            rollover = Rollover(ROOT_KEYS, RootKeyFile(config.state_dir, writable=keep_state))
    return assemble(
        settings=config.recursion,
        routes=_routes(config, forwarders),
        hints=_hints(config),
        anchors=anchors,
        rollover=rollover,
        aggressive=dnssec.aggressive_nsec,
        min_ttl=config.cache.min_ttl,
        max_ttl=config.cache.max_ttl,
        dial=dial,
        clock=time.time,
        random=SystemRandom(),  # It has no state, so forked workers do not choose alike.
        limits=limits,
    )


def trust_fingerprint(config: "Config") -> str:
    """Changes when a cached answer's validation may no longer hold. Raises ConfigError."""
    trust: list[object] = []
    if config.dnssec.enabled:
        flags = {names.from_dnspython(each.zone): each.dnssec for each in config.forward}
        flags |= {names.from_dnspython(each.zone): each.dnssec for each in config.stub}
        trust = [
            sorted({(zone, ds) for zone, rdatas in _anchor_ds(config).items() for ds in rdatas}),
            sorted(set(map(names.from_dnspython, config.dnssec.negative_anchors))),
            sorted((zone, on) for zone, on in flags.items() if on != _inherited(zone, flags)),
        ]
    return hashlib.sha256(repr(trust).encode()).hexdigest()


def _inherited(zone: Name, flags: Mapping[Name, bool]) -> bool:
    """Whether the zone would be validated if it had no table of its own."""
    above = names.closest(zone[:-1], flags) if zone else None
    return above is None or flags[above]


def _anchor_ds(config: "Config") -> dict[Name, list[bytes]]:
    if path := config.dnssec.trust_anchors:
        return read_anchors(path)
    return {ROOT: [Key(key).ds(ROOT) for key in ROOT_KEYS]}


def _hints(config: "Config") -> Hints:
    settings = config.recursion
    if not settings.root_hints:
        return ROOT_HINTS
    hints = read_hints(settings.root_hints)
    if not any(settings.ipv6 if ":" in a.host else settings.ipv4 for addresses in hints.values() for a in addresses):
        family = "ipv6" if settings.ipv4 else "ipv4"
        raise ConfigError(f"{settings.root_hints}: it has only {family} addresses, but recursion.{family} is off")
    return hints


def _routes(config: "Config", forwarders: Mapping[dns.name.Name, Upstreams]) -> list[Route]:
    routes = {f.zone: Route(names.from_dnspython(f.zone), forwarders[f.zone], dnssec=f.dnssec) for f in config.forward}
    for stub in config.stub:
        if stub.zone in routes:
            raise ConfigError(f"stub: the zone {stub.zone} already has a [[stub]] or [[forward]] table")
        servers = tuple(Address(server.host, server.port) for server in stub.servers)
        routes[stub.zone] = Route(names.from_dnspython(stub.zone), servers=servers, dnssec=stub.dnssec)
    for apex in withheld([zone.to_digestable() for zone in routes], config.local.special_use):
        routes[to_name(apex)] = Route(names.from_wire(apex), Withheld(), dnssec=False)
    return list(routes.values())
