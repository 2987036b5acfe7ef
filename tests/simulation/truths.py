"""What is asked, and what the public DNS truly holds for it."""

import struct
from functools import cache
from typing import NamedTuple

import dns.rdatatype

from tests.simulation.schedule import FRESH, NAMES, ODD

KINDS = (*NAMES, "next", *FRESH, *ODD)
"""No schedule asks for "next"."""
TEXT_STRINGS = {"large": 12, "huge": 80}
TTLS = {"brief": 1, "uncached": 0}
TARGETS = {"alias": "one", "bare": "two"}

_HEADER = struct.pack("!6H", 0, 0x0120, 1, 0, 0, 1)
_OPT = struct.pack("!xHHIH", dns.rdatatype.OPT, 1232, 0, 0)


class Truth(NamedTuple):
    name: str
    rdtype: str = "A"
    rcode: str = "NOERROR"
    secure: bool = False
    data: tuple[str, ...] = ()
    """The sorted text of the answer's records. "{}" stands for the number of reloads before the upstream gave it."""
    target: str | None = None
    """Of its CNAME."""
    kind: str = ""
    """Of a forwarded name."""

    @property
    def key(self):
        """The question section, in lower case."""
        return wire_of(self.name) + dns.rdatatype.RdataType[self.rdtype].to_bytes(2) + b"\0\1"


_WWW = "192.0.2.1", "192.0.2.2"
RECURSIVE = (
    Truth("www.good.com.", secure=True, data=_WWW),
    Truth("www.plain.com.", data=_WWW),
    Truth("www.hashed.org.", secure=True, data=_WWW),
    Truth("nowhere.good.com.", rcode="NXDOMAIN", secure=True),
    Truth("www.glueless.org.", data=_WWW),
    Truth("one.wild.good.com.", secure=True, data=("192.0.2.5",)),
    Truth("nowhere.hashed.org.", rcode="NXDOMAIN", secure=True),
    Truth("mail.good.com.", secure=True, data=("192.0.2.3",)),
    Truth("far.hashed.org.", secure=True, data=(*_WWW, "www.good.com."), target="www.good.com."),
    Truth("out.good.com.", data=(*_WWW, "www.plain.com."), target="www.plain.com."),
)
"""In the order of NAMES, so that the aliases lead to the first two here as well."""
_ODD = {
    "moving": (Truth("www.moving.com.", data=_WWW[:1]), Truth("mail.moving.com.", data=("192.0.2.3",))),
    "balanced": (
        Truth("www.balanced.com.", data=(_WWW[0], "pool.balanced.com."), target="pool.balanced.com."),
        Truth("pool.balanced.com.", data=_WWW[:1]),
    ),
    "deep": (Truth("www.deep.down.github.io.", data=_WWW[:1]),),
    "renumbered": (Truth("www.renumbered.com.", data=_WWW[:1]), Truth("mail.renumbered.com.", data=("192.0.2.3",))),
}


@cache
def truth(recursion, kind, number):
    """The `number`th question of that kind."""
    if recursion and kind == "next":
        return Truth("mail.plain.com.", data=("192.0.2.3",))
    if recursion and kind in ODD:
        return _ODD[kind][number % len(_ODD[kind])]
    if recursion:
        return RECURSIVE[(NAMES.index(kind) + number) % len(RECURSIVE)]
    name = f"{kind}-{number}.forwarded."
    if kind in TEXT_STRINGS:
        return Truth(name, "TXT", data=(name + "{}",), kind=kind)
    if kind == "absent":
        return Truth(name, rcode="NXDOMAIN", kind=kind)
    if kind in TARGETS:
        target = truth(False, TARGETS[kind], number)
        return Truth(name, data=(*target.data, target.name), target=target.name, kind=kind)
    return Truth(name, data=(f"{10 + KINDS.index(kind)}.{{}}.{number // 256}.{number % 256}",), kind=kind)


@cache
def wire_of(name):
    return b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))


def question_of(wire):
    """The question section of a message, as spelt."""
    return wire[12 : wire.find(b"\0", 12) + 5]


def message_of(question):
    return _HEADER + question + _OPT
