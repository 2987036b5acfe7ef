"""What the stages work on, and what they give."""

from typing import NamedTuple

import dns.rcode
from dns.edns import EDECode

from resolver.cache.entry import Entry, failure
from resolver.verdict import Verdict
from resolver.wire.names import Name, lineage
from resolver.wire.queries import QueryFlags
from resolver.wire.records import TC, Key, make_key, split_key

TRUNCATE = Entry(dns.rcode.NOERROR, flags=TC)
"""Sends a datagram client to TCP."""

DROP = failure(EDECode.BLOCKED, "dropped by policy", dns.rcode.REFUSED)
"""Silence for a datagram client. Any other would wait on its stream for ever, so it is refused."""


class Answer(NamedTuple):
    entry: Entry
    verdict: Verdict
    alias: Name = b""
    """The entry ends in a CNAME of our own to this name, which is still to be followed."""


class Permit(NamedTuple):
    """The best rule that has let a name of the chain pass. From there on, only a rule of lower rank applies."""

    rank: int
    source: str = ""
    rule: str = ""


NO_PERMIT = Permit(100)
UNFILTERED = Permit(0)


class Question:
    """One question on its way through the stages: the client's own, or one that an alias or DNS64 leads to."""

    __slots__ = ("datagram", "flags", "hops", "key", "names", "permit", "rdclass", "rdtype")

    def __init__(self, key: Key, flags: QueryFlags, datagram: bool, permit: Permit = NO_PERMIT, hops: int = 0) -> None:
        name, self.rdtype, self.rdclass = split_key(key)
        self.key = key
        self.names = lineage(name)
        self.flags = flags
        self.datagram = datagram
        self.permit = permit
        self.hops = hops

    def leading_to(self, name: Name, rdtype: int, permit: Permit) -> "Question":
        return Question(make_key(name, rdtype, self.rdclass), self.flags, self.datagram, permit, self.hops + 1)
