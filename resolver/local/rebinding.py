"""Keeps a public name from leading a browser into the client's own network."""

from collections.abc import Iterable
from ipaddress import IPv6Network

import dns.exception
import dns.wire
from dns.edns import EDECode
from dns.rdatatype import RdataType
from dns.rdtypes.svcbbase import ParamKey

from resolver.cache.entry import Entry
from resolver.cache.packing import unpack
from resolver.local.addresses import as_number, extract, is_private
from resolver.local.answers import altered, data_in, kept
from resolver.local.names import Lineage
from resolver.local.records import ASKED, fixed, placeholder_soa
from resolver.result import ExtendedError

_REMOVED = ExtendedError(EDECode.BLOCKED, "private addresses were removed (rebinding protection)")
_ADDRESS_TYPES = (RdataType.A, RdataType.AAAA)
_HINTING_TYPES = (RdataType.SVCB, RdataType.HTTPS)
_HINT_BYTES: dict[int, int] = {ParamKey.IPV4HINT: 4, ParamKey.IPV6HINT: 16}


class Rebinding:
    def __init__(self, exceptions: Iterable[bytes], nat64_prefix: IPv6Network, ttl: int) -> None:
        self._exceptions = set(exceptions)
        self._nat64_prefix = nat64_prefix
        self._nodata = fixed(authority=[placeholder_soa(ASKED, ttl)], error=_REMOVED)

    def clean(self, key: bytes, names: Lineage, entry: Entry, now: int) -> Entry | None:
        """None if nothing has to go. Only the name asked is excepted, since anyone can make a CNAME to another."""
        if not self._exceptions.isdisjoint(names):
            return None
        if not any(self._leads_inside(*record) for record in data_in(entry, all_sections=True)):
            return None
        result = unpack(key, entry, now)
        result.answer, result.authority, result.additional = (
            kept(section, self._leads_inside) for section in (result.answer, result.authority, result.additional)
        )
        if all(rrset.rdtype in (RdataType.CNAME, RdataType.DNAME, RdataType.RRSIG) for rrset in result.answer):
            return self._nodata
        result.error = _REMOVED
        return altered(key, result)

    def _leads_inside(self, rdtype: int, data: bytes) -> bool:
        if rdtype in _ADDRESS_TYPES:
            return is_private(as_number(extract(self._nat64_prefix, data) or data))
        if rdtype in _HINTING_TYPES:
            try:
                return any(self._leads_inside(RdataType.A, hint) for hint in _hints(data))
            except (dns.exception.DNSException, ValueError):
                return True  # There is no telling what a client would find in it.
        return False


def _hints(data: bytes) -> list[bytes]:
    """A client may connect to these without asking for an address record (RFC 9460 §7.3).

    Reads only the framing, as the most lenient client would. Raises DNSException or ValueError if that is broken.
    """
    parser = dns.wire.Parser(data)
    parser.get_uint16()
    while length := parser.get_uint8():
        if length > 63:
            raise ValueError("the target is compressed")
        parser.get_bytes(length)
    hints = []
    while parser.remaining():
        size, value = _HINT_BYTES.get(parser.get_uint16()), dns.wire.Parser(parser.get_counted_bytes(2))
        while size and value.remaining():
            hints.append(value.get_bytes(size))
    return hints
