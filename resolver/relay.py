"""The shortcut for a miss that is forwarded and not validated: no task, and no RRsets between reply and entry.

It reads only the usual reply. Any other is left to the resolver, which would have made the same entry of this one.
"""

from collections.abc import Callable

import dns.rcode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.cache.table import UNCHECKED
from resolver.forwarding.forwarder import Forwarder
from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route
from resolver.result import Follow, Result, TtlBounds
from resolver.wire.names import within
from resolver.wire.reader import Reader
from resolver.wire.records import IN, LARGEST_TTL, Key, split_key
from resolver.wire.writer import LARGEST, Writer

MOST_RECORDS = 64
"""So few reach none of the reader's limits, and need not be packed in turns."""

_CNAME, _SOA, _NXDOMAIN = RdataType.CNAME.value, RdataType.SOA.value, dns.rcode.NXDOMAIN.value
_SPECIAL = frozenset(RdataType[name].value for name in ("ANY", "DNAME", "RRSIG", "NSEC", "NSEC3"))


class Relay:
    """One question on its way to a forwarder."""

    def __init__(self, resolver: ChainResolver, route: Route, forwarder: Forwarder, slot: bytes) -> None:
        self.resolver, self._route, self._forwarder = resolver, route, forwarder
        self._key, self._checking_disabled = slot.removesuffix(UNCHECKED), slot.endswith(UNCHECKED)

    def begin(self, deadline: float, ready: Callable[[], None]) -> bool:
        """Calls `ready` later, when there is a reply or a reason to do more. False if nothing was sent."""
        self._query = self._forwarder.begin(self._key, self._checking_disabled, deadline, ready)
        return self._query is not None

    async def resolve(self, key: Key, checking_disabled: bool, deadline: float, follow: Follow) -> Result:
        """The long way, from where the shortcut has left off."""
        assert self._query
        return await self.resolver.resolve(key, checking_disabled, deadline, follow, begun=self._query.run())

    def entry(self, now: int, ttls: TtlBounds) -> Entry | None:
        """None unless the usual reply is here: CNAMEs in their order, then one RRset or a denial, all unsigned."""
        assert self._query
        if (reply := self._query.reply) is None or type(reply.wire) is not bytes:  # an Aged one has yet to be aged
            return None
        self._writer, self._ttls, self._ttl = Writer(self._key), ttls, LARGEST_TTL
        try:
            if not self._copy(reply.wire) or self._writer.size > LARGEST:
                return None
        except Exception:  # the long way meets the same fault, and knows what to do about it
            return None
        return Entry(reply.wire[3] & 0xF, self._writer.records(), stored=now, ttl=self._ttl, upstream=reply.upstream)

    def _copy(self, wire: bytes) -> bool:
        if wire[6] or wire[8] or wire[10] or wire[7] + wire[9] + wire[11] > MOST_RECORDS:
            return False
        (name, rdtype, _), reader = split_key(self._key), Reader(wire, 12 + len(self._key))
        visited, ttl = [name], LARGEST_TTL
        rdatas: dict[bytes, None] = {}
        for _ in range(wire[7]):
            rdata = reader.record()
            if reader.owner != name or reader.rdclass != IN or reader.rdtype in _SPECIAL or rdtype in _SPECIAL:
                return False
            if reader.rdtype == rdtype != _CNAME:
                rdatas[rdata], ttl = None, min(ttl, reader.ttl)
            elif reader.rdtype == _CNAME != rdtype and not rdatas:
                self._add(0, name, _CNAME, reader.ttl, rdata)
                visited.append(name := rdata.lower())
                if not self.resolver.stays_on(self._route, visited, rdtype):
                    return False
            else:
                return False
        for rdata in rdatas:
            self._add(0, name, rdtype, ttl, rdata)
        if not rdatas and not (wire[9] == 1 and self._copy_denial(reader, name)):
            return False
        for _ in range(wire[11] + (wire[9] if rdatas else 0)):  # dropped, but they must be well-formed
            reader.record()
        return reader.extended_rcode == 0 and wire[3] & 0xF in (0, 0 if rdatas else _NXDOMAIN)

    def _copy_denial(self, reader: Reader, name: bytes) -> bool:
        soa = reader.record()
        if reader.rdtype != _SOA or reader.rdclass != IN or not within(name, reader.owner):
            return False
        self._add(1, reader.owner, _SOA, min(reader.ttl, int.from_bytes(soa[-4:])), soa)  # RFC 2308 §5
        return True

    def _add(self, section: int, name: bytes, rdtype: int, ttl: int, rdata: bytes) -> None:
        least, least_for_denial, most = self._ttls
        ttl = min(max(ttl, least_for_denial if section else least), most)
        self._ttl = min(self._ttl, ttl)
        self._writer.add(section, name, rdtype, ttl, rdata)


def relay_for(resolver: object, route: Route, slot: bytes) -> Relay | None:
    forwarder, validated = route.forwarder, route.dnssec and not slot.endswith(UNCHECKED)
    if isinstance(resolver, ChainResolver) and isinstance(forwarder, Forwarder) and not validated:
        return Relay(resolver, route, forwarder, slot)
    return None
