"""Where cached answers came from, and so which of them another configuration makes wrong."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import dns.name

from resolver.cache.entry import Entry
from resolver.result import TtlBounds
from resolver.wire.names import Name, to_dnspython
from sheetbend.node.wiring.resolution import ResolverSpec


class AnswerSource(NamedTuple):
    """Who answers for a zone."""

    kind: str
    servers: tuple[str, ...]
    validated: bool
    verified_by: tuple[str, ...] = ()

    def continues(self, old: "AnswerSource") -> bool:
        """Returns whether the answers from `old` stay valid, as they do if servers were only added at the end."""
        return self._replace(servers=self.servers[: len(old.servers)]) == old


@dataclass(frozen=True)
class Provenance:
    """The settings that decide whether a cached answer is still valid."""

    anchors: str
    negative_anchors: frozenset[dns.name.Name]
    sources: Mapping[dns.name.Name, AnswerSource]
    """Who answers for each zone. The root always has an entry."""
    ttls: TtlBounds
    special_use: frozenset[dns.name.Name]
    """The zones that are answered here. They stay out of the fingerprint, which earlier releases have stored."""

    @property
    def fingerprint(self) -> bytes:
        """A digest of these settings, the same on every machine, which marks saved and shared answers."""
        negative = sorted(map(str, self.negative_anchors))
        sources = sorted((str(zone), *source) for zone, source in self.sources.items())
        least, for_denial, most = self.ttls
        parts = self.anchors, negative, sources, least, most
        # Earlier releases stored fingerprints without the floor for denials, so it counts only where it is set.
        return hashlib.sha256(repr((*parts, for_denial) if for_denial else parts).encode()).digest()

    def on_network(self, marks: tuple[str, ...], zones: Iterable[dns.name.Name]) -> Self:
        """Ties the answers for these zones to one network, as the next one's resolver may have the same address."""
        tied = {
            zone: self.sources[zone]._replace(verified_by=(*self.sources[zone].verified_by, *marks)) for zone in zones
        }
        return replace(self, sources={**self.sources, **tied})

    def outdates_name(self, old: "Provenance", name: Name) -> bool:
        named = to_dnspython(name)
        return not self._source(named).continues(old._source(named))

    def outdates_ttls(self, old: "Provenance", entry: Entry) -> bool:
        """Whether a TTL is now too long, or may have been raised to a floor that is gone."""
        floors = (self.ttls.least, old.ttls.least), (self.ttls.least_for_denial, old.ttls.least_for_denial)
        if any(floor < old_floor and entry.ttl <= old_floor for floor, old_floor in floors):
            return True
        return any(ttl > self.ttls.most for ttl in entry.signed.ttls())

    def _source(self, name: dns.name.Name) -> AnswerSource:
        zone = name
        while zone not in self.sources and zone not in self.special_use:
            zone = zone.parent()
        source = AnswerSource("special_use", (), False) if zone in self.special_use else self.sources[zone]
        return source._replace(validated=False) if any(map(name.is_subdomain, self.negative_anchors)) else source


def provenance_of(spec: ResolverSpec) -> Provenance:
    validating = spec.dnssec.enabled
    roots = tuple(sorted(address.host for addresses in (spec.hints or {}).values() for address in addresses))
    sources = {dns.name.root: AnswerSource("recursion", (), validating, roots)}
    for stub in spec.stubs:
        sources[stub.zone] = AnswerSource("stub", tuple(map(str, stub.servers)), validating and stub.dnssec)
    for zone, trust in spec.forwarders:
        checks = (trust.authorities or "", *sorted(zone.pins))
        sources[zone.zone] = AnswerSource(
            "forward", tuple(map(str, zone.upstreams)), validating and zone.dnssec, checks
        )
    negative_anchors = frozenset(spec.dnssec.negative_anchors if validating else ())
    return Provenance(spec.anchors_fingerprint, negative_anchors, sources, spec.ttls, spec.special_use)
