"""What resolving a question gives, before it is packed for the cache."""

from dataclasses import dataclass, field
from typing import NamedTuple

import dns.name
import dns.rcode
import dns.rrset
from dns.edns import EDECode
from dns.rdatatype import RdataType

CLASS_IN = b"\x00\x01"


class Question:
    """Always of class IN. Most are only passed on, so the name stays in wire form until it is needed."""

    __slots__ = ("key",)

    def __init__(self, name: dns.name.Name, rdtype: int) -> None:
        self.key = name.to_digestable() + rdtype.to_bytes(2) + CLASS_IN
        """The question section as on the wire, with the name in lower case."""

    @classmethod
    def from_key(cls, key: bytes) -> "Question":
        question = cls.__new__(cls)
        question.key = key
        return question

    @property
    def name(self) -> dns.name.Name:
        return dns.name.from_wire(self.key, 0)[0]

    @property
    def rdtype(self) -> RdataType:
        return RdataType.make(int.from_bytes(self.key[-4:-2]))


class ExtendedError(NamedTuple):
    """RFC 8914. The text reaches clients, so it names no secret."""

    code: EDECode
    text: str = ""


@dataclass(slots=True)
class Result:
    """Holds DNSSEC records too, as RRsets beside those they cover; clients without DO do not get them."""

    rcode: dns.rcode.Rcode
    answer: list[dns.rrset.RRset] = field(default_factory=list)
    authority: list[dns.rrset.RRset] = field(default_factory=list)
    additional: list[dns.rrset.RRset] = field(default_factory=list)
    secure: bool = False
    """Validated by us, so the AD bit may be set."""
    authoritative: bool = False
    """Our own data, so the AA bit is set."""
    error: ExtendedError | None = None
    expires: float | None = None
    """The wall-clock time at which the first signature runs out. Not even `min_ttl` keeps the answer longer."""


class Addresses(NamedTuple):
    """The commonest result, in a form that needs no dnspython: the question's own A or AAAA records, not validated."""

    ttl: int
    packed: list[bytes]


class ResolutionError(Exception):
    """The question gets SERVFAIL, for this reason."""

    def __init__(self, code: EDECode, text: str) -> None:
        super().__init__(text)
        self.error = ExtendedError(code, text)
