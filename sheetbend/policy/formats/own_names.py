"""From the lines of hosts files and zone files to own names."""

from collections.abc import Iterable
from ipaddress import ip_address
from itertools import tee

from dns.rdatatype import RdataType

from resolver.stages.blocking.tally import JUNK, Tally
from resolver.stages.own.zones import OwnNames, Zone
from resolver.stages.records import DataError, Record
from resolver.wire.names import WILDCARD, from_text, host_name, lineage, to_dnspython
from sheetbend.config.zone_file import read_records

UNNAMED = from_text("unnamed.invalid.")
"""The origin of a file that gives none."""


def read_zone(lines: Iterable[str], tally: Tally, named: bytes | None, ttl: int) -> Zone:
    """`named` is what an SOA owner of `@` means in a file that gives no origin. Raises DataError."""
    head, lines = tee(lines)
    _, soa = _first_soa(read_records(head, tally.label, UNNAMED, ttl), tally)
    records = list(read_records(lines, tally.label, named if named and soa.owner == UNNAMED else UNNAMED, ttl))
    soa_line, soa = _first_soa(records, tally)
    zone = Zone(soa, "zone", tally.place(soa_line))
    for line, record in records:
        if UNNAMED in record.owner + record.rdata:
            cause = "the zone's name is not known; add a line such as `$ORIGIN example.com.` at the top of the file"
            raise DataError(tally.place(line), cause)
        check_within(zone.apex, record, tally.place(line))
        if record.rdtype == RdataType.SOA and record != soa:
            raise DataError(tally.place(line), "a second SOA record; give each zone a file of its own")
        zone.add(record, zone.verdict._replace(source=tally.place(line)))
    tally.loaded, tally.apex = len(records), str(to_dnspython(zone.apex))
    return zone


def _first_soa(records: Iterable[tuple[int, Record]], tally: Tally) -> tuple[int, Record]:
    first = 0
    for line, record in records:
        if record.rdtype == RdataType.SOA:
            return line, record
        first = first or line
    raise DataError(tally.place(first or 1), "a zone must begin with an SOA record")


def check_within(apex: bytes, record: Record, source: str) -> None:
    if apex not in lineage(record.owner):
        cause = (
            f"{to_dnspython(record.owner)} is outside the zone {to_dnspython(apex)} (check the last dot, and $ORIGIN)"
        )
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
            reverse = from_text(address.reverse_pointer)
            if not own.has_records(reverse):
                own.add(Record(reverse, RdataType.PTR, ttl, names[0]), "hosts", source)


def _hosts_name(word: str) -> bytes:
    wildcard = WILDCARD if word.startswith("*.") else b""
    name = host_name(word[len(wildcard) :])
    if not name or len(wildcard + name) > 255:
        raise ValueError(word)
    return wildcard + name
