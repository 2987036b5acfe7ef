"""What an authoritative server answers from its zones (RFC 1034 §4.3.2, RFC 4035 §3.1, RFC 5155 §7.2)."""

import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rrset
from dns.rdatatype import AAAA, ANY, CNAME, DNAME, DS, NS, NSEC3, RRSIG, SOA, A


def respond(zones, query):
    reply = dns.message.make_response(query)
    name, rdtype = query.question[0].name, query.question[0].rdtype
    holders = sorted((zone for zone in zones if name.is_subdomain(zone.origin)), key=lambda zone: -len(zone.origin))
    if not holders:
        reply.set_rcode(dns.rcode.REFUSED)
        return reply
    if rdtype == DS and holders[0].origin == name and len(holders) > 1 and holders[1].cut_above(name) == name:
        del holders[0]
    reply.flags |= dns.flags.AA
    writer, seen = _Writer(holders[0], reply, query.ednsflags & dns.flags.DO), set()
    while name and name not in seen and name.is_subdomain(holders[0].origin):
        seen.add(name)
        name = writer.step(name, rdtype)
    return reply


class _Writer:
    def __init__(self, zone, reply, signed):
        self.zone, self.reply, self.signed = zone, reply, signed and zone.denial

    def step(self, name, rdtype):
        """Returns the target of an alias."""
        zone = self.zone
        if (cut := zone.cut_above(name)) and not (cut == name and rdtype == DS):
            return self._refer(cut)
        if owner := next((n for n in zone.ancestors(name)[1:] if (n, DNAME) in zone.rrsets), None):
            return self._redirect(name, owner)
        source = name
        if (encloser := next(filter(self._exists, zone.ancestors(name)))) != name:
            source = dns.name.from_text("*", encloser)
            self._prove(name.split(len(encloser) + 1)[1])
        if not self._exists(source):
            self.reply.set_rcode(dns.rcode.NXDOMAIN)
        types = [t for n, t in zone.rrsets if n == source]
        if rdtype == RRSIG and self.signed and types:
            self.reply.answer += [zone.signatures[source, each] for each in types]
        elif wanted := [each for each in types if rdtype in (each, ANY)]:
            for each in wanted:
                self._add(self.reply.answer, source, each, name)
        elif CNAME in types:
            self._add(self.reply.answer, source, CNAME, name)
            return zone.rrsets[source, CNAME][0].target
        else:
            self._add(self.reply.authority, zone.origin, SOA)
            self._prove(source)
            if zone.denial != "nsec":
                self._prove(encloser)
        return None

    def _refer(self, cut):
        zone, reply = self.zone, self.reply
        if not reply.answer:
            reply.flags &= ~dns.flags.AA
        self._add(reply.authority, cut, NS)
        if (cut, DS) not in zone.rrsets:
            self._prove(cut)
        elif self.signed:
            self._add(reply.authority, cut, DS)
        hosts = [rdata.target for rdata in zone.rrsets[cut, NS]]
        reply.additional += [zone.rrsets[host, t] for host in hosts for t in (A, AAAA) if (host, t) in zone.rrsets]

    def _redirect(self, name, owner):
        dname = self.zone.rrsets[owner, DNAME]
        self._add(self.reply.answer, owner, DNAME)
        try:
            target = name.relativize(owner) + dname[0].target
        except dns.name.NameTooLong:
            self.reply.set_rcode(dns.rcode.YXDOMAIN)
            return None
        self.reply.answer.append(dns.rrset.from_text(name, dname.ttl, "IN", "CNAME", str(target)))
        return target

    def _exists(self, name):
        return any(owner.is_subdomain(name) and rdtype != NSEC3 for owner, rdtype in self.zone.rrsets)

    def _prove(self, name):
        """Adds the link that matches or covers the name, and for one that opt-out omits, its encloser's."""
        if not self.signed:
            return
        zone = self.zone
        place = name if zone.denial == "nsec" else zone.hashed(name)
        link = next((link for link in reversed(zone.links) if link.name <= place), zone.links[-1])
        self._add(self.reply.authority, link.name, link.rdtype)
        if zone.denial == "opt-out" and link.name != place and self._exists(name):
            self._prove(name.parent())

    def _add(self, section, name, rdtype, shown_as=None):
        signature = self.zone.signatures.get((name, rdtype)) if self.signed else None
        for rrset in filter(None, (self.zone.rrsets[name, rdtype], signature)):
            if (copy := dns.rrset.from_rdata_list(shown_as or name, rrset.ttl, rrset)) not in section:
                section.append(copy)
