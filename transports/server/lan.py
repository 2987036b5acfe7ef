"""The IPv6 networks that this machine is attached to."""

import math
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network

from boundary.networks import SUBNET_BITS

REFRESH_SECONDS = 60
"""Providers renumber their customers, and interfaces come up after we have started."""


class Lan:
    """Yields the networks of all interfaces but loopback. It asks the system only when it is read."""

    def __init__(self) -> None:
        self._networks: set[IPv6Network] = set()
        self._read_at = -math.inf

    def __iter__(self) -> Iterator[IPv6Network]:
        if (now := time.monotonic()) >= self._read_at + REFRESH_SECONDS:
            self._read_at = now
            with suppress(OSError):  # no descriptor is free, or a sandbox forbids netlink
                self._networks = set(_on_link())
        return iter(self._networks)


def _on_link() -> Iterator[IPv6Network]:
    import psutil  # slow to import, and needed only once a client has a global IPv6 address

    loopback = {name for name, link in psutil.net_if_stats().items() if "loopback" in link.flags.split(",")}
    for name, addresses in psutil.net_if_addrs().items():
        for each in addresses:
            if each.family == socket.AF_INET6 and each.netmask and name not in loopback:
                # DHCPv6 gives an address as a /128, and leaves the subnet to the router (RFC 5942 §5).
                bits = min(int(IPv6Address(each.netmask)).bit_count(), SUBNET_BITS)
                yield IPv6Network((int(IPv6Address(each.address)), bits), strict=False)
