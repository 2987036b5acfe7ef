"""An answer is a chain of steps: any aliases, then the records or a denial. Scrubbing is reading those steps out of a
reply, and leaving the rest."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

import cython
import dns.rcode
from dns.rdatatype import RdataType

from resolver.wire import names
from resolver.wire.dnssec import read_nsec, read_signature
from resolver.wire.names import Name
from resolver.wire.reader import Message, Section
from resolver.wire.records import LARGEST_TTL, LONGEST_DENIAL, OBJECT_BYTES, ExtendedError, RRset, describe

PROOF_TYPES = _NSEC, _NSEC3 = RdataType.NSEC.value, RdataType.NSEC3.value

_ANY, _CNAME, _DNAME, _RRSIG, _SOA = (RdataType[name].value for name in ("ANY", "CNAME", "DNAME", "RRSIG", "SOA"))
_DS, _NXDOMAIN_CODE = RdataType.DS.value, dns.rcode.NXDOMAIN.value


class StepKind(Enum):
    DATA = auto()
    ALIAS = auto()
    NODATA = auto()
    NXDOMAIN = auto()
    OVERFLOW = auto()
    """A DNAME would make the name too long (RFC 6672 §2.2)."""


DATA, ALIAS, NODATA, NXDOMAIN, OVERFLOW = StepKind
"""For the hot path: looking a member up in its enum takes ten times as long."""


class Security(Enum):
    UNCHECKED = auto()
    INSECURE = auto()
    SECURE = auto()


UNCHECKED, INSECURE, SECURE = Security


@dataclass
class Subquery:
    """One name and type that a resolution needs."""

    name: Name
    rdtype: int
    avoid: Collection[str] = ()
    """Servers whose answers were bad."""


@cython.no_gc
@cython.auto_pickle(True)
@cython.cclass
@dataclass
class Origin:
    """Who has sent a step, and when."""

    server: str
    received: int
    """Wall-clock time, from which the TTLs count."""
    cuts: tuple[Name, ...] = ()
    """The zones whose referrals led to the server, down to its own. None lead to a forwarder."""

    @property
    def forwarded(self) -> bool:
        return not self.cuts

    @property
    def zone(self) -> Name:
        """The server's bailiwick."""
        return self.cuts[-1] if self.cuts else names.ROOT


@cython.auto_pickle(True)
@cython.cclass
@dataclass
class Step:
    """What one zone says about one name. It is validated and cached as a whole."""

    kind: StepKind
    name: Name
    rdtype: int
    """The type that was asked for."""
    origin: Origin
    answer: tuple[RRset, ...] = ()
    """One RRset; or a DNAME and the CNAME made from it; or, for type RRSIG, the name's signatures."""
    authority: tuple[RRset, ...] = ()
    """The SOA of a denial, and the NSEC or NSEC3 records of a denial or a wildcard."""
    security: Security = UNCHECKED
    signed_until: int | None = None
    remark: ExtendedError | None = None
    """Why it is insecure in spite of its signatures."""
    denied_ancestor: Name = b""
    """The ancestor of the name that a registry denied, if it never saw the rest (RFC 8020)."""
    is_blank: bool = False
    """The reply had neither records nor the AA bit, as a lame server's, so it does not say that the name exists."""
    contradicted: bool = False
    """The server's CNAME was not the one that its DNAME gives."""
    beside: tuple[RRset, ...] = ()
    """For an alias, all the proofs in its reply. They may show that the target is unsigned, and reach no client."""

    def __str__(self) -> str:
        return describe(self.name, self.rdtype)

    def cap_ttls(self, ceiling: int) -> None:
        self.answer, self.authority = _capped(self.answer, ceiling), _capped(self.authority, ceiling)

    def limit(self, original_ttls: list[int], until: int) -> None:
        """Takes what its verified signatures allow (RFC 4035 §5.3.3)."""
        self.signed_until = until
        self.cap_ttls(max(0, min(until - self.origin.received, *original_ttls)))

    @property
    def rrsets(self) -> tuple[RRset, ...]:
        return self.answer + self.authority

    @property
    def soa(self) -> RRset | None:
        for rrset in self.authority:
            if rrset.rdtype == _SOA:
                return rrset
        return None

    @property
    def holds_for_all_types(self) -> bool:
        """An alias does, unless it leads to itself: that is how some load balancers answer for a type they lack."""
        return self.kind is ALIAS and self.answer[-1].target != self.name

    def ttl(self) -> int:
        lowest = LARGEST_TTL if self.answer or self.authority else 0
        for rrset in self.answer + self.authority:
            lowest = min(lowest, rrset.ttl)
        return lowest

    def size(self) -> int:
        size = 6 * OBJECT_BYTES
        for rrset in self.answer + self.authority + self.beside:
            size += rrset.size()
        return size


def read_steps(
    reply: Message, name: Name, rdtype: int, origin: Origin, speaks_for: Callable[[Name], bool], longest: int
) -> list[Step]:
    """At least one step, and at most `longest`. If the last is an alias, the reply does not settle its target."""
    steps: list[Step] = []
    while step := _positive(reply, name, rdtype, origin):
        steps.append(step)
        if step.kind is not ALIAS:
            return steps
        step.beside = steps[0].beside or _proofs(reply, origin.zone)
        name = step.answer[-1].target
        if len(steps) >= longest or not speaks_for(name):
            return steps
    denial = read_denial(reply, name, rdtype, origin)
    # After an alias, a denial needs its SOA: the server may just not have followed the alias, or failed to.
    if not steps or denial.soa:
        steps.append(denial)
    return steps


def read_denial(reply: Message, name: Name, rdtype: int, origin: Origin) -> Step:
    kind = NXDOMAIN if reply.rcode == _NXDOMAIN_CODE else NODATA
    soa, zone = None, origin.zone
    for each in of_type(reply.authority, _SOA, zone):
        if names.within(name, each.name) and (soa is None or len(each.name) > len(soa.name)):
            soa = each
    if soa is None:
        return Step(kind, name, rdtype, origin, (), _proofs(reply, zone))
    # RFC 2308 §5 and RFC 9077: all of a denial lives as long as its SOA allows.
    authority = _capped((soa, *_proofs(reply, soa.name)), min(soa.denial_ttl, LONGEST_DENIAL))
    return Step(kind, name, rdtype, origin, (), authority)


def redirect(dname: RRset, name: Name, rdtype: int, origin: Origin, proofs: tuple[RRset, ...]) -> Step:
    """Makes the CNAME anew, since a server's has no signature (RFC 6672 §5.3.1)."""
    dname = dname.holding(dname.rdatas[:1])
    if not (target := names.substitute(name, dname.name, dname.rdatas[0])):
        return Step(OVERFLOW, name, rdtype, origin, (dname,), proofs)
    kind = DATA if rdtype == _CNAME else ALIAS
    return Step(kind, name, rdtype, origin, (dname, RRset(name, _CNAME, dname.ttl, (target,))), proofs)


def summary(steps: list[Step]) -> str:
    return ", ".join(
        describe(step.name, step.answer[-1].rdtype) if step.answer else f"{step.kind.name} for {step}" for step in steps
    )


def of_type(section: Section, rdtype: int, zone: Name) -> list[RRset]:
    return [r for r in section.values() if r.rdtype == rdtype and r.rdatas and names.within(r.name, zone)]


def _capped(rrsets: tuple[RRset, ...], ceiling: int) -> tuple[RRset, ...]:
    for rrset in rrsets:
        if rrset.ttl > ceiling:
            return tuple([each.lasting(min(each.ttl, ceiling)) for each in rrsets])
    return rrsets


def _depth(rrset: RRset) -> int:
    return len(rrset.name)


def _positive(reply: Message, name: Name, rdtype: int, origin: Origin) -> Step | None:
    # Nothing exists below a DNAME, so the highest one wins over whatever else came (RFC 6672 §2.4).
    zone = origin.zone
    dnames = [each for each in of_type(reply.answer, _DNAME, zone) if names.below(name, each.name)]
    if dnames:
        dname = min(dnames, key=_depth)
        step = redirect(dname, name, rdtype, origin, _wildcard_proofs(reply, dname, zone))
        sent = _records(reply.answer, name, _CNAME)
        step.contradicted = bool(sent) and sent[0].target != step.answer[-1].target
        return step
    if answer := _records(reply.answer, name, rdtype):
        kind = DATA
    elif answer := _records(reply.answer, name, _CNAME):
        kind = ALIAS
    elif rdtype == _DS and (answer := _records(reply.authority, name, rdtype)):  # where a referral has them
        kind = DATA
    else:
        return None
    if not answer[0].signatures and (stray := reply.additional.get((name, answer[0].rdtype))) and not stray.rdatas:
        answer = (RRset(name, stray.rdtype, answer[0].ttl, answer[0].rdatas, stray.signatures),)
    return Step(kind, name, rdtype, origin, answer, _wildcard_proofs(reply, answer[0], zone))


def _records(section: Section, name: Name, rdtype: int) -> tuple[RRset, ...]:
    if rdtype == _RRSIG:
        return tuple([r.holding(()) for r in section.values() if r.name == name and r.signatures])
    if rdtype == _ANY:
        # RFC 8482 §4.1: one RRset will do. The lowest type is the most familiar, and is no proof record.
        types = [r.rdtype for r in section.values() if r.name == name and r.rdatas]
        rdtype = min([each for each in types if each not in PROOF_TYPES] or types or [rdtype])
    rrset = section.get((name, rdtype))
    if not rrset or not rrset.rdatas:
        return ()
    # RFC 2181 §10.1: a name has one alias at most.
    return (rrset.holding(rrset.rdatas[:1]) if rdtype == _CNAME else rrset,)


def _wildcard_proofs(reply: Message, rrset: RRset, zone: Name) -> tuple[RRset, ...]:
    """RFC 4035 §5.3.4: a signature over fewer labels than the name has shows that a wildcard was expanded."""
    if not rrset.signatures:
        return ()
    labels = names.depth(rrset.name.removeprefix(names.WILDCARD))
    signatures = [read_signature(rdata) for rdata in rrset.signatures]
    signers = [each.signer for each in signatures if each.labels < labels and names.within(rrset.name, each.signer)]
    return _proofs(reply, max(zone, min(signers, key=len), key=len)) if signers else ()


def _proofs(reply: Message, zone: Name) -> tuple[RRset, ...]:
    proofs = [part for proof in of_type(reply.authority, _NSEC, zone) for part in _by_zone(proof)]
    return tuple(proofs + of_type(reply.authority, _NSEC3, zone))


def _by_zone(proof: RRset) -> list[RRset]:
    """At a zone cut, parent and child each have an NSEC of the same name, and sign their own (RFC 4035 §2.3)."""
    if len(proof.rdatas) == 1:
        return [proof]
    sides = (
        replace(
            proof,
            rdatas=tuple(data for data in proof.rdatas if read_nsec(data)[1].has(RdataType.SOA) == child),
            signatures=tuple(data for data in proof.signatures if (read_signature(data).signer == proof.name) == child),
        )
        for child in (False, True)
    )
    return [side for side in sides if side.rdatas]
