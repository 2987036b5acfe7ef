"""Builds the forwarders from the `[[forward]]` tables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TYPE_CHECKING, NamedTuple

import dns.name

from boundary.exchange import Cause, Exchange, Failure
from resolver.forwarding.bootstrap import find_addresses
from resolver.forwarding.forwarder import Forwarder
from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import ConfigError
from sheetbend.config.fields import parse_name
from sheetbend.config.forward import SYSTEM_RESOLVER, ForwardZone
from sheetbend.node.wiring.environment import SYSTEM, Environment
from transports.client.addresses import NamedExchange
from transports.client.trust import CertificateTrust
from transports.endpoint import Endpoint

if TYPE_CHECKING:
    from sheetbend.config.schema import Config


class ForwarderSpec(NamedTuple):
    """All that one zone's forwarder is built from."""

    settings: ForwardZone
    trust: CertificateTrust


class _Built(NamedTuple):
    spec: ForwarderSpec
    forwarder: Forwarder
    bootstrap: Forwarder


class Forwarders(Mapping[dns.name.Name, Forwarder]):
    """The forwarders, by zone."""

    _zones: dict[dns.name.Name, _Built]

    def __init__(
        self,
        specs: Sequence[ForwarderSpec],
        secret: bytes,
        previous: Forwarders | None = None,
        limits: Counter[str] | None = None,
        environment: Environment = SYSTEM,
    ) -> None:
        """Builds them. One whose spec is unchanged is taken from `previous`, with its connections."""
        kept = {built.spec: built for built in previous._zones.values()} if previous else {}
        self._zones = {
            spec.settings.zone: kept.get(spec) or _build(spec, secret, limits, environment) for spec in specs
        }

    def __getitem__(self, zone: dns.name.Name) -> Forwarder:
        return self._zones[zone].forwarder

    def __iter__(self) -> Iterator[dns.name.Name]:
        return iter(self._zones)

    def __len__(self) -> int:
        return len(self._zones)

    def close(self, keep: Forwarders | None = None) -> None:
        """Closes the forwarders, except those that `keep` has taken over."""
        for zone, built in self._zones.items():
            if keep is None or keep.get(zone) is not built.forwarder:
                built.forwarder.close()
                built.bootstrap.close()


def forwarder_specs(config: Config) -> tuple[ForwarderSpec, ...]:
    """Checks the `[[forward]]` tables, and reads their CA files. Raises ConfigError."""
    specs: dict[dns.name.Name, ForwarderSpec] = {}
    for settings in config.forward:
        if settings.zone in specs:
            raise ConfigError(f"forward: the zone {settings.zone} is given twice")
        _refuse_ourselves(settings, config.listen)
        trust = CertificateTrust(read_ca_file(settings.ca_file) if settings.ca_file else None, settings.pins)
        specs[settings.zone] = ForwarderSpec(settings, trust)
    return tuple(specs.values())


def build_forwarders(config: Config, secret: bytes, previous: Forwarders | None = None) -> Forwarders:
    """Builds the forwarders for use without a server. Raises ConfigError."""
    return Forwarders(forwarder_specs(config), secret, previous)


def _build(spec: ForwarderSpec, secret: bytes, limits: Counter[str] | None, environment: Environment) -> _Built:
    settings, trust = spec
    finders = _named(settings.bootstrap)
    unpinned = replace(trust, pins=())
    bootstrap = Forwarder(
        {name: environment.exchanges_with(server, unpinned, None)(server.host) for name, server in finders.items()},
        streams=[name for name, server in finders.items() if server.scheme != "udp"],
    )
    upstreams = _named(settings.upstreams)
    forwarder = Forwarder(
        {
            name: _exchange(server, environment.exchanges_with(server, trust, limits), bootstrap)
            for name, server in upstreams.items()
        },
        zone=settings.zone.to_digestable(),
        secret=secret,
        strategy=settings.strategy,
        streams=[name for name, server in upstreams.items() if server.scheme != "udp"],
    )
    return _Built(spec, forwarder, bootstrap)


def _exchange(server: Endpoint, exchange_at: Callable[[str], Exchange], bootstrap: Forwarder) -> Exchange:
    if server.numeric:
        return exchange_at(server.host)
    if server == SYSTEM_RESOLVER:
        return NamedExchange(_no_resolver, exchange_at, encrypted=False)
    find = partial(find_addresses, bootstrap, parse_name(server.host).to_digestable())
    return NamedExchange(find, exchange_at, encrypted=server.encrypted)


async def _no_resolver() -> Failure:
    return Failure(Cause.UNREACHABLE, "the system names no resolver but this one")


def _named(servers: Sequence[Endpoint]) -> dict[str, Endpoint]:
    """Names each server for clients and metrics, without its path and TLS name, which may hold a secret."""
    named: dict[str, Endpoint] = {}
    for place, server in enumerate(dict.fromkeys(servers), 1):
        name = f"{server.scheme}://{server.authority}"
        named[f"{name} ({place})" if name in named else name] = server
    return named


def _refuse_ourselves(settings: ForwardZone, listeners: Sequence[Endpoint]) -> None:
    for server in (*settings.upstreams, *settings.bootstrap):
        for listener in listeners:
            if _reaches(server, listener):
                raise ConfigError(
                    f"forward: the zone {settings.zone} would go to {server.scheme}://{server.authority}, "
                    f"which is this server's own listener {listener.public}: a forwarding loop"
                )


def _reaches(server: Endpoint, listener: Endpoint) -> bool:
    if not server.numeric or (server.port, server.over_udp) != (listener.port, listener.over_udp):
        return False
    target, bound = ip_address(server.host), ip_address(listener.host)
    if target.is_unspecified:  # the kernel takes it for loopback
        target = IPv4Address("127.0.0.1") if target.version == 4 else IPv6Address("::1")
    return target == bound or (bound.is_unspecified and target.is_loopback and target.version == bound.version)
