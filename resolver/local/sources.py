"""From the lines of hosts files and zone files to own names."""

from collections.abc import Iterable
from ipaddress import ip_address

from dns.rdatatype import RdataType

from resolver.local.masterfile import read_records
from resolver.local.names import WILDCARD, host_name, lineage, to_name, wire
from resolver.local.records import DataError, Record
from resolver.local.tally import JUNK, Tally
from resolver.local.zones import OwnNames, Zone


def read_zone(lines: Iterable[str], tally: Tally, origin: bytes, ttl: int) -> Zone:
    """Raises DataError."""
    records = list(read_records(lines, tally.label, origin, ttl))
    soa_line, soa = next(((line, record) for line, record in records if record.rdtype == RdataType.SOA), (0, None))
    if soa is None:
        raise DataError(tally.place(records[0][0] if records else 1), "a zone must begin with an SOA record")
    zone = Zone(soa, "zone", tally.place(soa_line))
    for line, record in records:
        check_within(zone.apex, record, tally.place(line))
        if record.rdtype == RdataType.SOA and record != soa:
            raise DataError(tally.place(line), "a second SOA record; give each zone a file of its own")
        zone.add(record, zone.stage, tally.place(line))
    tally.loaded = len(records)
    return zone


def check_within(apex: bytes, record: Record, source: str) -> None:
    if apex not in lineage(record.owner):
        cause = f"{to_name(record.owner)} is outside the zone {to_name(apex)} (check the last dot, and $ORIGIN)"
        raise DataError(source, cause)


def read_hosts(lines: Iterable[str], tally: Tally, own: OwnNames, ttl: int) -> None:
    """The first name of an address becomes its PTR record, unless it has one. Raises DataError."""
    for number, line in enumerate(lines, 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        try:
            address = ip_address(words[0].partition("%")[0])
            names = [_hosts_name(word) for word in words[1:]]
        except ValueError:
            names = []
        if not names:
            tally.skip(JUNK, number)
            continue
        source = tally.place(number)
        rdtype = RdataType.A if address.version == 4 else RdataType.AAAA
        for name in names:
            own.add(Record(name, rdtype, ttl, address.packed), "hosts", source)
        tally.loaded += len(names)
        if not address.is_unspecified and not names[0].startswith(WILDCARD):
            reverse = wire(address.reverse_pointer)
            if not own.has_records(reverse):
                own.add(Record(reverse, RdataType.PTR, ttl, names[0]), "hosts", source)


def _hosts_name(word: str) -> bytes:
    wildcard = WILDCARD if word.startswith("*.") else b""
    name = host_name(word[len(wildcard) :])
    if not name or len(wildcard + name) > 255:
        raise ValueError(word)
    return wildcard + name
