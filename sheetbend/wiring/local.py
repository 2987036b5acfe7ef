"""From the `[local]` table to the policy of each client."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import TYPE_CHECKING

import dns.name

from resolver.local.dns64 import Dns64
from resolver.local.filters import Filter
from resolver.local.groups import Group, Groups
from resolver.local.identity import Service, chaos, discovery
from resolver.local.masterfile import read_record
from resolver.local.names import host_name, to_name
from resolver.local.policy import LocalPolicy, Shared
from resolver.local.rebinding import Rebinding
from resolver.local.records import DataError, Verdict
from resolver.local.rules import RuleTable
from resolver.local.sources import read_hosts, read_zone
from resolver.local.special import zone_cuts
from resolver.local.tally import Tally
from resolver.local.zones import LOCALHOST, OwnNames, Zone
from resolver.stages import Policies
from sheetbend.errors import ConfigError
from sheetbend.wiring.local_downloads import next_refresh, refresh_lists, trust
from sheetbend.wiring.local_files import ListSource, all_lists, lines_of, lists_of, origin_from, size_of
from transports.endpoint import Endpoint

if TYPE_CHECKING:
    from sheetbend.config.schema import Config

__all__ = ["Local", "build_local", "group_path", "next_refresh", "refresh_lists", "server_name"]

ALPN = {"https": "h2", "tls": "dot", "h3": "h3", "quic": "doq"}
"""The encrypted schemes, in the order in which clients are told to prefer them."""


@dataclass(frozen=True)
class Local:
    groups: Groups
    nsid: bytes
    doh_groups: tuple[str, ...]
    """The names that may follow a listener's DoH path."""
    answered: Counter[str]
    """The queries that each local stage has answered."""
    tallies: list[Tally]

    @property
    def policies(self) -> Policies:
        return self.groups.policy

    def report(self) -> list[str]:
        return [str(tally) for tally in self.tallies]


def build_local(config: "Config", certificate_names: Sequence[str]) -> Local:
    """Reads local files and the last good copies of URLs, and writes nothing. Raises ConfigError."""
    local = config.local
    if local.download_ca_file:
        trust(local)
    dns64 = Dns64(local.dns64_prefix) if local.dns64 else None
    try:
        own, own_tallies = _own_names(config, dns64)
        table, lists = _rules(config)
    except DataError as error:
        raise ConfigError(str(error)) from None
    exceptions = [zone.to_digestable() for zone in local.rebinding_exceptions]
    rebinding = Rebinding(exceptions, local.dns64_prefix, local.ttl) if local.rebinding_protection else None
    shared = Shared(_identity(config, certificate_names), own, rebinding, dns64, Counter())

    def policy(sources: list[ListSource]) -> LocalPolicy:
        return LocalPolicy(shared, Filter(table, [lists[source] for source in sources], local.ttl, local.null_address))

    groups = [
        Group(
            group.name,
            policy(lists_of(group) + (lists_of(local) if group.inherit else [])),
            group.networks,
            tuple(group_path(listener, group.name) for listener in config.listen if listener.path and group.by_path),
        )
        for group in local.groups
    ]
    return Local(
        Groups(Group("", policy(lists_of(local))), groups),
        local.nsid.encode(),
        tuple(group.name for group in local.groups if group.by_path),
        shared.answered,
        [*own_tallies, *lists.values()],
    )


def group_path(listener: Endpoint, group: str) -> str:
    return f"{listener.path}/{group}"


def server_name(config: "Config", certificate_names: Sequence[str]) -> dns.name.Name | None:
    """The name under which clients should reach us. A wildcard or an address in the certificate is none."""
    names = sorted((name for name in map(host_name, certificate_names) if name), key=lambda name: name == LOCALHOST)
    return config.local.server_name or (to_name(names[0]) if names else None)


def _own_names(config: "Config", dns64: Dns64 | None) -> tuple[OwnNames, list[Tally]]:
    local = config.local
    tallies = []
    zones: dict[bytes, Zone] = {}
    for path in dict.fromkeys(local.zones):
        tallies.append(Tally("zone", str(path)))
        zone = read_zone(lines_of(path, strict=True), tallies[-1], origin_from(path.name), local.ttl)
        if (other := zones.setdefault(zone.apex, zone)) is not zone:
            raise DataError(zone.source, f"the zone {to_name(zone.apex)} is also in {other.source}")
    routed = [route.zone.to_digestable() for routes in (config.forward, config.stub) for route in routes]
    built_in = [dns64.prefix_zone()] if dns64 else []
    own = OwnNames(zone_cuts([*built_in, *zones.values()], routed, local.special_use), local.ttl)
    for text in local.records:
        own.add(read_record(text, local.ttl), "records", f"local.records: {text!r}")
    for path in local.hosts:
        tallies.append(Tally("hosts", str(path)))
        read_hosts(lines_of(path), tallies[-1], own, local.ttl)
    return own, tallies


def _rules(config: "Config") -> tuple[RuleTable, dict[ListSource, Tally]]:
    paths = {source: source.path(config.state_dir) for source in all_lists(config.local)}
    present = {source: path for source, path in paths.items() if path == source.place or os.access(path, os.R_OK)}
    table = RuleTable(sum(map(size_of, present.values())))
    return table, {
        source: source.read(lines_of(path, strict=source.kind == "rpz"), table, config.local.ttl)
        if source in present
        else Tally(source.kind, source.label, absent=True)
        for source, path in paths.items()
    }


def _identity(config: "Config", certificate_names: Sequence[str]) -> dict[bytes, Verdict]:
    answers = chaos(config.local.version, config.local.nsid)
    if config.local.discovery and (name := server_name(config, certificate_names)):
        answers |= discovery(name, _services(config.listen))
    return answers


def _services(listeners: Sequence[Endpoint]) -> list[Service]:
    hosts: dict[tuple[str, int, str], list[str]] = {}
    for scheme in ALPN:
        for listener in listeners:
            if listener.scheme == scheme:
                hosts.setdefault((scheme, listener.port, listener.path), []).append(listener.host)
    return [
        Service(ALPN[scheme], port, path, () if any(ip_address(host).is_unspecified for host in at) else tuple(at))
        for (scheme, port, path), at in hosts.items()
    ]
