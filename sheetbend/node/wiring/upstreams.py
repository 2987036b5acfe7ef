"""Builds the forwarders from the `[[forward]]` tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple

import dns.name

from boundary.exchange import Cause, Exchange, Failure
from resolver.forwarding.bootstrap import find_addresses
from resolver.forwarding.forwarder import Forwarder
from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import ConfigError
from sheetbend.config.fields import parse_name
from sheetbend.config.forward import SYSTEM_RESOLVER, ForwardZone
from sheetbend.config.schema import Config
from sheetbend.node.wiring.environment import SYSTEM, Environment
from transports.client.addresses import NamedExchange
from transports.client.trust import CertificateTrust
from transports.endpoint import Endpoint


class ForwarderSpec(NamedTuple):
    """All that one zone's forwarder is built from."""

    settings: ForwardZone
    trust: CertificateTrust


class Forwarders(dict[dns.name.Name, Forwarder]):
    """The forwarders, by zone."""

    def __init__(
        self,
        specs: Sequence[ForwarderSpec],
        secret: bytes,
        previous: "Forwarders | None" = None,
        limits: Counter[str] | None = None,
        environment: Environment = SYSTEM,
    ) -> None:
        """Builds them. One whose spec is unchanged is taken from `previous`, with its connections."""
        kept = previous._built if previous else {}
        self._built: dict[ForwarderSpec, tuple[Forwarder, Forwarder]] = {
            spec: kept.get(spec) or _build(spec, secret, limits, environment) for spec in specs
        }
        super().__init__({spec.settings.zone: forwarder for spec, (forwarder, _) in self._built.items()})

    def close(self, keep: "Forwarders | None" = None) -> None:
        """Closes the forwarders, except those that `keep` has taken over."""
        for spec, (forwarder, bootstrap) in self._built.items():
            if not keep or keep.get(spec.settings.zone) is not forwarder:
                forwarder.close()
                bootstrap.close()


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


def _build(
    spec: ForwarderSpec, secret: bytes, limits: Counter[str] | None, environment: Environment
) -> tuple[Forwarder, Forwarder]:
    """Returns a zone's forwarder, and the one that finds the addresses of its upstreams."""
    settings, trust = spec

    def exchange(server: Endpoint) -> Exchange:
        exchange_at = environment.exchanges_with(server, trust, limits)
        if server.numeric:
            return exchange_at(server.host)
        if server == SYSTEM_RESOLVER:
            return NamedExchange(_no_resolver, exchange_at, encrypted=False)
        find = partial(find_addresses, bootstrap, parse_name(server.host).to_digestable())
        return NamedExchange(find, exchange_at, encrypted=server.encrypted)

    unpinned = replace(trust, pins=())
    bootstrap = _forwarder(settings.bootstrap, lambda each: environment.exchanges_with(each, unpinned, None)(each.host))
    zone = settings.zone.to_digestable()
    return _forwarder(settings.upstreams, exchange, zone=zone, secret=secret, strategy=settings.strategy), bootstrap


async def _no_resolver() -> Failure:
    return Failure(Cause.UNREACHABLE, "the system names no resolver but this one")


def _forwarder(servers: Sequence[Endpoint], exchange: Callable[[Endpoint], Exchange], **options: Any) -> Forwarder:
    """Builds a forwarder. The servers' names for clients and metrics lack path and TLS name, which may be secret."""
    named: dict[str, Endpoint] = {}
    for place, server in enumerate(dict.fromkeys(servers), 1):
        name = f"{server.scheme}://{server.authority}"
        named[f"{name} ({place})" if name in named else name] = server
    streams = [name for name, server in named.items() if server.scheme != "udp"]
    return Forwarder({name: exchange(server) for name, server in named.items()}, streams=streams, **options)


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
