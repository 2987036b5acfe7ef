"""What an authoritative server's reply amounts to."""

from dataclasses import dataclass
from typing import NamedTuple

import dns.rcode
from dns.rdatatype import RdataType

from resolver.rrcache.steps import ALIAS, DATA, NODATA, OVERFLOW, Origin, Step, read_denial, read_steps
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.reader import Message
from resolver.wire.records import AA, RA, TC, RRset
from resolver.wire.requests import ANSWERS

_DS, _NS, _SOA = RdataType.DS.value, RdataType.NS.value, RdataType.SOA.value
_YXDOMAIN = dns.rcode.YXDOMAIN.value
_IN_REFERRALS = (_NS, RdataType.A.value, RdataType.AAAA.value)


@dataclass
class FinalReply:
    """A reply with records, an alias or a denial for the name."""

    step: Step
    message: Message
    doubtful: bool = False
    """It looks like a cache's, or comes from the wrong side of a cut. It is used if no server does better."""


@dataclass
class Referral:
    ns: RRset
    message: Message
    origin: Origin

    def ds(self) -> Step | None:
        """What it says about the child's DS records (RFC 4035 §3.1.4), if anything."""
        child = self.ns.name
        if (ds := self.message.authority.get((child, _DS))) and ds.rdatas:
            return Step(DATA, child, _DS, self.origin, (ds,))
        denial = read_denial(self.message, child, _DS, self.origin)
        return denial if denial.authority else None


class Unusable(NamedTuple):
    reason: str
    lame: bool = True
    """The server does not serve the zone, as against failing on this one question."""


def classify(reply: Message, name: Name, rdtype: int, origin: Origin) -> FinalReply | Referral | Unusable:
    if reply.rcode not in ANSWERS:
        return Unusable(dns.rcode.to_text(dns.rcode.Rcode.make(reply.rcode)), lame=reply.rcode == dns.rcode.REFUSED)
    if reply.flags & TC:
        return Unusable("a truncated reply", lame=False)
    # A server vouches only for the name that it was asked (RFC 2181 §5.4.1). What follows an alias may be glue, or a
    # load balancer's fallback, so the target is asked for itself.
    first = read_steps(reply, name, rdtype, origin, _speaks_for_none, 1)[0]
    authoritative = bool(reply.flags & AA)
    if reply.rcode == _YXDOMAIN and first.kind not in (OVERFLOW, ALIAS):
        return Unusable("YXDOMAIN without a DNAME that overflows", lame=False)
    from_cache = not authoritative and bool(reply.flags & RA)
    if referral := _referral(reply, first):
        if rdtype == _DS and referral.ns.name == name:
            # A parent that knows nothing of DS refers to the child, which must not be asked (RFC 4035 §3.1.4.1).
            return FinalReply(referral.ds() or first, reply, doubtful=True)
        return referral
    if first.kind is NODATA and not first.soa and not authoritative:
        apexes = [rrset.rdtype for rrset in reply.authority.values() if rrset.rdtype in (_NS, _SOA)]
        if apexes and _SOA not in apexes:
            return Unusable("a referral that leads no closer")
        first.is_blank = bool(apexes) or not first.authority  # The SOA of another zone says nothing about this one.
        return FinalReply(first, reply, doubtful=first.is_blank)
    return FinalReply(first, reply, from_cache or is_from_child(first) or _is_foreign_denial(reply, first))


def _speaks_for_none(_: Name) -> bool:
    return False


def is_from_child(step: Step) -> bool:
    """Whether a DS question was answered from the zone below the cut, which holds none."""
    return step.rdtype == _DS and (soa := step.soa) is not None and soa.name == step.name != names.ROOT


def _is_foreign_denial(reply: Message, first: Step) -> bool:
    """A server that lacks the zone may deny a name from a zone above it. Load balancers do that for types they lack."""
    if first.answer or first.soa:
        return False
    zone = first.origin.zone
    foreign = [r for r in reply.authority.values() if r.rdtype in (_NS, _SOA) and not names.within(r.name, zone)]
    return not reply.flags & AA or bool(foreign)


def _referral(reply: Message, first: Step) -> Referral | None:
    """Without AA, neither a stray NXDOMAIN nor the parent's SOA makes it a denial: the name is not the parent's."""
    authoritative, soa = reply.flags & AA, first.soa
    if authoritative and (reply.rcode or first.answer or soa):
        return None
    # Without AA, an answer beside a referral may be only glue, and some parents put the referral itself there.
    if first.answer and (first.answer[0].signatures or first.answer[0].rdtype not in _IN_REFERRALS):
        return None
    highest, zone = None, first.origin.zone
    for ns in [*reply.authority.values(), *(() if authoritative else reply.answer.values())]:
        is_cut = (
            ns.rdtype == _NS and bool(ns.rdatas) and names.below(ns.name, zone) and names.within(first.name, ns.name)
        )
        if is_cut and (highest is None or len(ns.name) < len(highest.name)):
            highest = ns
    if highest is None or (soa is not None and (first.rdtype == _DS or names.within(soa.name, highest.name))):
        return None
    return Referral(highest, reply, first.origin)
