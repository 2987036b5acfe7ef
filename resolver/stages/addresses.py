"""Private addresses, and IPv4 addresses inside a NAT64 prefix. All are 128-bit numbers, with IPv4 mapped."""

from ipaddress import IPv6Network, ip_network

from dns.rdatatype import RdataType

from resolver.cache.entry import Entry

ADDRESS_TYPES = (RdataType.A, RdataType.AAAA)

MAPPED = 0xFFFF << 32
"""::ffff:0:0/96."""

WELL_KNOWN_PREFIX = IPv6Network("64:ff9b::/96")


def as_number(address: bytes) -> int:
    return int.from_bytes(address) | (MAPPED if len(address) == 4 else 0)


def addresses_in(entry: Entry) -> list[int]:
    return [as_number(data) for rdtype, data in entry.plain.data() if rdtype in ADDRESS_TYPES]


def is_ipv4(address: int) -> bool:
    return address >> 32 == MAPPED >> 32


_PRIVATE = [
    range(as_number(network.network_address.packed), as_number(network.broadcast_address.packed) + 1)
    for network in map(
        ip_network,
        (
            *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
            *("192.168.0.0/16", "::/127", "fc00::/7", "fe80::/10", "fec0::/10"),
        ),
    )
]


def is_private(address: int) -> bool:
    """Whether it leads to the client's own machine or network."""
    return any(address in block for block in _PRIVATE)


def embed(prefix: IPv6Network, ipv4: bytes) -> bytes:
    """RFC 6052 §2.2: the address follows the prefix, and steps over the ninth byte."""
    address = prefix.network_address.packed[: prefix.prefixlen // 8] + ipv4
    return address if prefix.prefixlen == 96 else (address[:8] + b"\0" + address[8:]).ljust(16, b"\0")


def extract(prefix: IPv6Network, address: bytes) -> bytes | None:
    """The IPv4 address in an address under the prefix."""
    start = prefix.prefixlen // 8
    if len(address) != 16 or address[:start] != prefix.network_address.packed[:start]:
        return None
    return (address if prefix.prefixlen == 96 else address[:8] + address[9:])[start : start + 4]
