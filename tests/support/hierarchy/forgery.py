"""Replies and signatures that an honest server would not make."""

import struct

import dns.dnssec
import dns.flags
import dns.message
import dns.name
import dns.rdata
import dns.rrset
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from dns.rdatatype import RRSIG

from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.internet import EPOCH
from tests.support.hierarchy.zones import DAY


def record(text):
    """An RRset from "OWNER TTL TYPE DATA"."""
    owner, ttl, rdtype, data = text.split(" ", 3)
    return dns.rrset.from_text(owner, int(ttl), "IN", rdtype, data)


def signed(zone, rrset, key=None, **fields):
    """The RRset and a signature by one of the zone's P-256 keys, which covers whatever `fields` are changed in it."""
    rrset, key = record(rrset) if isinstance(rrset, str) else rrset, key or zone.zsk
    head = f"{rrset.rdtype.name} 13 {len(rrset.name) - 1 - rrset.name.is_wild()} {rrset.ttl}"
    tail = f"{EPOCH + DAY} {EPOCH - DAY} {dns.dnssec.key_id(key.dnskey)} {zone.origin} AA=="
    rrsig = dns.rdata.from_text("IN", RRSIG, f"{head} {tail}").replace(signature=b"", **fields)
    owner = rrset.name
    if rrsig.labels < len(owner) - 1:
        owner = dns.name.from_text("*", owner.split(rrsig.labels + 1)[1])
    data = rrsig.to_digestable()
    for rdata in sorted(rdata.to_digestable() for rdata in rrset):
        data += owner.to_digestable() + struct.pack("!HHIH", rrset.rdtype, 1, rrsig.original_ttl, len(rdata)) + rdata
    r, s = utils.decode_dss_signature(key.private.sign(data, ec.ECDSA(hashes.SHA256())))
    return [
        rrset,
        dns.rrset.from_rdata(rrset.name, rrset.ttl, rrsig.replace(signature=r.to_bytes(32) + s.to_bytes(32))),
    ]


def renamed(rrsets, owner):
    return [dns.rrset.from_rdata_list(owner, rrset.ttl, rrset) for rrset in rrsets]


def genuine(zone, host, rdtype="A"):
    """The zone's true reply."""
    return respond([zone], dns.message.make_query(host, rdtype, want_dnssec=True))


def links(zone):
    """All of the zone's NSEC or NSEC3 records, with their signatures."""
    return [rrset for link in zone.links for rrset in (link, zone.signatures[link.name, link.rdtype])]


def forge(internet, address, question, answer=(), authority=(), additional=(), *, code=0, flags=dns.flags.AA):
    """Has a server give these RRsets, or texts for `record`, when it is asked "NAME TYPE". Earlier faults stay."""
    asked, earlier = dns.message.make_query(*question.split()).question, internet.faults.get(address)

    def fault(query, reply):
        if query.question != asked:
            return earlier(query, reply) if earlier else reply
        reply.flags = dns.flags.QR | flags
        reply.set_rcode(code)
        reply.answer, reply.authority, reply.additional = (
            [record(each) if isinstance(each, str) else each for each in section]
            for section in (answer, authority, additional)
        )
        return reply

    internet.faults[address] = fault
