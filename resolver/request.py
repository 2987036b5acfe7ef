"""Reads a client's query without building a message object. No input makes it raise."""

import struct
from functools import lru_cache
from typing import NamedTuple

import dns.rcode
from dns.edns import EDECode, OptionType
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure

HEADER_SIZE = 12
OPCODE, RD, AD, CD = 0x7800, 0x0100, 0x0020, 0x0010
DO = 0x8000
"""In the OPT record's TTL."""

MALFORMED = Entry(dns.rcode.FORMERR)
BAD_VERSION = Entry(dns.rcode.BADVERS)
BAD_OPCODE = failure(EDECode.NOT_SUPPORTED, "only the QUERY opcode is supported", dns.rcode.NOTIMP)
META_TYPE = failure(EDECode.NOT_SUPPORTED, "this query type is not supported", dns.rcode.NOTIMP)
TRANSFER = failure(EDECode.NOT_SUPPORTED, "zone transfers are not served", dns.rcode.REFUSED)
SIGNED = failure(EDECode.NOT_SUPPORTED, "TSIG is not supported", dns.rcode.REFUSED)

# RFC 6895 §3.1: types 0 and 128 to 254 hold no data to look up.
_REFUSED_TYPES = {
    rdtype.to_bytes(2): refusal
    for rdtypes, refusal in (
        ((0, *range(128, 255)), META_TYPE),
        ((RdataType.AXFR, RdataType.IXFR), TRANSFER),
        ((RdataType.OPT, RdataType.TSIG), MALFORMED),
    )
    for rdtype in rdtypes
}
_FLAGS_AND_COUNTS = struct.Struct("!5H")
_RECORD = struct.Struct("!HHIH")
_OPTION = struct.Struct("!HH")
_LONGEST_REMEMBERED = 256
_LONGEST_LIST = 64
"""Records, or options, after the question. A real query has a handful."""


class Form(NamedTuple):
    """All of a query but its ID and question. Few forms occur, so each is read once."""

    flags: int
    refusal: Entry | None = None
    """The answer that the query gets, whatever it asks."""
    edns: bool = False
    size: int = 512
    dnssec_ok: bool = False
    padded: bool = False
    keepalive: bool = False
    nsid: bool = False


Request = tuple[bytes, bytes, Form]
"""The question as the client spelt it (empty if there is no single readable one), its cache key, and the form."""


def parse(wire: bytes) -> Request:
    """`wire` holds at least a header."""
    end = _question_end(wire) if wire[4:6] == b"\x00\x01" else HEADER_SIZE
    if end is None:
        flags = int.from_bytes(wire[2:4])
        return b"", b"", Form(flags, BAD_OPCODE if flags & OPCODE else MALFORMED)
    read = _remembered_form if len(wire) - end <= _LONGEST_REMEMBERED else _read_form
    form = read(wire[2:HEADER_SIZE] + wire[end:])
    question = wire[HEADER_SIZE:end]
    refusal = _REFUSED_TYPES.get(question[-4:-2])
    if refusal and not form.refusal:
        form = form._replace(refusal=refusal)
    # Only the name is lowered: type HTTPS is 65, the letter A.
    return question, question[:-4].lower() + question[-4:], form


def _question_end(wire: bytes) -> int | None:
    at = HEADER_SIZE
    try:
        while length := wire[at]:
            if length > 63:  # a pointer has nothing to point at here
                return None
            at += length + 1
    except IndexError:
        return None
    return at + 5 if at < HEADER_SIZE + 255 and at + 5 <= len(wire) else None


def _read_form(data: bytes) -> Form:
    """`data` is the header without its ID, then all that follows the question."""
    flags, questions, answers, authorities, additionals = _FLAGS_AND_COUNTS.unpack_from(data)
    form = Form(flags)
    at = _FLAGS_AND_COUNTS.size
    try:
        if questions > 1 or answers + authorities + additionals > _LONGEST_LIST:
            raise ValueError
        for index in range(answers + authorities + additionals):
            start, at = at, _skip_name(data, at)
            rdtype, size, ttl, length = _RECORD.unpack_from(data, at)
            if rdtype == RdataType.OPT:
                misplaced = form.edns or at != start + 1 or index < answers + authorities  # RFC 6891 §6.1.1
                form = form._replace(edns=True, size=max(size, 512), dnssec_ok=bool(ttl & DO))
                if misplaced:
                    raise ValueError
                form = _with_options(form, ttl >> 16 & 0xFF, data[at + _RECORD.size : at + _RECORD.size + length])
            elif rdtype == RdataType.TSIG:
                form = form._replace(refusal=SIGNED)
            at += _RECORD.size + length
        if at != len(data) or questions != 1 or answers:
            raise ValueError
    except (ValueError, IndexError, struct.error):
        form = form._replace(refusal=MALFORMED)
    return form._replace(refusal=BAD_OPCODE) if flags & OPCODE else form


_remembered_form = lru_cache(maxsize=2048)(_read_form)


def _with_options(form: Form, version: int, data: bytes) -> Form:
    """Options that we do not use, client subnet and cookies among them, are passed over unread."""
    if version:
        return form._replace(refusal=BAD_VERSION)
    codes: list[int] = []
    at = 0
    while at < len(data) and len(codes) < _LONGEST_LIST:
        code, length = _OPTION.unpack_from(data, at)
        codes.append(code)
        at += _OPTION.size + length
    if at != len(data):
        raise ValueError
    return form._replace(
        padded=OptionType.PADDING in codes, keepalive=OptionType.KEEPALIVE in codes, nsid=OptionType.NSID in codes
    )


def _skip_name(data: bytes, at: int) -> int:
    end = at + 255
    while 0 < data[at] < 64 and at < end:
        at += data[at] + 1
    if data[at] >= 0xC0:
        return at + 2
    if data[at] or at >= end:
        raise ValueError
    return at + 1
