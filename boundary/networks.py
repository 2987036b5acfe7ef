"""Clients' addresses: which networks they lie in, and which of them count as one client."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Network = IPv4Network | IPv6Network

SUBNET_BITS = 64
"""An IPv6 host may take any number of addresses in its subnet (RFC 8981)."""

LOCAL = tuple(
    map(
        ip_network,
        (
            *("127.0.0.0/8", "::1/128", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
            *("fc00::/7", "fe80::/10"),
        ),
    )
)
"""The private networks in which nobody is a stranger: loopback, RFC 1918, link-local and unique local."""
SHARED = ip_network("100.64.0.0/10")
"""It holds a mesh VPN's peers, or a provider's other customers (RFC 6598)."""
PRIVATE = (*LOCAL, SHARED, *map(ip_network, ("0.0.0.0/8", "::/128", "fec0::/10")))
"""Every address that leads to one's own machine or network, and not across the Internet."""
_UNROUTED = tuple(
    map(ip_network, ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "198.18.0.0/15", "2001:db8::/32"))
)
"""For documentation and benchmarks. They are neither private nor public."""

# Link-local and unique local addresses are never a stranger's. The others stand for IPv4 hosts (RFC 6052, 8215).
_SEPARATE_HOSTS = tuple(map(IPv6Network, ("::1", "fe80::/10", "fc00::/7", "64:ff9b::/96", "64:ff9b:1::/48")))


def parse_network(text: str) -> Network | None:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        return None


def client_key(address: str, lan: Iterable[Network]) -> str:
    """Returns the key under which an address counts against limits: itself, or its /64 for IPv6 from outside `lan`."""
    if ":" not in address:
        return address
    parsed = _parse(address)
    if parsed.version == 4 or within(address, _SEPARATE_HOSTS) or within(address, lan):
        return str(parsed)
    return f"{parsed.packed[: SUBNET_BITS // 8].hex(':', 2)}::/{SUBNET_BITS}"


def is_private(address: str) -> bool:
    return within(address, PRIVATE)


def is_public(address: str) -> bool:
    return not within(address, (*PRIVATE, *_UNROUTED))


def within(address: str, networks: Iterable[Network]) -> bool:
    parsed = _parse(address)
    return any(parsed in network for network in networks)


@lru_cache(maxsize=4096)
def _parse(address: str) -> IPv4Address | IPv6Address:
    parsed = ip_address(address)
    return getattr(parsed, "ipv4_mapped", None) or parsed
