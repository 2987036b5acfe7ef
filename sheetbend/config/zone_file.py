"""Reads zone files (RFC 1035 §5), record by record.

dnspython reads each record's data. Its own zone reader keeps no line numbers, drops names outside the zone in
silence, and is too slow for a policy zone with a million names.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain, groupby, islice
from socket import AF_INET, AF_INET6, inet_pton
from typing import NamedTuple

import dns.exception
import dns.name
import dns.rdata
import dns.rdatatype
import dns.ttl
import dns.zone
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from resolver.stages.records import NODE_BYTES, DataError, Record
from resolver.wire.names import ROOT, from_text, from_texts, host_name, to_dnspython
from resolver.wire.records import LARGEST_TTL

GENERATED_RECORDS = 65536
"""The most records that one $GENERATE line may make."""
GENERATED_CHARACTERS = 2**23
"""The most text that one $GENERATE line may expand to. In a policy zone, it bounds all such lines together."""

CHUNK_RECORDS = 128
LINES_PER_RECORD = 64
"""Where faults are skipped, a parenthesis that stays open for longer is taken for a stray one."""

_FAMILIES = {RdataType.A: AF_INET, RdataType.AAAA: AF_INET6}

# Any other line matches too, with both groups empty.
_RELATIVE_OWNER = re.compile(
    r"^(?:((?:\*\.)?+(?:[\w-]{1,63}+\.)*+[\w-]{1,63}+)[ \t]++(.+)|.+)", re.ASCII | re.MULTILINE
)
_QUOTED = r'"(?:[^"\\]|\\.)*+"|\\.'
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^;])*+")
_LITERAL = re.compile(_QUOTED)
_FIELDS = re.compile(r"(?:IN\s+)?(?:(\d\S*)\s+)?(?:IN\s+)?([^\s(]+)(.*)", re.IGNORECASE | re.DOTALL)


class Run(NamedTuple):
    """Records that differ only in their owner, as most of a policy zone's do."""

    lines: Sequence[int]
    owners: list[bytes]
    record: Record
    """The first record of the run."""
    apex: bytes
    """The owner of the SOA record if the file begins with one, and else the origin at its first record."""


def read_runs(
    lines: Iterable[str], label: str, origin: bytes, ttl: int, skip: Callable[[int], None] | None = None
) -> Iterator[Run]:
    """Yields the records of a zone file, in runs.

    `origin` and `ttl` hold until the file says otherwise. A fault raises DataError, or `skip` gets its line.
    """

    def fail(line: int, cause: object) -> None:
        if not skip:
            raise DataError(f"{label}: line {line}", cause) from None
        skip(line)

    reader = _Reader(origin, ttl, is_feed=bool(skip))
    statements = _statements(lines, fail, LINES_PER_RECORD if skip else NODE_BYTES)
    while chunk := list(islice(statements, CHUNK_RECORDS)):
        numbers, texts = zip(*chunk, strict=True)
        names, rests = zip(*_RELATIVE_OWNER.findall("\n".join(texts)), strict=True)
        end = 0
        for rest, alike in groupby(rests):
            start, end = end, end + len(list(alike))
            for at in range(start, end):
                try:
                    records = list(reader.directive(texts[at])) if texts[at][0] == "$" else [reader.record(texts[at])]
                except (dns.exception.DNSException, ValueError) as error:
                    fail(numbers[at], error)
                    continue
                if rest and records[0].rdtype != RdataType.SOA and (owners := reader.owners(names[at:end])):
                    yield Run(numbers[at:end], owners, records[0], reader.apex)
                    break
                yield from (Run([numbers[at]], [record.owner], record, reader.apex) for record in records)


def read_records(lines: Iterable[str], label: str, origin: bytes, ttl: int) -> Iterator[tuple[int, Record]]:
    """Yields the records of a zone file one at a time, each with its line number. Raises DataError."""
    for run in read_runs(lines, label, origin, ttl):
        for line, owner in zip(run.lines, run.owners, strict=True):
            yield line, run.record._replace(owner=owner)


def read_record(text: str, ttl: int) -> Record:
    """Reads one record, whose names are absolute with or without the last dot. Raises ValueError."""
    try:
        if "\n" in text.strip():
            raise ValueError("it has several lines")
        return _Reader(ROOT, ttl).record(text.strip())
    except (dns.exception.DNSException, ValueError) as error:
        raise ValueError(f"{text!r} is not a record of the form NAME [TTL] TYPE DATA: {error}") from None


def _statements(lines: Iterable[str], fail: Callable[[int, str], None], most_lines: int) -> Iterator[tuple[int, str]]:
    """Yields each record or directive with its line number. It drops comments, and joins lines in parentheses."""
    source = enumerate(lines, 1)
    ahead: deque[tuple[int, str, int]] = deque()
    """Lines that wait for a parenthesis to close, each with the number that it opens."""
    depth = size = 0
    for number, line in chain(source, [(0, "")]):
        if ";" in line and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        if not ahead and "(" not in line:
            if line := line.rstrip():
                yield number, line
            continue
        bare = _LITERAL.sub("", line)
        ahead.append((number, line.rstrip(), opens := bare.count("(") - bare.count(")")))
        depth, size = depth + opens, size + len(line)
        if depth > 0 and number and len(ahead) <= most_lines and size <= 4 * NODE_BYTES:
            continue
        while ahead:
            depths = accumulate(opens for _, _, opens in ahead)
            if count := next((count for count, depth in enumerate(depths, 1) if depth <= 0), 0):
                start = ahead[0][0]
                if text := " ".join(ahead.popleft()[1] for _ in range(count)).rstrip():
                    yield start, text
            elif not number or len(ahead) > most_lines or sum(len(each[1]) + 1 for each in ahead) > 4 * NODE_BYTES:
                fail(ahead.popleft()[0], "the parenthesis is not closed")
            else:
                break
        depth, size = sum(each[2] for each in ahead), sum(len(each[1]) + 1 for each in ahead)


class _Reader:
    def __init__(self, origin: bytes, ttl: int, is_feed: bool = False) -> None:
        self._is_feed, self._generated = is_feed, 0
        self._origin = origin
        self._origin_given = False
        self._ttl = ttl
        self._ttl_given = False
        self._owner = self.apex = b""

    def record(self, text: str) -> Record:
        if text[:1].isspace():
            fields = text.lstrip()
            self._owner = self._owner or self._origin
        else:
            words = text.split(None, 1)
            if len(words) < 2:
                raise ValueError("the type and data are missing")
            self._owner, fields = self._name(words[0]), words[1]
        if not self.apex and (parts := _FIELDS.fullmatch(fields)) and parts[2].upper() == "SOA":
            self.apex = self._owner  # even if its data is wrong
            if not self._origin_given:
                self._origin, self._origin_given = self._owner, True
        ttl, rdtype, rdata = _fields(fields, self._origin)
        if ttl is None and not self._ttl_given and rdtype == RdataType.SOA:
            ttl = min(int.from_bytes(rdata[-4:]), LARGEST_TTL)
        if ttl is None:
            ttl = self._ttl
        elif not self._ttl_given:
            self._ttl = ttl
        self.apex = self.apex or self._origin
        return Record(self._owner, rdtype, ttl, rdata)

    def directive(self, text: str) -> Iterator[Record]:
        word, *values = text.split()
        match word.upper(), values:
            case "$ORIGIN", [name]:
                base = self._origin if self._origin_given else ROOT
                self._origin, self._origin_given = from_text(name, base), True
            case "$TTL", [ttl]:
                self._ttl, self._ttl_given = _ttl(ttl), True
            case "$GENERATE", [numbers, *_]:
                yield from self._generate(text, numbers)
            case "$INCLUDE", _:
                raise ValueError("$INCLUDE is not supported; put the records in this file")
            case _:
                raise ValueError(f"{word} is not a directive, or has the wrong number of values")

    def _generate(self, text: str, numbers: str) -> Iterator[Record]:
        span = re.fullmatch(r"(\d+)-(\d+)(/[1-9]\d*)?", numbers)
        if not span or not 0 <= int(span[2]) - int(span[1]) < GENERATED_RECORDS:
            raise ValueError(f"$GENERATE needs a range such as 1-254, of at most {GENERATED_RECORDS} numbers")
        widths = sum(map(int, re.findall(r"\{[^{},]*,(\d+)", text)))
        size = (int(span[2]) - int(span[1]) + 1) * (len(text) + widths) + self._generated
        if size > GENERATED_CHARACTERS:
            raise ValueError(f"$GENERATE may stand for at most {GENERATED_CHARACTERS} characters")
        self._generated = size * self._is_feed
        source = f"$ORIGIN {to_dnspython(self._origin)}\n$TTL {self._ttl}\n{text}\n"
        try:
            with dns.exception.ExceptionWrapper(dns.exception.SyntaxError):  # type: ignore[no-untyped-call]
                zone = dns.zone.from_text(source, dns.name.root, relativize=False, check_origin=False)
        except dns.exception.SyntaxError:
            raise ValueError("$GENERATE needs the form RANGE NAME [TTL] TYPE DATA") from None
        self.apex = self.apex or self._origin
        for name, ttl, rdata in zone.iterate_rdatas():
            yield Record(name.to_digestable(), rdata.rdtype, ttl, _wire(rdata))

    def owners(self, names: Sequence[str]) -> list[bytes] | None:
        """Makes plain relative names absolute, and the last the current owner. Returns None if one is too long."""
        owners = [name[:-1] + self._origin for name in from_texts(names)]
        if max(map(len, owners)) > 255:
            return None
        self._owner = owners[-1]
        return owners

    def _name(self, text: str) -> bytes:
        if name := host_name(text):  # much quicker than dnspython
            name = name if text.endswith(".") else name[:-1] + self._origin
            if len(name) <= 255:
                return name
        return from_text(text, self._origin)


@lru_cache(maxsize=256)  # the lines of a policy zone differ in little but their owner
def _fields(text: str, origin: bytes) -> tuple[int | None, int, bytes]:
    fields = _FIELDS.fullmatch(text)
    if not fields:
        raise ValueError("the type is missing")
    ttl, type_text, data = fields.groups()
    try:
        rdtype = dns.rdatatype.from_text(type_text)
    except dns.rdatatype.UnknownRdatatype:
        rdtype = RdataType.ANY
    if dns.rdatatype.is_metatype(rdtype):
        raise ValueError(f"{type_text!r} is not a record type")
    if rdtype in _FAMILIES:  # most records of a large zone are addresses, for which dnspython is ten times slower
        with suppress(OSError):
            return _ttl(ttl) if ttl else None, rdtype, inet_pton(_FAMILIES[rdtype], data.strip())
    try:
        rdata = dns.rdata.from_text(
            RdataClass.IN, rdtype, data, to_dnspython(origin), relativize=False, idna_codec=dns.name.IDNA_2008_Practical
        )
        wire = _wire(rdata)
    except dns.exception.DNSException as error:
        raise ValueError(f"{data.strip()[:80]!r} is not valid {rdtype.name} data ({error})") from None
    return _ttl(ttl) if ttl else None, rdtype, wire


def _wire(rdata: dns.rdata.Rdata) -> bytes:
    """Returns a record's data in wire form. It checks that, as dnspython accepts text that it cannot read back."""
    with dns.exception.ExceptionWrapper(dns.exception.SyntaxError):  # type: ignore[no-untyped-call]
        wire = rdata.to_wire() or b""
        if rdata.rdtype not in (RdataType.A, RdataType.AAAA, RdataType.CNAME):
            str(dns.rdata.from_wire(rdata.rdclass, rdata.rdtype, wire, 0, len(wire)))
    return wire


def _ttl(text: str) -> int:
    try:
        ttl = dns.ttl.from_text(text)
    except dns.ttl.BadTTL:
        raise ValueError(f"{text!r} is not a TTL") from None
    return min(ttl, LARGEST_TTL)
