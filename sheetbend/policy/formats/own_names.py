"""Reads hosts files and zone files into the names that we answer ourselves."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice, tee
from socket import AF_INET, AF_INET6, inet_pton

from dns.rdatatype import RdataType

from resolver.stages.blocking.tally import JUNK, Tally
from resolver.stages.own.table import RecordSource
from resolver.stages.own.zones import OwnNames, Zone
from resolver.stages.records import DataError, Record
from resolver.wire.names import WILDCARD, from_text, from_texts, host_name, to_dnspython, within
from sheetbend.config.zone_file import read_records

UNNAMED = from_text("unnamed.invalid.")
"""The origin of a file that gives none."""

CHUNK_LINES = 256

_PLAIN_NAMES = re.compile(r"(?:(?:[\w-]{1,63}+\.)*+(?![0-9]++ )[\w-]{1,63}+ )*+", re.ASCII)


def read_zone(lines: Iterable[str], tally: Tally, named: bytes | None, ttl: int) -> Zone:
    """Reads a zone file. If it gives no origin, an SOA owner of `@` means `named`. Raises DataError."""
    head, lines = tee(lines)
    origin = named if named and _first_soa(head, tally, UNNAMED, ttl)[1].owner == UNNAMED else UNNAMED
    head, lines = tee(lines)
    soa_line, soa = _first_soa(head, tally, origin, ttl)
    del head  # or it would keep every line
    zone = Zone(soa, RecordSource("zone", tally.label), soa_line)
    for line, record in read_records(lines, tally.label, origin, ttl):
        if UNNAMED in record.owner + record.rdata:
            cause = "the zone's name is not known; add a line such as `$ORIGIN example.com.` at the top of the file"
            raise DataError(tally.place(line), cause)
        if not within(record.owner, zone.apex):
            cause = f"{to_dnspython(record.owner)} is outside the zone {to_dnspython(zone.apex)}"
            raise DataError(tally.place(line), f"{cause} (check the last dot, and $ORIGIN)")
        if record.rdtype == RdataType.SOA and record != soa:
            raise DataError(tally.place(line), "a second SOA record; give each zone a file of its own")
        zone.add(record, line=line)
        tally.loaded += 1
    tally.apex = str(to_dnspython(zone.apex))
    return zone


def _first_soa(lines: Iterable[str], tally: Tally, origin: bytes, ttl: int) -> tuple[int, Record]:
    first = 0
    for line, record in read_records(lines, tally.label, origin, ttl):
        if record.rdtype == RdataType.SOA:
            return line, record
        first = first or line
    raise DataError(tally.place(first or 1), "a zone must begin with an SOA record")


def read_hosts(lines: Iterable[str], tally: Tally, own: OwnNames, ttl: int) -> None:
    """Adds a hosts file to `own`. A bad line is skipped and counted."""
    numbered = enumerate(lines, 1)
    while chunk := list(islice(numbered, CHUNK_LINES)):
        _add_hosts(chunk, tally, own, ttl)


def _add_hosts(chunk: Sequence[tuple[int, str]], tally: Tally, own: OwnNames, ttl: int) -> None:
    """Reads many lines at once. If one is bad, it finds that line by halving."""
    entries = [
        (number, words[0], name)
        for number, line in chunk
        if (words := line.partition("#")[0].split())
        for name in words[1:] or [""]
    ]
    try:
        numbers, texts, hosts = zip(*entries, strict=True) if entries else ((), (), ())
        addresses = [inet_pton(AF_INET6 if ":" in text else AF_INET, text.partition("%")[0]) for text in texts]
        names = _hosts_names(hosts)
    except (OSError, ValueError):
        if half := len(chunk) // 2:
            _add_hosts(chunk[:half], tally, own, ttl)
            _add_hosts(chunk[half:], tally, own, ttl)
        else:
            tally.skip(JUNK, chunk[0][0])
    else:
        own.add_hosts(names, addresses, numbers, tally.label, ttl)
        tally.loaded += len(names)


def _hosts_names(words: Sequence[str]) -> list[bytes]:
    """Returns the names in wire form. Raises ValueError if one is no host name."""
    if _PLAIN_NAMES.fullmatch(" ".join(words) + " ") and max(map(len, words)) <= 253:
        return from_texts(words)
    return list(map(_hosts_name, words))


def _hosts_name(word: str) -> bytes:
    wildcard = WILDCARD if word.startswith("*.") else b""
    name = host_name(word[len(wildcard) :])
    if not name or len(wildcard + name) > 255:
        raise ValueError(word)
    return wildcard + name
