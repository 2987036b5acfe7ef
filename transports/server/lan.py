"""The networks that this machine is attached to."""

import math
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address, ip_network

from boundary.networks import SHARED, SUBNET_BITS, Network, within

REFRESH_SECONDS = 60
"""Providers renumber their customers, and interfaces come up after we have started."""


class Lan:
    """The IPv6 networks that this machine is attached to. It asks the system only when it is iterated."""

    def __init__(self) -> None:
        self._networks: set[Network] = set()
        self._read_at = -math.inf

    def __iter__(self) -> Iterator[Network]:
        if (now := time.monotonic()) >= self._read_at + REFRESH_SECONDS:
            self._read_at = now
            with suppress(OSError):  # no descriptor is free, or a sandbox forbids netlink
                self._networks = {each for each in attached_networks() if each.version == 6}
        return iter(self._networks)


def attached_networks() -> set[Network]:
    """Returns the networks of all interfaces but loopback. Raises OSError."""
    import psutil  # slow to import, and seldom needed

    loopback = {name for name, link in psutil.net_if_stats().items() if "loopback" in link.flags.split(",")}
    return {
        _subnet(each.address.partition("%")[0], int(ip_address(each.netmask)).bit_count())
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6) and each.netmask and name not in loopback
    }


def _subnet(address: str, bits: int) -> Network:
    if ":" in address:  # DHCPv6 gives an address as a /128, and leaves the subnet to the router (RFC 5942 §5)
        bits = min(bits, SUBNET_BITS)
    elif bits == 32 and within(address, [SHARED]):  # as mesh VPNs give it, with a route to each peer
        return SHARED
    return ip_network(f"{address}/{bits}", strict=False)
