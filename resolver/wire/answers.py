"""Turns a packed answer, which clients share, into one client's: its ID, flags, letter case, TTLs, OPT and size."""

import struct

import cython
from dns.edns import OptionType
from dns.rdatatype import RdataType

from resolver.wire.queries import OPTION, QueryFlags
from resolver.wire.records import AD, CD, DO, EDNS_SIZE, OPCODE, QR, RA, RD, TC, ExtendedError, Key
from resolver.wire.writer import NO_RECORDS, Records

PADDING_BLOCK = 468
"""RFC 8467 §4.1."""
LONGEST_ERROR_TEXT = 200

_OPT = struct.Struct("!xHHIH")
_COOKIE = OptionType.COOKIE.to_bytes(2)
_BARE_OPT = [_OPT.pack(RdataType.OPT, EDNS_SIZE, ttl, 0) for ttl in (0, DO)]
_MUTABLE = bytearray()
"""A sum has the type of its left side. That converts in half the time that calling the type takes."""


@cython.no_gc
@cython.cclass
class Packed:
    """An answer as wire bytes, less all that depends on the client."""

    __slots__ = ("error", "flags", "plain", "rcode", "signed")

    rcode: int
    flags: int
    """AA, TC and AD, as in a header."""
    plain: Records
    signed: Records
    """For clients that set DO."""
    error: ExtendedError | None


class Shaper:
    """Writes the answers of one kind of transport."""

    def __init__(
        self, datagram_size: int = 0, pads: bool = False, idle_timeout: float | None = None, nsid: bytes = b""
    ) -> None:
        self.datagram_size = datagram_size
        """The largest datagram that we send; zero on a transport that carries any message."""
        self._pads = pads
        self._idle_timeout = idle_timeout
        """Announced to clients that ask (RFC 7828), where the transport has no means of its own."""
        self._nsid = nsid
        self._explained: object = None
        self._explanation = b""
        """The last OPT record with only an error in it. Making one is most of the cost of a refusal."""

    def shape(self, query: bytes, key: Key, flags: QueryFlags, packed: Packed, age: int, cookie: bytes = b"") -> bytes:
        """The answer to `query`, whose key and flags these are. `age` is taken off each TTL."""
        bits = QR | RA | flags.bits & (OPCODE | RD | CD) | packed.flags | packed.rcode & 0xF
        if flags.dnssec_ok:
            records = packed.signed
        else:
            records = packed.plain
            bits &= ~AD | flags.bits  # RFC 6840 §5.8: AD goes only to a client that set DO or AD
        start = 12 + len(key)
        limit = min(flags.size, self.datagram_size) if self.datagram_size else 65535
        room = limit - start - (11 if flags.edns else 0)
        if len(records.wire) + (len(cookie) + 4 if cookie else 0) > room:  # a client drops an answer without its cookie
            bits |= TC
            records = NO_RECORDS
        opt = b""
        room -= len(records.wire)
        if flags.edns and (cookie or flags.padded or flags.keepalive or flags.nsid or packed.rcode > 0xF):
            opt = self._opt(flags, packed, limit, room, cookie)
        elif flags.edns and packed.error is not None:
            if (wanted := (packed.error, flags.dnssec_ok, min(room, LONGEST_ERROR_TEXT + 6))) != self._explained:
                self._explained, self._explanation = wanted, self._opt(flags, packed, limit, room, cookie)
            opt = self._explanation
        elif flags.edns:
            opt = _BARE_OPT[flags.dnssec_ok]
        answer = _MUTABLE + (query[:start] + records.wire + opt)
        _put(answer, 2, bits << 16 | (start > 12))
        _put(answer, 6, records.answers << 16 | records.authorities)
        additionals = records.additionals + flags.edns
        answer[10], answer[11] = additionals >> 8, additionals & 0xFF
        for at in records.offsets if age else ():
            _put(answer, start + at, _get(records.wire, at) - age)
        records.rotate()
        return b"" + answer

    def cut_short(self, answer: bytes, flags: QueryFlags, packed: Packed) -> bool:
        """Whether the answer was truncated by our own limit on datagrams, and not by the client's."""
        return 0 < self.datagram_size < flags.size and bool(answer[2] << 8 & TC & ~packed.flags)

    def _opt(self, flags: QueryFlags, packed: Packed, limit: int, room: int, cookie: bytes) -> bytes:
        options = _COOKIE + len(cookie).to_bytes(2) + cookie if cookie else b""
        if packed.error:
            text = packed.error.text.encode("ascii", "backslashreplace")[
                : max(0, min(LONGEST_ERROR_TEXT, room - len(options) - 6))
            ]
            options = _added(options, OptionType.EDE, packed.error.code.to_bytes(2) + text, room)
        if flags.nsid and self._nsid:
            options = _added(options, OptionType.NSID, self._nsid, room)
        if flags.keepalive and self._idle_timeout is not None:
            options = _added(options, OptionType.KEEPALIVE, min(int(self._idle_timeout * 10), 0xFFFF).to_bytes(2), room)
        if flags.padded and self._pads:
            spare = room - len(options) - OPTION.size
            filler = bytes(max(0, min((spare - limit) % PADDING_BLOCK, spare)))
            options = _added(options, OptionType.PADDING, filler, room)
        ttl = packed.rcode >> 4 << 24 | DO * flags.dnssec_ok
        return _OPT.pack(RdataType.OPT, EDNS_SIZE, ttl, len(options)) + options


def _get(wire: bytes, at: int) -> int:
    """Four bytes as a number. Compiled, this and `_put` cost a tenth of a call to `struct`."""
    high = wire[at] << 8 | wire[at + 1]
    return high << 16 | wire[at + 2] << 8 | wire[at + 3]


def _put(wire: bytearray, at: int, value: int) -> None:
    wire[at], wire[at + 1] = value >> 24 & 0xFF, value >> 16 & 0xFF
    wire[at + 2], wire[at + 3] = value >> 8 & 0xFF, value & 0xFF


def _added(options: bytes, code: int, data: bytes, room: int) -> bytes:
    """An option that does not fit is left out: the records matter more (RFC 8914 §3)."""
    return options + OPTION.pack(code, len(data)) + data if len(options) + OPTION.size + len(data) <= room else options
