"""A zone's servers, as its parent names them."""

import math
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import cython
from dns.rdatatype import RdataType

from resolver.rrcache.steps import Step
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.reader import Message
from resolver.wire.records import OBJECT_BYTES, Key, RRset

HOSTS_KEPT = 24
ADDRESSES_KEPT = 8
"""For each name server and address family."""

FOR_EVER = 2**62
_ADDRESS_TYPES = RdataType.A.value, RdataType.AAAA.value

Glue = dict[Name, tuple[bytes, ...]]
"""Name servers, each with the data of the A and AAAA records that came with it."""


class Address(NamedTuple):
    host: str
    port: int = 53

    def __str__(self) -> str:
        if self.port == 53:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


Hints = dict[Name, tuple[Address, ...]]


@cython.auto_pickle(True)
@cython.cclass
@dataclass
class Delegation:
    cuts: tuple[Name, ...]
    """The zones from the root, or from a stub zone, down to this one."""
    hosts: Glue = field(default_factory=dict)
    configured: tuple[Address, ...] = ()
    """From a stub zone or the root hints."""
    expires: int = FOR_EVER
    """Only the parent can put this off, so a revoked delegation ends whatever the child says."""
    ds: Step | None = None
    """The DS records in the referral, or the proof that there are none."""
    child_hosts: Glue = field(default_factory=dict)
    """Further servers that the zone itself names."""
    child_ns: tuple[bytes, ...] = ()
    """The NS records that those were read from."""
    answered: Key | None = None
    """The last question that got a usable reply."""
    new_aliases: int = 0
    """How many new names in a row have turned out to be aliases."""
    renew_at: int = FOR_EVER
    """The wall-clock time from which a use makes us ask the parent for it again. The times below are the loop's."""
    learned: float = math.inf
    recheck_at: float = -math.inf
    recheck_pause: float = 0
    """When its servers fail, the parent is asked whether they have changed, but with growing pauses."""
    look_again_at: float = -math.inf
    """Until then, servers whose addresses are unknown are looked up only if the others fail."""

    def has_servers_of(self, other: "Delegation") -> bool:
        return self.hosts.keys() == other.hosts.keys() and all(
            set(glue) == set(other.hosts[host]) for host, glue in self.hosts.items()
        )

    @property
    def zone(self) -> Name:
        return self.cuts[-1]

    @property
    def is_signed(self) -> bool:
        """As far as referrals tell."""
        return self.cuts[-1] == names.ROOT or bool(self.ds and self.ds.answer)

    def is_dead_end(self) -> bool:
        """Whether its servers are all inside it and came without glue, so only the parent can tell us more."""
        return not [host for host, glue in self.hosts.items() if glue or not names.within(host, self.cuts[-1])]

    def size(self) -> int:
        size = OBJECT_BYTES * (12 + len(self.cuts)) + (self.ds.size() if self.ds else 0)
        for host, addresses in (self.hosts | self.child_hosts).items():
            size += len(host) + OBJECT_BYTES * (3 + len(addresses))
        return size


def renewal_time(received: int, expires: int) -> int:
    """Returns when a delegation or a server's address that is in use is renewed: in the last fifth of its life."""
    return expires - (expires - received) // 5


def read_hosts(ns: RRset, reply: Message, bailiwick: Name) -> tuple[Glue, int]:
    """The servers of `ns` with their glue, and the lowest TTL. Glue outside the sender's bailiwick is dropped.

    Some servers put glue in another section than the additional one.
    """
    hosts: Glue = {}
    ttl = ns.ttl
    for rdata in ns.rdatas:
        host = names.read(rdata)
        hosts[host] = ()
        if names.within(host, bailiwick):
            for rdtype in _ADDRESS_TYPES:
                key = host, rdtype
                glue = reply.additional.get(key) or reply.authority.get(key) or reply.answer.get(key)
                if glue is not None:
                    hosts[host] += glue.rdatas[:ADDRESSES_KEPT]
                    ttl = min(ttl, glue.ttl)
    if len(hosts) > HOSTS_KEPT:
        hosts = dict(islice(sorted(hosts.items(), key=_lacks_glue), HOSTS_KEPT))
    return hosts, ttl


def _lacks_glue(host: tuple[Name, tuple[bytes, ...]]) -> bool:
    return not host[1]
