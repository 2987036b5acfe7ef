"""Turns a shared entry into one client's answer: its flags, letter case, TTLs, OPT record and size."""

import struct
from dataclasses import dataclass

from dns.edns import OptionType
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.request import AD, CD, DO, HEADER_SIZE, OPCODE, RD, Form

QR, TC, RA = 0x8000, 0x0200, 0x0080
EDNS_SIZE = 1232
LARGEST_MESSAGE = 65535
PADDING_BLOCK = 468
"""RFC 8467 §4.1."""
LONGEST_ERROR_TEXT = 200

_FLAGS_AND_COUNTS = struct.Struct("!5H")
_OPT = struct.Struct("!xHHIH")
_OPTION = struct.Struct("!HH")
_BARE_OPT = {dnssec_ok: _OPT.pack(RdataType.OPT, EDNS_SIZE, DO * dnssec_ok, 0) for dnssec_ok in (False, True)}


@dataclass(frozen=True, slots=True)
class Shaper:
    """For one kind of transport."""

    datagram_size: int = 0
    """The largest datagram that we send; zero on a transport that carries any message."""
    pads: bool = False
    idle_timeout: float | None = None
    """Announced to clients that ask (RFC 7828), where the transport has no means of its own."""
    nsid: bytes = b""

    def shape(self, question: bytes, form: Form, entry: Entry, age: int) -> bytes:
        """The answer without its first two bytes, the ID."""
        flags = QR | RA | form.flags & (OPCODE | RD | CD) | entry.flags | entry.rcode & 0xF
        if form.dnssec_ok:
            records = entry.signed
        else:
            records = entry.plain
            flags &= ~AD | form.flags  # RFC 6840 §5.8: AD goes only to a client that set DO or AD
        limit = min(form.size, self.datagram_size) if self.datagram_size else LARGEST_MESSAGE
        room = limit - HEADER_SIZE - len(question) - _OPT.size * form.edns
        if len(records.wire) <= room:
            body = records.aged(age)
            answers, authorities, additionals = records.counts
        else:
            flags |= TC
            body = b""
            answers = authorities = additionals = 0
        header = _FLAGS_AND_COUNTS.pack(flags, bool(question), answers, authorities, additionals + form.edns)
        if not form.edns:
            return header + question + body
        if entry.error or form.padded or form.keepalive or form.nsid or entry.rcode > 0xF:
            return header + question + body + self._opt(form, entry, limit, room - len(body))
        return header + question + body + _BARE_OPT[form.dnssec_ok]

    def _opt(self, form: Form, entry: Entry, limit: int, room: int) -> bytes:
        """An option that does not fit is left out: the records matter more (RFC 8914 §3)."""
        options = b""

        def add(code: int, data: bytes) -> None:
            nonlocal options
            if len(options) + _OPTION.size + len(data) <= room:
                options += _OPTION.pack(code, len(data)) + data

        if entry.error:
            text = entry.error.text.encode("ascii", "backslashreplace")[:LONGEST_ERROR_TEXT]
            add(OptionType.EDE, entry.error.code.to_bytes(2) + text[: max(0, room - _OPTION.size - 2)])
        if form.nsid and self.nsid:
            add(OptionType.NSID, self.nsid)
        if form.keepalive and self.idle_timeout is not None:
            add(OptionType.KEEPALIVE, min(int(self.idle_timeout * 10), 0xFFFF).to_bytes(2))
        if form.padded and self.pads:
            spare = room - len(options) - _OPTION.size
            add(OptionType.PADDING, bytes(max(0, min((spare - limit) % PADDING_BLOCK, spare))))
        ttl = entry.rcode >> 4 << 24 | DO * form.dnssec_ok
        return _OPT.pack(RdataType.OPT, EDNS_SIZE, ttl, len(options)) + options


def truncated(answer: bytes, entry: Entry) -> bool:
    """Whether `Shaper.shape` had no room for the entry's records."""
    return bool(answer[0] << 8 & TC & ~entry.flags)
