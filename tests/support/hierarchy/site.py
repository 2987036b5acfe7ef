"""A zone and its parent, with a server each and a forwarder before them, and ways to make any of them wrong.

A change is a function that takes the site. An edit takes the site and a reply, and alters the reply in place, or
returns what is sent instead: another message, bytes, or SILENCE.
"""

import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
from dns.rdatatype import DS, RRSIG

from tests.support.hierarchy import forgery
from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.zones import DAY, Zone

SILENCE = b""
CONTENT = """
@ A 192.0.2.1
www A 192.0.2.1
alias CNAME www
a.empty A 192.0.2.1
*.wild A 192.0.2.1
"""


class Site:
    """`shop` is delegated from `parent`, which is signed. Sites with different numbers can share a network."""

    def __init__(self, number, denial, now):
        self.now, origin = int(now), f"site{number}.com."
        self.at_parent, self.at_shop, self.forwarder, self.dead = (
            f"198.{18 + number // 256}.{number % 256}.{host}" for host in range(1, 5)
        )
        self.parent = Zone(origin, {f"ns.{origin}": self.at_parent})
        self.shop = Zone(f"shop.{origin}", {f"ns.shop.{origin}": self.at_shop}, CONTENT, denial=denial)
        self.parent.delegate(self.shop)
        self.served = {self.at_parent: [self.parent], self.at_shop: [self.shop]}
        self.edits = {self.at_parent: [], self.at_shop: [], self.forwarder: []}
        self.query = None
        """The query whose reply is being edited."""
        self.sign()

    def sign(self):
        self.parent.sign(self.now)
        self.shop.sign(self.now)

    def reply(self, address, query):
        """Returns bytes, or None for silence. The forwarder passes on the flaws of the name's own server."""
        source, (name, rdtype) = address, (query.question[0].name, query.question[0].rdtype)
        if address == self.forwarder:
            is_shops = name.is_subdomain(self.shop.origin) and (name, rdtype) != (self.shop.origin, DS)
            source = self.at_shop if is_shops else self.at_parent
        if source not in self.served:
            return None
        self.query, reply = query, respond(self.served[source], query)
        if address == self.forwarder:
            reply.flags = reply.flags & ~dns.flags.AA | dns.flags.RA
        for edit in self.edits[source] + (self.edits[address] if source != address else []):
            if (other := edit(self, reply)) is not None:
                reply = other
        return (reply if isinstance(reply, bytes) else wire_of(reply)) or None

    def record(self, text):
        """An RRset from "OWNER TYPE DATA", with names relative to the shop."""
        owner, rdtype, data = text.split(" ", 2)
        return dns.rrset.from_text_list(self.shop.name(owner), 300, "IN", rdtype, [data], None, self.shop.origin, False)

    def signed(self, rrset, key=None, **fields):
        """The RRset and a signature of the shop's, with these fields changed."""
        period = {"inception": self.now - DAY, "expiration": self.now + DAY}
        return forgery.signed(
            self.shop, self.record(rrset) if isinstance(rrset, str) else rrset, key, **period | fields
        )

    def genuine(self, question):
        host, rdtype = question.split()
        return forgery.genuine(self.shop, self.shop.name(host), rdtype)


def wire_of(reply):
    return reply.to_wire(max_size=65535, want_shuffle=False)


def replies(*edits, to="", by="at_shop"):
    """A change: one server edits its replies to every question, or to the types or the "HOST TYPE" in `to`."""

    def concerns(site):
        question, (*host, types) = site.query.question[0], to.split() or [""]
        is_type = not types or question.rdtype.name in types.split(",")
        return is_type and (not host or question.name == site.shop.name(*host))

    def change(site):
        for edit in edits:
            site.edits[getattr(site, by)].append(lambda _, reply, e=edit: e(site, reply) if concerns(site) else None)

    return change


def referrals(*edits):
    """A change: the parent edits its referrals to the shop."""

    def only_then(site, reply):
        if any(rrset.rdtype == dns.rdatatype.NS for rrset in reply.authority):
            for edit in edits:
                edit(site, reply)

    return replies(only_then, by="at_parent")


def holds(text="", *, without=(), zone="shop"):
    """A change: a zone gains these records, loses each "HOST TYPE", and is signed again. {} may name an address."""

    def change(site):
        for each in without:
            getattr(site, zone).remove(*each.split())
        if text:
            getattr(site, zone).add(text.format(**vars(site)))
        site.sign()

    return change


def flags(*, on="", off=""):
    def edit(_, reply):
        reply.flags = reply.flags & ~dns.flags.from_text(off) | dns.flags.from_text(on)

    return edit


def code(name):
    return lambda _, reply: reply.set_rcode(dns.rcode.from_text(name))


def adds(section, *texts, first=False, signed=False, **fields):
    def edit(site, reply):
        more = [each for text in texts for each in (site.signed(text, **fields) if signed else [site.record(text)])]
        rrsets = getattr(reply, section)
        rrsets[:] = more + rrsets if first else rrsets + more

    return edit


def drops(*types):
    """Each is a type, which takes its signatures along, or such as "RRSIG SOA". With none, all records go."""

    def edit(_, reply):
        for section in reply.sections[1:]:
            section[:] = [rrset for rrset in section if types and not _names_of(rrset) & set(types)]

    return edit


def _names_of(rrset):
    if rrset.rdtype != RRSIG:
        return {rrset.rdtype.name}
    return {"RRSIG", rrset.covers.name, f"RRSIG {rrset.covers.name}"}


def moves(source, target):
    def edit(_, reply):
        getattr(reply, target).extend(getattr(reply, source))
        getattr(reply, source).clear()

    return edit


def in_bytes(alter):
    """An edit of the reply's bytes. It must be the last."""
    return lambda _, reply: alter(wire_of(reply))


def recounts(offset, more, tail=b""):
    """Adds to the count at this offset of the header, and appends bytes."""
    return in_bytes(lambda wire: wire[: offset + 1] + bytes([wire[offset + 1] + more]) + wire[offset + 2 :] + tail)


def with_edns(*edits):
    """These edits apply only if the query has EDNS."""

    def edit(site, reply):
        results = [each(site, reply) for each in edits] if site.query.edns >= 0 else [None]
        return results[-1]

    return edit


def no_opt(_, reply):
    reply.use_edns(False)


def no_question(_, reply):
    reply.question = []


def silent(*_):
    return SILENCE
