"""Reads which network the machine is in just now. A change of network is applied as a reload is."""

import errno
import re
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Self

import dns.name

from boundary.exchange import Cause
from boundary.networks import SHARED, Network, client_key, is_public, within
from sheetbend.base.errors import ConfigError
from sheetbend.base.neighbours import neighbour_table
from sheetbend.config.forward import SYSTEM_RESOLVER, ForwardZone
from sheetbend.config.schema import Config
from transports.client.sockets import connected_socket, from_error
from transports.endpoint import Endpoint
from transports.server.lan import attached_networks

RESOLVER_FILES = (
    "/run/systemd/resolve/resolv.conf",
    "/run/NetworkManager/no-stub-resolv.conf",
    "/run/NetworkManager/resolv.conf",
    "/etc/resolv.conf",
)
"""Where the system names its resolvers. The first three still have the network's when the last names us."""
RESOLVED_STUBS = ("127.0.0.53", "127.0.0.54")
"""The addresses of systemd-resolved. We never forward there, since it may send the query back to us."""
FAR_AWAY = ("192.0.2.1", "2001:db8::1")
"""Addresses that only a default route leads to."""


@dataclass(frozen=True)
class HostNetwork:
    """What the configuration depends on in the machine's present network."""

    route: tuple[str, ...] = ()
    """The addresses that tell this network from others. When they change, what failed before may work now."""
    allow: tuple[Network, ...] | None = None
    """The clients to serve: `allow`, changed as `allow_attached` and `allow_gateway` say."""
    resolvers: tuple[Endpoint, ...] = ()
    portal: bool = False
    """Whether all names go to the network's own resolver, so that its login page can be reached."""

    @classmethod
    def read(cls, config: Config, portal: bool = False) -> Self:
        """Reads what this configuration needs to know of the network, and sends nothing. Raises ConfigError."""
        try:
            route = tuple(client_key(source, ()) for source in map(source_address, FAR_AWAY) if source)
            resolvers = system_resolvers(config) if portal or follows_system(config) else ()
            return cls(route + _marks_of(resolvers), _allowed(config), resolvers, portal)
        except OSError as error:
            raise ConfigError(f"cannot read this machine's addresses: {error.strerror}") from None

    def applied_to(self, config: Config) -> Config:
        """Returns the configuration as it applies in this network."""
        forward, changes = config.forward, {"allow": config.allow if self.allow is None else self.allow}
        if self.portal:  # a portal forges answers, with private addresses in them
            others = (table for table in forward if table.zone != dns.name.root)
            forward = (*others, ForwardZone.model_construct(upstreams=(SYSTEM_RESOLVER,), dnssec=False))
            stubs = tuple(stub for stub in config.stub if stub.zone != dns.name.root)
            local = config.local.model_copy(update={"rebinding_protection": False})
            config = config.model_copy(update={"stub": stubs, "local": local})
        return config.model_copy(update={**changes, "forward": tuple(map(self._followed, forward))})

    def _followed(self, table: ForwardZone) -> ForwardZone:
        """Replaces the upstream `system` by the network's resolvers. With none, it stays and counts as down."""
        system = self.resolvers or (SYSTEM_RESOLVER,)
        servers = [system if each == SYSTEM_RESOLVER else (each,) for each in table.upstreams]
        return table.model_copy(update={"upstreams": sum(servers, ())})


UNKNOWN_NETWORK = HostNetwork()


def follows_system(config: Config) -> bool:
    """Returns whether any zone is forwarded to the resolvers that the system names."""
    return any(SYSTEM_RESOLVER in table.upstreams for table in config.forward)


def _marks_of(resolvers: Sequence[Endpoint]) -> tuple[str, ...]:
    """Tells apart networks whose routers have the same address: by our address there, and by the routers' hardware."""
    if not resolvers:
        return ()
    hosts, hardware = [each.host for each in resolvers], neighbour_table()
    sources = (client_key(source, ()) for source in map(source_address, hosts) if source)
    # An IPv6 router that we seldom use comes and goes in the table, while the network stays the same.
    return (*sources, *(hardware.get(host, "") for host in (*hosts, *default_routers()) if ":" not in host))


def _allowed(config: Config) -> tuple[Network, ...]:
    """Returns the networks whose clients are served. Nothing is taken out of an `allow` that the user wrote."""
    written, implied = (config.allow, []) if "allow" in config.model_fields_set else ((), list(config.allow))
    if config.allow_attached:
        implied += sorted(filter(_is_lan, attached_networks()), key=str)
    for gateway in () if config.allow_gateway else _gateways():
        implied = [part for network in implied for part in _without(network, gateway)]
    return (*written, *implied)


def default_routers() -> list[str]:
    """Returns the addresses to which the default routes lead. Only Linux tells. Raises OSError without a descriptor."""

    def table(name: str) -> list[list[str]]:
        with suppress(FileNotFoundError, PermissionError):
            return [line.split() for line in Path("/proc/net", name).read_text("latin-1").splitlines()]
        return []

    ipv4 = (int(row[2], 16).to_bytes(4, sys.byteorder) for row in table("route") if row[7] == "00000000")
    ipv6 = (bytes.fromhex(row[4]) for row in table("ipv6_route") if row[1] == "00")
    return sorted({str(ip_address(packed)) for packed in (*ipv4, *ipv6) if any(packed)})


def _gateways() -> list[str]:
    """Returns the addresses that a container's port proxy puts in place of a client's, who may be anybody.

    Docker's has the router's address, which is the first of each network. Rootless Podman's has the container's own.
    """
    routers = [*default_routers(), *(str(each[1]) for each in attached_networks() if each.num_addresses > 2)]
    return sorted({each.partition("%")[0] for each in (*routers, *map(source_address, routers)) if each})


def _without(network: Network, address: str) -> list[Network]:
    if not within(address, [network]):
        return [network]
    return list(network.address_exclude(ip_network(address)))  # type: ignore[arg-type]


def _is_lan(network: Network) -> bool:
    """Returns whether an attached network is the user's own.

    A public IPv4 subnet holds the provider's other customers, and so does a shared one with our router in it.
    """
    if network.version == 6:
        return True
    if network.overlaps(SHARED) and any(within(router, [network]) for router in default_routers()):
        return False
    return not (is_public(str(network[0])) or is_public(str(network[-1])))


def source_address(destination: str) -> str | None:
    """Returns our own address towards a destination, or None without a route. Raises OSError if out of descriptors."""
    try:
        sock = connected_socket(destination, 53)
    except OSError as error:
        if from_error(error).cause is Cause.EXHAUSTED:
            raise
        return None
    source: str = sock.getsockname()[0]
    sock.close()
    return source


def is_own(address: str) -> bool:
    """Whether the machine has that address now."""
    try:
        family, kind, *_, place = socket.getaddrinfo(address, 0, 0, socket.SOCK_DGRAM, 0, socket.AI_NUMERICHOST)[0]
        with socket.socket(family, kind) as probe:
            probe.bind(place)
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT, errno.ENODEV, socket.EAI_NONAME)
    return True


def has_ipv6() -> bool:
    """Whether the kernel knows IPv6 at all, with or without an address."""
    try:
        socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).close()
    except OSError as error:
        return error.errno != errno.EAFNOSUPPORT
    return True


def name_servers(file: str) -> list[str]:
    """Returns the addresses in the `nameserver` lines of a resolv.conf."""
    found = []
    with suppress(OSError):
        for word in re.findall(r"^nameserver[ \t]+([^\s#;]+)", Path(file).read_text("utf-8-sig", "replace"), re.M):
            with suppress(ValueError):
                found.append(str(ip_address(word)))
    return found


def reaches_us(address: str, config: Config) -> bool:
    """Whether a stub resolver that is given this address would ask us."""
    target = ip_address(address)
    bound = [ip_address(each.host) for each in config.listen if each.port == 53 and not each.encrypted]
    wildcard = any(host.is_unspecified and host.version == target.version for host in bound)
    return target in bound or (wildcard and is_own(address)) or (bool(bound) and target.is_unspecified)


def system_resolvers(config: Config) -> tuple[Endpoint, ...]:
    """Returns the network's own resolvers, from the first of `RESOLVER_FILES` that names any besides us."""
    for addresses in map(name_servers, RESOLVER_FILES):
        if others := [each for each in addresses if each not in RESOLVED_STUBS and not reaches_us(each, config)]:
            return tuple(Endpoint("udp", address, 53) for address in dict.fromkeys(others))
    return ()
