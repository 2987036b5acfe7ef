"""Requests to upstreams and the first look at their replies, as bytes: every cache miss comes this way."""

import struct

import dns.edns
import dns.exception
import dns.message
import dns.rcode

from resolver.result import ExtendedError

UDP_SIZE = 1232
PADDING_BLOCK = 128
"""RFC 8467 §4.1."""

_HEADER = struct.Struct("!6H")
_RD, _AD, _CD, _DO = 0x0100, 0x0020, 0x0010, 0x8000
_OPT, _OPT_WITH_DO = (struct.pack("!BHHHH", 0, 41, UDP_SIZE, 0, flags) for flags in (0, _DO))
_PADDING = struct.Struct("!HHH")
_ANSWERS = frozenset({dns.rcode.NOERROR, dns.rcode.NXDOMAIN, dns.rcode.YXDOMAIN})
_EXPLANATION = 120
"""Characters kept of an upstream's own explanation."""


class Query:
    __slots__ = ("_flags", "_key", "_opt")

    def __init__(self, key: bytes, checking_disabled: bool, *, dnssec_ok: bool = True) -> None:
        """Without DO, it takes AD to be told that an answer is validated (RFC 6840 §5.7)."""
        self._key = key
        self._flags = _RD | (_CD if checking_disabled else 0) | (0 if dnssec_ok else _AD)
        self._opt = _OPT_WITH_DO if dnssec_ok else _OPT

    def to_wire(self, *, padded: bool, edns: bool = True) -> bytes:
        start = _HEADER.pack(0, self._flags, 1, 0, 0, edns) + self._key
        if not edns:
            return start
        if not padded:
            return start + self._opt + b"\0\0"
        filler = -(len(start) + len(_OPT) + _PADDING.size) % PADDING_BLOCK
        return start + self._opt + _PADDING.pack(filler + 4, dns.edns.OptionType.PADDING, filler) + bytes(filler)

    def matches(self, reply: bytes) -> bool:
        """Whether this is a response to our question. One that only refuses, or is truncated, may omit the question."""
        if len(reply) < _HEADER.size or reply[2] & 0xF8 != 0x80:
            return False
        if reply[4:6] != b"\0\1":
            return reply[4:6] == b"\0\0" and (truncated(reply) or reply[3] & 0x0F not in _ANSWERS)
        echo = reply[_HEADER.size : _HEADER.size + len(self._key)]
        return echo == self._key or echo[:-4].lower() + echo[-4:] == self._key


def truncated(reply: bytes) -> bool:
    return bool(reply[2] & 0x02)


def is_answer(reply: bytes) -> bool:
    if reply[3] & 0x0F not in _ANSWERS or truncated(reply):
        return False
    # Extended codes such as BADVERS look like NOERROR in the header. They come with no records.
    return reply[6:10] != b"\0\0\0\0" or read_error(reply)[0] in _ANSWERS


def read_error(reply: bytes) -> tuple[dns.rcode.Rcode, ExtendedError | None]:
    """The whole response code, and the upstream's explanation cut down to a short line of plain text."""
    try:
        message = dns.message.from_wire(reply, keyring=False, ignore_trailing=True)
    except dns.exception.DNSException:
        return dns.rcode.Rcode.make(reply[3] & 0x0F), None
    for option in message.extended_errors():
        text = "".join(letter if " " <= letter <= "~" else "?" for letter in (option.text or "")[:_EXPLANATION])
        return message.rcode(), ExtendedError(dns.edns.EDECode.make(option.code), text)
    return message.rcode(), None
