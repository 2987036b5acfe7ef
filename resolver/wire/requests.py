"""Queries to forwarders and authoritative servers, and the first look at what comes back."""

import struct
from contextlib import suppress

import dns.rcode
from dns.edns import EDECode, OptionType
from dns.rdatatype import RdataType

from resolver.wire.queries import OPTION, options_in
from resolver.wire.reader import MalformedError, parse
from resolver.wire.records import DO, EDNS_SIZE, HEADER, ExtendedError, Key

PADDING_BLOCK = 128
"""RFC 8467 §4.1."""

ANSWERS = frozenset({dns.rcode.NOERROR.value, dns.rcode.NXDOMAIN.value, dns.rcode.YXDOMAIN.value})
"""The response codes that settle a question."""

_OPT, _OPT_WITH_DO = (struct.pack("!BHHI", 0, RdataType.OPT, EDNS_SIZE, flags) for flags in (0, DO))
_PADDING = OptionType.PADDING.value
_EXPLANATION = 120
"""Characters kept of an upstream's own explanation."""


def write_query(key: Key, bits: int = 0, edns: bool = True, padded: bool = False, dnssec_ok: bool = True) -> bytes:
    """`bits` are the header's flags. The ID is zero, since the exchange picks one."""
    start = HEADER.pack(0, bits, 1, 0, 0, edns) + key
    if not edns:
        return start
    start += _OPT_WITH_DO if dnssec_ok else _OPT
    if not padded:
        return start + b"\0\0"
    filler = -(len(start) + 2 + OPTION.size) % PADDING_BLOCK
    return start + (filler + OPTION.size).to_bytes(2) + OPTION.pack(_PADDING, filler) + bytes(filler)


def matches(key: Key, reply: bytes) -> bool:
    """Whether this is a response to the question. One that only refuses, or is truncated, may omit the question."""
    if len(reply) < 12 or reply[2] & 0xF8 != 0x80:
        return False
    if reply[4:6] != b"\0\1":
        return reply[4:6] == b"\0\0" and (truncated(reply) or reply[3] & 0xF not in ANSWERS)
    echo = reply[12 : 12 + len(key)]
    return echo == key or echo[:-4].lower() + echo[-4:] == key


def truncated(reply: bytes) -> bool:
    return bool(reply[2] & 0x02)


def is_answer(reply: bytes) -> bool:
    if reply[3] & 0xF not in ANSWERS or truncated(reply):
        return False
    # Extended codes such as BADVERS look like NOERROR in the header. They come with no records.
    return reply[6:10] != b"\0\0\0\0" or read_status(reply)[0] in ANSWERS


def read_status(reply: bytes) -> tuple[int, bool, ExtendedError | None]:
    """The whole response code, whether there is an OPT record, and its explanation as a short line of plain text."""
    try:
        message = parse(reply)
    except MalformedError:  # as some FORMERRs are
        return reply[3] & 0xF, False, None
    error = None
    with suppress(ValueError, struct.error):
        if len(data := options_in(message.options or b"").get(OptionType.EDE, b"")) >= 2:
            letters = data[2:].rstrip(b"\0").decode(errors="replace")[:_EXPLANATION]
            text = "".join(letter if " " <= letter <= "~" else "?" for letter in letters)
            error = ExtendedError(EDECode.make(int.from_bytes(data[:2])), text)
    return message.rcode, message.options is not None, error
