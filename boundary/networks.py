"""Whether a client's address lies in one of some networks."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Network = IPv4Network | IPv6Network


def within(address: str, networks: Iterable[Network]) -> bool:
    parsed = _parse(address)
    return any(parsed in network for network in networks)


@lru_cache(maxsize=4096)
def _parse(address: str) -> IPv4Address | IPv6Address:
    parsed = ip_address(address)
    return getattr(parsed, "ipv4_mapped", None) or parsed
