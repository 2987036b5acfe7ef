"""Builds the policy of each client from the `[local]` table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path

import dns.name

from boundary.networks import is_private, parse_network
from resolver.stages.blocking.filters import Filter
from resolver.stages.blocking.tally import Tally
from resolver.stages.dns64 import Dns64
from resolver.stages.own.hosts import LOCALHOST
from resolver.stages.own.identity import Service, chaos, discovery
from resolver.stages.own.special import zone_cuts
from resolver.stages.own.table import RecordSource
from resolver.stages.own.zones import OwnNames, Zone
from resolver.stages.policy import Groups, Policy
from resolver.stages.query import Answer
from resolver.stages.rebinding import Rebinding
from resolver.stages.records import DataError
from resolver.wire.names import host_name, to_dnspython
from sheetbend.base.errors import ConfigError
from sheetbend.config.clients import without_ids
from sheetbend.config.local import LocalConfig
from sheetbend.config.schema import Config
from sheetbend.config.zone_file import read_record
from sheetbend.policy.formats.own_names import read_hosts, read_zone
from sheetbend.policy.groups import GroupPaths, build_groups, group_paths
from sheetbend.policy.lists.compiled import CompiledLists, ListInputs, compiled_lists
from sheetbend.policy.lists.sources import Digests, all_lists, digest_of, lines_of, origin_from, usable_digest
from sheetbend.policy.own_rules import RulesInForce
from transports.endpoint import DOH_PATH, Endpoint, is_address

ALPN = {"https": "h2", "tls": "dot", "h3": "h3", "quic": "doq"}
"""The encrypted schemes, in the order in which clients are told to prefer them."""
MOST_WARNINGS = 20


@dataclass(frozen=True)
class LocalInputs:
    """All that a `Local` is built from. Files count by their content."""

    settings: LocalConfig
    server_name: dns.name.Name | None
    services: tuple[Service, ...]
    certified: tuple[str, ...]
    """The addresses in the certificate, but for loopback."""
    group_paths: GroupPaths
    client_names: frozenset[str]
    """The names that a rule's `$client` may give, in lower case."""
    routed: tuple[bytes, ...]
    """The forward and stub zones."""
    inside: tuple[bytes, ...]
    """The routed zones whose servers are all in the private network, and so may answer with its addresses."""
    own_files: frozenset[tuple[Path, str]]
    """Each hosts file and zone, with its digest."""
    lists: ListInputs


@dataclass(frozen=True)
class Local:
    """The own names, lists and groups of one configuration, ready for the resolver to use."""

    inputs: LocalInputs
    lists: CompiledLists
    unfiltered: Policy
    nsid: bytes
    doh_groups: tuple[str, ...]
    """The names that may follow a listener's DoH path."""
    tallies: list[Tally]
    in_force: RulesInForce
    """The user's own rules and pauses that are in force. A reload keeps them."""

    @cached_property
    def groups(self) -> Groups:
        return build_groups(self.inputs.settings, self.unfiltered, self.lists, self.in_force, self.inputs.group_paths)

    def report(self) -> list[str]:
        """Returns a line on each file and list, and one on each unknown client that a list names."""
        unknown = {
            (rule.origin.label, name)
            for rule in self.lists.table.rules
            if rule.scope
            for name in rule.scope.clients | rule.scope.not_clients
            if name not in self.inputs.client_names and not parse_network(name)
        }
        return [str(tally) for tally in self.tallies] + [
            f"warning: {label}: $client names the unknown client {name!r}; add it to [[clients]], or give its address"
            for label, name in sorted(unknown)[:MOST_WARNINGS]
        ]


def local_inputs(config: Config, certificate_names: Sequence[str]) -> LocalInputs:
    """Collects what a `Local` depends on. It hashes each file, but parses none. Raises ConfigError."""
    local = config.local
    own_files = frozenset((path, digest_of(path)) for path in (*local.zones, *local.hosts))
    return LocalInputs(
        local,
        server_name(config, certificate_names),
        tuple(_services(config.listen)),
        tuple(name for name in certificate_names if is_address(name) and not ip_address(name).is_loopback),
        group_paths(config),
        frozenset(each.name.lower() for table in (config.clients, local.groups) for each in table),
        tuple(route.zone.to_digestable() for routes in (config.forward, config.stub) for route in routes),
        tuple(_inside(config)),
        own_files,
        _list_inputs(local, config.state_dir),
    )


def compile_ahead(local: LocalConfig, state_dir: Path, current: ListInputs, *_: object) -> None:
    """Compiles lists that have changed into the state directory, where `build_local` finds them. Raises ConfigError."""
    inputs = _list_inputs(local, state_dir)
    if inputs != current and "" not in dict(inputs.sources).values():  # a pipe can be read only once
        with suppress(DataError):
            compiled_lists(inputs, store=True)


def _list_inputs(local: LocalConfig, state_dir: Path) -> ListInputs:
    lists = tuple((source, usable_digest(source, state_dir)) for source in all_lists(local))
    return ListInputs(state_dir, local.ttl if any(source.kind == "rpz" for source, _ in lists) else 0, lists)


def build_local(config: Config, certificate_names: Sequence[str], old: Local | None = None) -> Local:
    """Reads local files and the last good copies of URLs. Blocks, and raises ConfigError.

    Without `old` it writes nothing. A reload passes `old`, and gets it back if nothing differs; lists that have changed
    are compiled into the state directory.
    """
    inputs = local_inputs(config, certificate_names)
    if old and old.inputs == inputs and old.lists.serves(inputs.lists):
        return old
    local = inputs.settings
    dns64 = Dns64(local.dns64_prefix) if local.dns64 else None
    read: Digests = {}
    try:
        own, own_tallies = _own_names(inputs, dns64, read)
        lists = old.lists if old and old.lists.serves(inputs.lists) else compiled_lists(inputs.lists, store=bool(old))
    except DataError as error:
        raise ConfigError(str(error)) from None
    name = inputs.server_name.to_digestable() if inputs.server_name else b""
    exceptions = [*(zone.to_digestable() for zone in local.rebinding_exceptions), *inputs.inside, name]
    rebinding = Rebinding(exceptions, local.dns64_prefix, local.ttl) if local.rebinding_protection else None
    return Local(
        replace(inputs, own_files=frozenset(read.items()), lists=lists.inputs),
        lists,
        Policy(_identity(inputs), own, Filter({}, local.ttl, local.null_address), rebinding, dns64, name),
        local.nsid.encode(),
        tuple(group.name for group in local.groups if group.by_path is not False),
        [*own_tallies, *lists.tallies.values()],
        old.in_force if old else RulesInForce(),
    )


def server_name(config: Config, certificate_names: Sequence[str]) -> dns.name.Name | None:
    """Returns the name under which clients should reach us. It is never a wildcard or an address."""
    public = without_ids(certificate_names, config.clients)
    names = sorted((name for name in map(host_name, public) if name), key=lambda name: name == LOCALHOST)
    return config.local.server_name or (to_dnspython(names[0]) if names else None)


def _inside(config: Config) -> list[bytes]:
    routes = [(each.zone, each.upstreams) for each in config.forward]
    routes += [(each.zone, each.servers) for each in config.stub]
    return [
        zone.to_digestable()
        for zone, servers in routes
        if zone != dns.name.root and all(server.numeric and is_private(server.host) for server in servers)
    ]


def _own_names(inputs: LocalInputs, dns64: Dns64 | None, read: Digests) -> tuple[OwnNames, list[Tally]]:
    local = inputs.settings
    tallies = []
    zones: dict[bytes, Zone] = {}
    for path in dict.fromkeys(local.zones):
        tallies.append(Tally("zone", str(path)))
        zone = read_zone(lines_of(path, strict=True, read=read), tallies[-1], origin_from(path.name), local.ttl)
        if (other := zones.setdefault(zone.apex, zone)) is not zone:
            cause = f"the zone {to_dnspython(zone.apex)} is also in {other.verdict.source}"
            raise DataError(zone.verdict.source, cause)
    built_in = [dns64.prefix_zone()] if dns64 else []
    own = OwnNames(zone_cuts([*built_in, *zones.values()], inputs.routed, local.special_use), local.ttl)
    for text in local.records:
        own.add(read_record(text, local.ttl), RecordSource("records", f"local.records: {text!r}"))
    for path in local.hosts:
        tallies.append(Tally("hosts", str(path)))
        read_hosts(lines_of(path, read=read), tallies[-1], own, local.ttl)
    own.finish_hosts()
    return own, tallies


def _identity(inputs: LocalInputs) -> dict[bytes, Answer]:
    answers = chaos(inputs.settings.version, inputs.settings.nsid)
    if inputs.settings.discovery and inputs.server_name:
        answers |= discovery(inputs.server_name, inputs.services, inputs.certified)
    return answers


def _services(listeners: Sequence[Endpoint]) -> list[Service]:
    hosts: dict[tuple[str, int, str], list[str]] = {}
    for scheme in ALPN:
        for listener in listeners:
            if listener.scheme == scheme and listener.path in ("", DOH_PATH):  # another path may be a secret
                hosts.setdefault((scheme, listener.port, listener.path), []).append(listener.host)
    return [
        Service(ALPN[scheme], port, path, () if any(ip_address(host).is_unspecified for host in at) else tuple(at))
        for (scheme, port, path), at in hosts.items()
    ]
