"""The addresses in answers, as 128-bit numbers with IPv4 mapped, and IPv4 addresses inside a NAT64 prefix."""

from ipaddress import IPv6Network

from dns.rdatatype import RdataType

from boundary import networks
from resolver.cache.entry import Entry
from resolver.wire.records import address_hints

ADDRESS_TYPES = (RdataType.A, RdataType.AAAA)
BINDING_TYPES = (RdataType.SVCB, RdataType.HTTPS)

MAPPED = 0xFFFF << 32
"""::ffff:0:0/96."""

WELL_KNOWN_PREFIX = IPv6Network("64:ff9b::/96")


def as_number(address: bytes) -> int:
    return int.from_bytes(address) | (MAPPED if len(address) == 4 else 0)


def addresses_in(entry: Entry) -> list[int]:
    return [as_number(data) for rdtype, data in entry.plain.data() if rdtype in ADDRESS_TYPES]


def is_ipv4(address: int) -> bool:
    return address >> 32 == MAPPED >> 32


def destinations(rdtype: int, data: bytes, nat64_prefix: IPv6Network) -> list[int] | None:
    """Returns the addresses to which a record leads a client, or None if it is too broken to tell.

    These are an address record's, or the hints of an HTTPS record, and the IPv4 address behind each NAT64 one.
    """
    found = [data] if rdtype in ADDRESS_TYPES else address_hints(data) if rdtype in BINDING_TYPES else []
    if found is None:
        return None
    return [as_number(each) for address in found for each in (address, extract(nat64_prefix, address)) if each]


_PRIVATE = [range(as_number(each[0].packed), as_number(each[-1].packed) + 1) for each in networks.PRIVATE]


def is_private(address: int) -> bool:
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
