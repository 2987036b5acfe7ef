"""Reads a client's query without building a message object. No input makes it raise."""

import struct
from enum import Enum, auto

from dns.edns import OptionType
from dns.rdatatype import RdataType

from resolver.wire.records import CD, DO, FIXED, OPCODE, Key

OPTION = struct.Struct("!HH")
"""An EDNS option's code and length."""

_FLAGS_AND_COUNTS = struct.Struct("!5H")
_LONGEST_LIST = 64
"""Records, or options, after the question. A real query has a handful."""
_COOKIE_LENGTHS = frozenset([8, *range(16, 41)])
_REMEMBERED = 2048
_LONGEST_REMEMBERED = 266


class Fault(Enum):
    """Why a query gets an error, whatever name it asks about."""

    MALFORMED = auto()
    OPCODE = auto()
    EDNS_VERSION = auto()
    TSIG = auto()
    COOKIE_ONLY = auto()


class QueryFlags:
    """All of a query but its ID and question. Few combinations occur, so each is read once and then shared."""

    __slots__ = (
        "bits",
        "checking_disabled",
        "cookie",
        "dnssec_ok",
        "edns",
        "fault",
        "keepalive",
        "nsid",
        "padded",
        "size",
    )

    def __init__(self, bits: int, fault: Fault | None = None) -> None:
        self.bits = bits
        """Of the header."""
        self.fault = fault
        self.checking_disabled = bool(bits & CD)
        self.size = 512
        self.cookie = b""
        self.edns = self.dnssec_ok = self.padded = self.keepalive = self.nsid = False


_known: dict[bytes, QueryFlags] = {}


def parse_query(wire: bytes) -> tuple[Key, QueryFlags]:
    """`wire` holds at least a header. The key is empty unless there is a single, readable question."""
    end = _question_end(wire) if wire[4] == 0 and wire[5] == 1 else 12
    if not end:
        bits = wire[2] << 8 | wire[3]
        return b"", QueryFlags(bits, Fault.OPCODE if bits & OPCODE else Fault.MALFORMED)
    rest = wire[2:12] + wire[end:]
    if (flags := _known.get(rest)) is None:
        flags = _read_flags(rest)
        if len(_known) >= _REMEMBERED:
            _known.clear()
        if len(rest) <= _LONGEST_REMEMBERED:
            _known[rest] = flags
    question = wire[12:end]
    if (key := question.lower()) != question:  # only the name may be lowered: type HTTPS is 65, the letter A
        key = key[:-4] + question[-4:]
    return key, flags


def options_in(data: bytes) -> dict[int, bytes]:
    """The EDNS options in an OPT record's data, by code. Raises ValueError or struct.error."""
    options: dict[int, bytes] = {}
    at = count = 0
    while at < len(data) and count < _LONGEST_LIST:
        code, length = OPTION.unpack_from(data, at)
        at, count = at + OPTION.size + length, count + 1
        options.setdefault(code, data[at - length : at])
    if at != len(data):
        raise ValueError
    return options


def _question_end(wire: bytes) -> int:
    """Zero if the question is malformed. A pointer has nothing to point at here."""
    at, size = 12, len(wire)
    while at < size and 0 < (length := wire[at]) < 64:
        at += length + 1
    return at + 5 if at < 12 + 255 and at + 5 <= size and not wire[at] else 0


def _read_flags(data: bytes) -> QueryFlags:
    """`data` is the header without its ID, then all that follows the question."""
    bits, questions, answers, authorities, additionals = _FLAGS_AND_COUNTS.unpack_from(data)
    flags = QueryFlags(bits)
    at = _FLAGS_AND_COUNTS.size
    try:
        if questions > 1 or answers + authorities + additionals > _LONGEST_LIST:
            raise ValueError
        for index in range(answers + authorities + additionals):
            start, at = at, _skip_name(data, at)
            rdtype, size, ttl, length = FIXED.unpack_from(data, at)
            if rdtype == RdataType.OPT:
                misplaced = flags.edns or at != start + 1 or index < answers + authorities  # RFC 6891 §6.1.1
                flags.edns, flags.size, flags.dnssec_ok = True, max(size, 512), bool(ttl & DO)
                if misplaced:
                    raise ValueError
                _read_options(flags, ttl >> 16 & 0xFF, data[at + FIXED.size : at + FIXED.size + length])
            elif rdtype == RdataType.TSIG:
                flags.fault = Fault.TSIG
            at += FIXED.size + length
        if at != len(data) or answers or not (questions or flags.cookie):
            raise ValueError
        flags.fault = flags.fault if questions else Fault.COOKIE_ONLY
    except (ValueError, IndexError, struct.error):
        flags.fault = Fault.MALFORMED
    if bits & OPCODE:
        flags.fault = Fault.OPCODE
    return flags


def _read_options(flags: QueryFlags, version: int, data: bytes) -> None:
    """Options that we do not use, client subnet among them, are passed over."""
    if version:
        flags.fault = Fault.EDNS_VERSION
    else:
        codes = options_in(data)
        flags.padded, flags.keepalive = OptionType.PADDING in codes, OptionType.KEEPALIVE in codes
        flags.nsid = OptionType.NSID in codes
        if OptionType.COOKIE in codes and len(codes[OptionType.COOKIE]) not in _COOKIE_LENGTHS:  # RFC 7873 §5.2.2
            raise ValueError
        flags.cookie = codes.get(OptionType.COOKIE, b"")


def _skip_name(data: bytes, at: int) -> int:
    end = at + 255
    while 0 < data[at] < 64 and at < end:
        at += data[at] + 1
    if data[at] >= 0xC0:
        return at + 2
    if data[at] or at >= end:
        raise ValueError
    return at + 1
