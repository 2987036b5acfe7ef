"""From the `[[forward]]` tables to forwarders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import TYPE_CHECKING, NamedTuple

import dns.name

from boundary.exchange import Exchange
from resolver.forwarding.bootstrap import find_addresses
from resolver.forwarding.forwarder import Forwarder
from sheetbend.authorities import read_authorities
from sheetbend.config.fields import parse_name
from sheetbend.config.forward import ForwardZone
from sheetbend.errors import ConfigError
from transports.client.addresses import NamedExchange
from transports.client.schemes import exchanges_with
from transports.client.trust import Trust
from transports.endpoint import Endpoint

if TYPE_CHECKING:
    from sheetbend.config.schema import Config


class _Built(NamedTuple):
    settings: ForwardZone
    trust: Trust
    forwarder: Forwarder
    bootstrap: Forwarder


class Forwarders(Mapping[dns.name.Name, Forwarder]):
    """By zone."""

    def __init__(self, zones: dict[dns.name.Name, _Built]) -> None:
        self._zones = zones

    def __getitem__(self, zone: dns.name.Name) -> Forwarder:
        return self._zones[zone].forwarder

    def __iter__(self) -> Iterator[dns.name.Name]:
        return iter(self._zones)

    def __len__(self) -> int:
        return len(self._zones)

    def close(self, keep: Forwarders | None = None) -> None:
        """Closes all but those that `keep` has taken over."""
        for zone, built in self._zones.items():
            if keep is None or keep.get(zone) is not built.forwarder:
                built.forwarder.close()
                built.bootstrap.close()


def build_forwarders(
    config: Config, secret: bytes, previous: Forwarders | None = None, limits: Counter[str] | None = None
) -> Forwarders:
    """Takes over those of `previous` that have not changed, with their connections. Raises ConfigError."""
    zones: dict[dns.name.Name, _Built] = {}
    for settings in config.forward:
        if settings.zone in zones:
            raise ConfigError(f"forward: the zone {settings.zone} is given twice")
        _refuse_ourselves(settings, config.listen)
        trust = Trust(read_authorities(settings.ca_file) if settings.ca_file else None, settings.pins)
        old = previous._zones.get(settings.zone) if previous else None
        unchanged = old and (old.settings, old.trust) == (settings, trust)
        zones[settings.zone] = old if old and unchanged else _build(settings, trust, secret, limits)
    return Forwarders(zones)


def _build(settings: ForwardZone, trust: Trust, secret: bytes, limits: Counter[str] | None) -> _Built:
    finders = _named(settings.bootstrap)
    unpinned = replace(trust, pins=())
    bootstrap = Forwarder(
        {name: exchanges_with(server, unpinned)(server.host) for name, server in finders.items()},
        streams=[name for name, server in finders.items() if server.scheme != "udp"],
    )
    upstreams = _named(settings.upstreams)
    forwarder = Forwarder(
        {name: _exchange(server, trust, bootstrap, limits) for name, server in upstreams.items()},
        zone=settings.zone,
        secret=secret,
        strategy=settings.strategy,
        streams=[name for name, server in upstreams.items() if server.scheme != "udp"],
    )
    return _Built(settings, trust, forwarder, bootstrap)


def _exchange(server: Endpoint, trust: Trust, bootstrap: Forwarder, limits: Counter[str] | None) -> Exchange:
    exchange_at = exchanges_with(server, trust, limits)
    if server.numeric:
        return exchange_at(server.host)
    find = partial(find_addresses, bootstrap, parse_name(server.host))
    return NamedExchange(find, exchange_at, encrypted=server.encrypted)


def _named(servers: Sequence[Endpoint]) -> dict[str, Endpoint]:
    """Names reach clients and metrics. A path or a certificate's name may hold an account's secret, so both go."""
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
                    f"which is this server's own listener {listener}: a forwarding loop"
                )


def _reaches(server: Endpoint, listener: Endpoint) -> bool:
    if not server.numeric or (server.port, server.over_udp) != (listener.port, listener.over_udp):
        return False
    target, bound = ip_address(server.host), ip_address(listener.host)
    if target.is_unspecified:  # the kernel takes it for loopback
        target = IPv4Address("127.0.0.1") if target.version == 4 else IPv6Address("::1")
    return target == bound or (bound.is_unspecified and target.is_loopback and target.version == bound.version)
