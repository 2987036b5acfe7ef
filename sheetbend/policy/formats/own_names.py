"""Reads hosts files and zone files into the names that we answer ourselves."""

from collections.abc import Iterable
from itertools import tee
from socket import AF_INET, AF_INET6, inet_pton

from dns.rdatatype import RdataType

from resolver.stages.blocking.tally import JUNK, Tally
from resolver.stages.own.zones import OwnNames, Zone
from resolver.stages.records import DataError, Record
from resolver.wire.names import WILDCARD, from_text, host_name, lineage, to_dnspython
from sheetbend.config.zone_file import read_records

UNNAMED = from_text("unnamed.invalid.")
"""The origin of a file that gives none."""

_A, _AAAA, _PTR = RdataType.A.value, RdataType.AAAA.value, RdataType.PTR.value
_IN_ADDR, _IP6 = from_text("in-addr.arpa."), from_text("ip6.arpa.")
_OCTET_LABELS = [b"%c%d" % (len(str(octet)), octet) for octet in range(256)]
_NIBBLE_LABELS = [b"\1%x\1%x" % (octet & 15, octet >> 4) for octet in range(256)]


def read_zone(lines: Iterable[str], tally: Tally, named: bytes | None, ttl: int) -> Zone:
    """Reads a zone file. If it gives no origin, an SOA owner of `@` means `named`. Raises DataError."""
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
    """Adds a hosts file to `own`. An address without a PTR record gets one to its first name. Raises DataError."""
    file, previous = (tally.label, ttl), b""
    for number, line in enumerate(lines, 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        try:
            address = inet_pton(AF_INET6 if ":" in words[0] else AF_INET, words[0].partition("%")[0])
            names = list(map(_hosts_name, words[1:]))
        except (OSError, ValueError):
            names = []
        if not names:
            tally.skip(JUNK, number)
            continue
        for name in names:
            own.add_host(name, _A if len(address) == 4 else _AAAA, address, file, number)
        tally.loaded += len(names)
        if address != previous and any(address) and not names[0].startswith(WILDCARD):
            own.add_host(_reverse_name(previous := address), _PTR, names[0], file, number)


def _reverse_name(address: bytes) -> bytes:
    """Returns an address's reverse name (RFC 1035 §3.5, RFC 3596 §2.5). The libraries are too slow for large files."""
    labels, zone = (_OCTET_LABELS, _IN_ADDR) if len(address) == 4 else (_NIBBLE_LABELS, _IP6)
    return b"".join([labels[octet] for octet in reversed(address)]) + zone


def _hosts_name(word: str) -> bytes:
    wildcard = WILDCARD if word.startswith("*.") else b""
    name = host_name(word[len(wildcard) :])
    if not name or len(wildcard + name) > 255:
        raise ValueError(word)
    return wildcard + name
