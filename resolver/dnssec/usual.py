"""Validates the commonest replies of a forwarder at once, for the fast path.

It accepts or declines, and never rejects. The validator would accept what it accepts, and gets what it declines.
"""

from dns.rdatatype import RdataType

from resolver.dnssec.aggressive import Denials
from resolver.dnssec.anchors import Anchors
from resolver.dnssec.links import read_link
from resolver.dnssec.proofs import lacks
from resolver.dnssec.signatures import Verifier
from resolver.dnssec.trust import Cut, Trust
from resolver.result import Result
from resolver.wire.names import ROOT, Name
from resolver.wire.reader import Message
from resolver.wire.records import LARGEST_TTL, LONGEST_DENIAL, RRset, holder

_SOA, _NSEC = RdataType.SOA.value, RdataType.NSEC.value
_SPECIAL = frozenset(RdataType[name].value for name in ("ANY", "CNAME", "DNAME", "DS", "RRSIG", "NSEC", "NSEC3"))
_UNANCHORED = Cut(ROOT, 0, insecure=True)


class UsualReplies:
    def __init__(self, anchors: Anchors, trust: Trust, verifier: Verifier, denials: Denials | None) -> None:
        self._anchors, self._trust, self._verifier, self._denials = anchors, trust, verifier, denials

    def zone_of(self, name: Name, rdtype: int) -> Cut | None:
        """Returns the name's zone, if the validator would do nothing but ask for the name and check the reply.

        It would do more if keys were lacking, or if the zone's cached links might answer the question.
        """
        if (anchor := self._anchors.covering(name := holder(name, rdtype))) is None:
            return _UNANCHORED
        if not (zone := self._trust.closest(name, anchor)) or zone.remark:
            return None
        if zone.insecure:
            return zone
        has_links = self._denials is not None and self._denials.has_links(zone.name)
        return zone if zone.has_hosts and not has_links and rdtype not in _SPECIAL else None

    def accept(self, reply: Message, name: Name, rdtype: int, zone: Cut, now: int) -> Result | None:
        """Takes the one RRset that was asked for, or a compact denial of it (RFC 9824), if the zone has signed it."""
        rrsets = _asked_for(reply, name, rdtype) if reply.answer else _compact_denial(reply, name, rdtype, zone.name)
        if reply.rcode or not rrsets or not zone.keys:
            return None
        until, ceiling = now + LARGEST_TTL, LARGEST_TTL if reply.answer else LONGEST_DENIAL
        for rrset in rrsets:
            check = self._verifier.verify_at_once(rrset, zone.name, zone.keys) if rrset.rdatas else None
            if not check or check.owner != rrset.name:  # a wildcard needs a proof
                return None
            until, ceiling = min(until, check.until), min(ceiling, check.original_ttl)
        kept = [rrset.lasting(min(rrset.ttl, ceiling)) for rrset in rrsets]  # RFC 4035 §5.3.3
        result = Result(0, kept, []) if reply.answer else Result(0, [], kept)
        result.secure, result.expires = True, until
        return result


def _asked_for(reply: Message, name: Name, rdtype: int) -> list[RRset]:
    rrset = reply.answer.get((name, rdtype))
    return [rrset] if rrset and len(reply.answer) == 1 else []


def _compact_denial(reply: Message, name: Name, rdtype: int, zone: Name) -> list[RRset]:
    """A link that reaches beyond its own name is left to the validator, which answers other questions from it."""
    soa, nsec = reply.authority.get((zone, _SOA)), reply.authority.get((name, _NSEC))
    if not soa or not nsec or len(reply.authority) != 2 or len(nsec.rdatas) != 1:
        return []
    link = read_link(nsec, nsec.rdatas[0], name, zone)
    return [soa, nsec] if link and link.is_minimal and lacks(link.types, name, rdtype) else []
