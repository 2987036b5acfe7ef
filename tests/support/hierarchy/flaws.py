"""Zones, servers and forwarders that are wrong in one small way each, with what a client must then be told.

Each was also put to Unbound 1.26, Knot Resolver 6.5 and PowerDNS Recursor 5.4. Where we fail and one of them does not,
docs/recursion.md gives the reason.
"""

from typing import NamedTuple

import dns.dnssec
import dns.flags
import dns.name
import dns.rdata
import dns.rrset
from cryptography.hazmat.primitives.asymmetric import rsa
from dns.dnssectypes import Algorithm
from dns.rdatatype import DNSKEY, NS, NSEC, NSEC3, RRSIG, SOA, A

from tests.support.hierarchy.site import (
    Site,
    adds,
    code,
    drops,
    flags,
    holds,
    in_bytes,
    moves,
    no_opt,
    no_question,
    recounts,
    referrals,
    replies,
    silent,
    wire_of,
    with_edns,
)
from tests.support.hierarchy.zones import DAY, SigningKey, Zone

FAILS = "SERVFAIL"
HOUR = 3600


class Flaw(NamedTuple):
    title: str
    denial: str | None
    changes: tuple
    asks: str
    """Questions such as "www A", with commas between them. The outcome of the last one counts."""
    outcomes: dict[str, str]
    """For recursion, for forwarding, or for both."""

    def site(self, number, now):
        site = Site(number, self.denial, now)
        for change in self.changes:
            change(site)
        return site


FLAWS = []


def flaw(title, denial, *changes, asks="www A", gives=None, forwarded=None, only=""):
    """Unless `gives` says otherwise, the outcome is that of a sound zone. `forwarded` is for one that differs there."""
    host, rdtype = asks.split(", ")[-1].split()
    sound = "NXDOMAIN" if host == "no" else "192.0.2.1" if rdtype == "A" and host != "empty" else "NODATA"
    outcome = gives or f"{'secure' if denial else 'insecure'} {sound}"
    outcomes = {"recursion": outcome, "forwarding": forwarded or outcome}
    FLAWS.append(Flaw(title, denial, changes, asks, {only: outcome} if only else outcomes))


def unsigned(title, *changes, **options):
    flaw(title, None, *changes, **options)


def signed(title, *changes, denial="nsec", **options):
    flaw(title, denial, *changes, **options)


def delegation(title, *changes, denial=None, **options):
    flaw(title, denial, *changes, only="recursion", **options)


def forwarder(title, *edits, to="", denial="nsec", **options):
    flaw(title, denial, replies(*edits, to=to, by="forwarder"), only="forwarding", **options)


def denial_of_aaaa(title, *edits, **options):
    unsigned(title, replies(*edits, to="AAAA"), **{"asks": "www AAAA"} | options)


# Headers and questions.


def _question_in_capitals(_, reply):
    (question,) = reply.question
    reply.question = [dns.rrset.RRset(dns.name.from_text(str(question.name).upper()), 1, question.rdtype)]


def _needs_rd(site, reply):
    reply.flags = reply.flags & ~dns.flags.AA | dns.flags.RA
    if not site.query.flags & dns.flags.RD:
        drops()(site, reply)
        adds("authority", "@ NS ns")(site, reply)


unsigned("an answer lacks AA", replies(flags(off="AA")))
unsigned("an answer has RA for AA", replies(flags(off="AA", on="RA")))
signed("a signed answer has RA for AA", replies(flags(off="AA", on="RA")))
unsigned("an NXDOMAIN lacks AA", replies(flags(off="AA")), asks="no A")
unsigned("a reply has RD, AD and CD", replies(flags(on="RD AD CD")))
unsigned("a reply has the reserved bit", replies(in_bytes(lambda w: w[:3] + bytes([w[3] | 0x40]) + w[4:])))
unsigned("the question comes back in capitals", replies(_question_in_capitals))
unsigned("an answer lacks the question", replies(no_question), gives=FAILS)
unsigned("an NXDOMAIN lacks the question", replies(no_question), asks="no A", gives=FAILS)
unsigned("an answer comes with NXDOMAIN", replies(code("NXDOMAIN"), to="www A"))
signed("a signed answer comes with NXDOMAIN", replies(code("NXDOMAIN"), to="www A"))
unsigned("an answer comes with SERVFAIL", replies(code("SERVFAIL"), to="www A"), gives=FAILS)
delegation("the server is a cache that answers only with RD", replies(_needs_rd), gives=FAILS)

# Framing.

_OPT = b"\0\0\x29\4\xd0\0\0\0\0\0\0"
_A_RECORD = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc0\0\2\1"
_OTHER = b"\1x\xc0\x0c"


def _answered_by(*records, tail=b""):
    """An edit: the question, then these bytes as the answer section, and no OPT record."""

    def edit(site, reply):
        drops()(site, reply)
        no_opt(site, reply)
        wire = wire_of(reply)
        return wire[:7] + bytes([len(records)]) + wire[8:] + b"".join(record(len(wire)) for record in records) + tail

    return edit


def _pointing_forwards(site, reply):
    ahead = _answered_by(
        lambda at: (0xC000 + at + 16).to_bytes(2) + _A_RECORD[2:], tail=site.shop.name("www").to_wire()
    )
    return ahead(site, reply)


def _cut_in(section, text):
    return replies(no_opt, adds(section, text), in_bytes(lambda wire: wire[:-3]), to="www A")


def _extra(offset, record):
    return replies(no_opt, recounts(offset, 1, record), to="www A")


unsigned("zeros follow the reply", replies(in_bytes(lambda wire: wire + bytes(20))))
unsigned("junk follows the reply", replies(in_bytes(lambda wire: wire + b"\xff" * 7)))
unsigned("one additional record too many is counted", replies(recounts(10, 1)))
unsigned("three additional records too many are counted", replies(recounts(10, 3)), gives=FAILS)
unsigned("the OPT record is not counted", replies(with_edns(recounts(10, -1))))
unsigned("the OPT record is counted as an authority", replies(with_edns(no_opt, recounts(8, 1, _OPT))))
unsigned("an authority too many is counted", replies(no_opt, recounts(8, 1)), gives=FAILS)
unsigned("an answer too many is counted", replies(no_opt, recounts(6, 1)), gives=FAILS)
unsigned("there are two OPT records", replies(with_edns(recounts(10, 1, _OPT))))
unsigned("the OPT record has a name", replies(with_edns(no_opt, recounts(10, 1, b"\xc0\x0c" + _OPT[1:]))))
unsigned("the OPT record has version 1", replies(with_edns(no_opt, recounts(10, 1, _OPT[:6] + b"\1" + _OPT[7:]))))
unsigned("the OPT record has a broken option", replies(with_edns(no_opt, recounts(10, 1, _OPT[:-1] + b"\3abc"))))
unsigned("the OPT record is cut short", replies(with_edns(in_bytes(lambda wire: wire[:-2]))), gives=FAILS)
unsigned(
    "the OPT record overruns the reply", replies(with_edns(no_opt, recounts(10, 1, _OPT[:-1] + b"\x08"))), gives=FAILS
)
unsigned("the reply ends in an additional record", _cut_in("additional", "ns A 192.0.2.9"), gives=FAILS)
unsigned("the reply ends in an authority", _cut_in("authority", "@ NS ns"), gives=FAILS)
unsigned("an additional address has five bytes", _extra(10, _OTHER + _A_RECORD[2:11] + b"\5abcde"))
unsigned("an additional IPv6 address has four bytes", _extra(10, b"\xc0\x0c\0\x1c" + _A_RECORD[4:]))
unsigned("an NS record in the authority section is empty", _extra(8, b"\xc0\x10\0\2\0\1\0\0\0\x3c\0\0"))
unsigned("an NS record has a byte after its name", _extra(8, b"\xc0\x10\0\2\0\1\0\0\0\x3c\0\3\xc0\x0c\0"))
unsigned("an empty address follows a good one", _extra(6, _A_RECORD[:11] + b"\0"))
unsigned("the only address is empty", replies(_answered_by(lambda _: _A_RECORD[:11] + b"\0"), to="www A"), gives=FAILS)
unsigned("a record is sent twice", _extra(6, _A_RECORD))
unsigned("a TTL has its top bit", replies(_answered_by(lambda _: _A_RECORD[:6] + b"\x80" + _A_RECORD[7:]), to="www A"))
# RFC 1035 §4.1.4 allows only pointers backwards, which is what rules out loops (RFC 9267 §2).
unsigned("a name points forwards", replies(_pointing_forwards, to="www A"), gives=FAILS)
unsigned(
    "a reply is larger than was offered", replies(adds("additional", *(f"x{n} TXT {'x' * 200}" for n in range(9))))
)

# EDNS.

for _code in ("FORMERR", "NOTIMP"):
    unsigned(f"EDNS gets {_code}", replies(with_edns(drops(), code(_code), no_opt)))
    unsigned(f"EDNS gets {_code} with an OPT record", replies(with_edns(drops(), code(_code))))
unsigned("EDNS gets SERVFAIL", replies(with_edns(drops(), code("SERVFAIL"), no_opt)), forwarded=FAILS)
unsigned("EDNS gets BADVERS", replies(with_edns(drops(), code("BADVERS"))))
unsigned("EDNS gets a bare header", replies(with_edns(drops(), code("FORMERR"), no_opt, no_question)))
unsigned("EDNS gets a bare header with NOERROR", replies(with_edns(drops(), no_opt, no_question)), forwarded=FAILS)
unsigned("EDNS gets no reply", replies(with_edns(silent)), forwarded=FAILS)
unsigned("EDNS is ignored", replies(no_opt))
signed("signatures come without an OPT record", replies(no_opt))
signed("DO is not echoed", replies(lambda _, reply: reply.use_edns(0, 0)))

# Load balancers, which know addresses and little else.

_SOA = "SOA ns hostmaster 1 2 3 4 60"
denial_of_aaaa("no data comes without an SOA", drops())
denial_of_aaaa("no data comes without an SOA or AA", drops(), flags(off="AA"))
denial_of_aaaa("no data comes with NS records", drops(), adds("authority", "@ NS ns"))
denial_of_aaaa(
    "no data comes with NS records and no AA",
    drops(),
    adds("authority", "@ NS ns"),
    flags(off="AA"),
    gives=FAILS,
    forwarded="insecure NODATA",
)
denial_of_aaaa("no data comes with the root's NS records", drops(), adds("authority", ". NS a.root-servers.net."))
for _title, _owner in (("com's", "com."), ("the root's", "."), ("another zone's", "other.org."), ("the host's", "www")):
    denial_of_aaaa(f"no data comes with {_title} SOA", drops(), adds("authority", f"{_owner} {_SOA}"))
denial_of_aaaa("com's SOA comes without AA", drops(), adds("authority", f"com. {_SOA}"), flags(off="AA"))
denial_of_aaaa("no data comes with a sibling's SOA", drops(), adds("authority", f"other {_SOA}"))
denial_of_aaaa("no data comes with two SOAs", adds("authority", f"www {_SOA}"))
denial_of_aaaa("the SOA is in the answer section", moves("authority", "answer"))
denial_of_aaaa("the SOA is in the answer section, without AA", moves("authority", "answer"), flags(off="AA"))
denial_of_aaaa("AAAA gets the A record", drops(), adds("answer", "www A 192.0.2.1"))
# This is how a lame delegation looks too, and calling it no data would displace a stale answer.
denial_of_aaaa(
    "AAAA gets a referral to the same server",
    drops(),
    adds("authority", "www NS ns"),
    flags(off="AA"),
    gives=FAILS,
    forwarded="insecure NODATA",
)
denial_of_aaaa("AAAA gets NXDOMAIN before A is asked", code("NXDOMAIN"), asks="www AAAA, www A")
denial_of_aaaa(
    "AAAA gets an alias to itself before A is asked", adds("answer", "www CNAME www"), asks="www AAAA, www A"
)
for _code in ("REFUSED", "NOTIMP", "FORMERR", "SERVFAIL", "NXDOMAIN"):
    unsigned(
        f"HTTPS gets {_code} before A is asked", replies(drops(), code(_code), to="HTTPS"), asks="www HTTPS, www A"
    )
unsigned("HTTPS gets no reply before A is asked", replies(silent, to="HTTPS"), asks="www HTTPS, www A")
unsigned("an NXDOMAIN lacks the SOA", replies(drops(), to="no A"), asks="no A")
unsigned("an NXDOMAIN has com's SOA", replies(drops(), adds("authority", f"com. {_SOA}"), to="no A"), asks="no A")
unsigned("an empty non-terminal is denied", replies(code("NXDOMAIN"), to="empty A,NS"), asks="empty A, a.empty A")
unsigned("the apex is denied", replies(drops(), code("NXDOMAIN"), to="@ A,NS,SOA"), asks="@ A, www A")
unsigned("only A is answered", replies(silent, to="NS,SOA,DS,DNSKEY,AAAA"))
unsigned("DS and DNSKEY are refused", replies(drops(), code("REFUSED"), to="DS,DNSKEY"))
unsigned("an answer names com's servers", replies(adds("authority", "com. NS ns")))
unsigned("an answer comes with an SOA", replies(adds("authority", f"@ {_SOA}"), to="www A"))
unsigned("an answer comes with the host's own NS", replies(adds("authority", "www NS ns"), to="www A"))
unsigned(
    "an answer without AA has the host's own NS", replies(adds("authority", "www NS ns"), flags(off="AA"), to="www A")
)
unsigned(
    "an answer has records of other names", replies(adds("answer", "x.org. A 192.0.2.9", "x A 192.0.2.9", first=True))
)

# Aliases.


def _reversed(_, reply):
    reply.answer.reverse()
    reply.authority.reverse()


_LONG_CHAIN = "\n".join(f"c{number} CNAME c{number + 1}" for number in range(9)) + "\nc9 CNAME www"
_DNAME = holds("old DNAME empty")
unsigned("an alias has an address too", replies(adds("answer", "www CNAME a.empty", first=True), to="www A"))
unsigned("a name has two aliases", replies(adds("answer", "alias CNAME a.empty"), to="alias A"), asks="alias A")
unsigned("a chain comes backwards", replies(_reversed), asks="alias A")
signed("a signed chain comes backwards", replies(_reversed), asks="alias A")
unsigned("an alias comes with NXDOMAIN", replies(drops("A"), code("NXDOMAIN"), to="alias A"), asks="alias A")
unsigned(
    "an alias comes with SERVFAIL", replies(drops("A"), code("SERVFAIL"), to="alias A"), asks="alias A", gives=FAILS
)
unsigned("an alias comes with REFUSED", replies(drops("A"), code("REFUSED"), to="alias A"), asks="alias A", gives=FAILS)
unsigned(
    "an alias comes with the root's NS", replies(drops("A"), adds("authority", ". NS ns"), to="alias A"), asks="alias A"
)
unsigned("a chain has ten aliases", holds(_LONG_CHAIN), asks="c0 A")
unsigned("the apex is an alias", holds("@ CNAME www", without=["@ A"]), asks="@ A, www A, @ A")
signed("a signed apex is an alias", holds("@ CNAME www", without=["@ A"]), asks="@ A, www A, @ A")
unsigned("a DNAME comes without its CNAME", _DNAME, replies(drops("CNAME")), asks="a.old A")
signed("a signed DNAME comes without its CNAME", _DNAME, replies(drops("CNAME")), asks="a.old A")
signed("a DNAME follows its CNAME", _DNAME, replies(_reversed), asks="a.old A")
unsigned("a CNAME comes without its DNAME", _DNAME, replies(drops("DNAME")), asks="a.old A")

# Delegations.


def _names_servers(text):
    return holds(text, without=["shop"], zone="parent")


def _with_ttl(ttl):
    def edit(_, reply):
        for rrset in (*reply.answer, *reply.authority, *reply.additional):
            rrset.ttl = ttl

    return edit


def _cohosted(site):
    site.served[site.at_parent].append(site.shop)
    site.served[site.at_shop].append(site.parent)


def _one_more_cut(site):
    site.served[site.at_shop].append(Zone(f"empty.{site.shop.origin}", site.shop.servers, "a A 192.0.2.1", denial=None))


_OWN_NS = replies(adds("authority", "@ NS other"), to="A")
delegation("a referral has AA", referrals(flags(on="AA")))
delegation("a referral has RA", referrals(flags(on="RA")))
delegation("a referral has NXDOMAIN", referrals(code("NXDOMAIN")))
delegation("a referral has an SOA", referrals(lambda site, reply: reply.authority.append(site.parent.soa)))
delegation("a referral is in the answer section", referrals(drops("NSEC"), moves("authority", "answer")))
delegation(
    "a referral has the parent's NS too",
    referrals(lambda s, r: r.authority.insert(0, s.parent.rrsets[s.parent.origin, NS])),
)
delegation("glue is in the answer section", referrals(moves("additional", "answer")))
delegation("glue is in the authority section", referrals(moves("additional", "authority")))
delegation("a referral has a TTL of zero", referrals(_with_ttl(0)), asks="www A, alias A")
delegation("a server's name is an alias", _names_servers("shop NS alias\nalias CNAME host\nhost A {at_shop}"))
delegation("a server's name is its address", _names_servers("shop NS {at_shop}."), gives=FAILS)
delegation("one server's name does not exist", _names_servers("shop NS gone\nshop NS host\nhost A {at_shop}"))
delegation("one server is the root name", _names_servers("shop NS .\nshop NS host\nhost A {at_shop}"))
delegation("a server is named like the zone", _names_servers("shop NS shop\nshop A {at_shop}"))
delegation("one address of a server is dead", holds("ns.shop A {dead}", zone="parent"))
delegation("the zone names only a dead server", holds("other A {dead}"), _OWN_NS, asks="www A, alias A")
delegation("the zone names only a missing server", _OWN_NS, asks="www A, alias A")
delegation("the zone denies its server's name", holds(without=["ns"]), asks="ns A, www A")
delegation("the zone gives its server a dead address", holds("ns A {dead}", without=["ns"]), asks="ns A, www A")
delegation("the zone has no NS records", replies(drops("NS")), asks="@ NS, www A")
delegation("a zone below is not delegated", _one_more_cut, asks="a.empty A")

# Keys and DS records.


def _ds(*texts, keep=True):
    """Each text may name the true record's {tag} and {digest}, and the {sha1} record."""

    def change(site):
        true = site.shop.ds()
        fields = {"tag": true.key_tag, "digest": true.digest.hex(), "sha1": site.shop.ds("SHA1"), "zeros": "00" * 32}
        text = "\n".join(f"shop DS {each.format(**fields)}" for each in texts)
        holds(text, without=[] if keep else ["shop DS"], zone="parent")(site)

    return change


def _further_key(text):
    def change(site):
        keys = site.shop.rrsets[site.shop.origin, DNSKEY]
        keys.add(dns.rdata.from_text("IN", DNSKEY, text))
        site.shop.signatures[site.shop.origin, DNSKEY] = site.shop.signature(keys)

    return change


def _keys(ksk, zsk=None):
    """Each is an algorithm and flags. Without `zsk`, one key signs everything."""

    def change(site):
        site.shop.ksks = [SigningKey(ksk[0], "another KSK", ksk[1])]
        site.shop.zsk = SigningKey(zsk[0], "another ZSK", zsk[1]) if zsk else site.shop.ksks[0]
        holds(f"shop DS {site.shop.ds()}", without=["shop DS"], zone="parent")(site)

    return change


def _signed_for(since, until):
    return lambda site: site.shop.sign(site.now, since=since, until=until)


_INSECURE = "insecure 192.0.2.1"
_P256, _ED25519 = Algorithm.ECDSAP256SHA256, Algorithm.ED25519
signed("one DS is for a key that is gone", _ds("1 13 2 {zeros}"))
signed("one DS is for an algorithm that is gone", _ds("1 8 2 {zeros}"))
signed("one DS has the key's tag and a wrong digest", _ds("{tag} 13 2 {zeros}"))
signed("one DS has a wrong SHA-384 digest", _ds("{tag} 13 4 {zeros}" + "00" * 16))
# RFC 4509 §3: that is what a downgrade looks like.
signed("only the SHA-1 digest is right", _ds("{sha1}", "{tag} 13 2 {zeros}", keep=False), gives=FAILS)
signed("the only DS has SHA-1", _ds("{sha1}", keep=False))
signed("one DS has an unknown digest", _ds("{tag} 13 99 {zeros}"))
signed("the only DS has a GOST digest", _ds("{tag} 13 3 {zeros}", keep=False), gives=_INSECURE)
signed("the only DS is for RSA/MD5", _ds("{tag} 1 2 {zeros}", keep=False), gives=_INSECURE)
signed("the only DS is for DSA", _ds("{tag} 3 2 {zeros}", keep=False), gives=_INSECURE)
signed("the only DS is for a private algorithm", _ds("{tag} 253 2 {zeros}", keep=False), gives=_INSECURE)
signed("the only DS is for algorithm 0", _ds("0 0 2 {zeros}", keep=False), gives=_INSECURE)
signed("the only DS has a wrong tag", _ds("1 13 2 {digest}", keep=False), gives=FAILS)
signed("a key of another algorithm signs nothing", _further_key(f"256 3 15 {'A' * 43}="))
signed("a further key is malformed", _further_key("256 3 13 AAAA"))
signed("a further RSA key is malformed", _further_key("257 3 8 /w=="))
signed("a further key has another protocol", _further_key(f"256 2 15 {'A' * 43}="))
signed("one key signs everything", _keys((_P256, 257)))
signed("the DS is for a key without SEP", _keys((_P256, 256)))
signed("a key has reserved flags", _keys((_P256, 257), (_P256, 256 + 4)))
signed("the two keys have different algorithms", _keys((_P256, 257), (_ED25519, 256)))
# RFC 5011 §2.1: it may have been revoked because it was stolen.
signed("a revoked key signs the records", _keys((_P256, 257), (_P256, 256 + 128)), gives=FAILS)
signed("keys have a TTL of zero", replies(_with_ttl(0)))
signed(
    "a zone without DS has expired",
    holds(without=["shop DS"], zone="parent"),
    _signed_for(-9 * DAY, -2 * DAY),
    gives=_INSECURE,
)
signed(
    "a zone without DS has no keys",
    holds(without=["shop DS"], zone="parent"),
    replies(drops("DNSKEY")),
    gives=_INSECURE,
)

# Signatures.


def _other_signatures(count=1, keep=True, spoilt=False, **fields):
    """An edit of an answer. Times in `fields` count from now."""

    def edit(site, reply):
        times = {key: site.now + value for key, value in fields.items() if key in ("inception", "expiration")}
        records, true = reply.answer
        made = [site.signed(records, **fields | times)[1][0] for _ in range(count)]
        made = [each.replace(signature=each.signature[::-1]) for each in made] if spoilt else made
        reply.answer[1] = dns.rrset.from_rdata_list(true.name, true.ttl, made + list(true) * keep)

    return replies(edit, to="www A")


def _signed_by_parent(site, reply):
    reply.answer[1:] = [site.parent.signature(reply.answer[0])]


def _signer_in_capitals(_, reply):
    for at, rrset in enumerate(reply.answer):
        if rrset.rdtype == RRSIG:
            loud = rrset[0].replace(signer=dns.name.from_text(str(rrset[0].signer).upper()))
            reply.answer[at] = dns.rrset.from_rdata(rrset.name, rrset.ttl, loud)


def _signatures_last(_, reply):
    reply.additional += [rrset for rrset in reply.answer if rrset.rdtype == RRSIG]
    reply.answer[:] = [rrset for rrset in reply.answer if rrset.rdtype != RRSIG]


_EXPIRED = {"inception": -9 * DAY, "expiration": -2 * DAY}
signed("a further signature has expired", _other_signatures(**_EXPIRED))
signed("a further signature is wrong", _other_signatures(spoilt=True))
signed("six further signatures are wrong", _other_signatures(6, spoilt=True))
signed("a further signature is by an unknown key", _other_signatures(key_tag=1))
signed("a further signature has an unknown algorithm", _other_signatures(algorithm=200))
signed("a further signature names another zone", _other_signatures(signer=dns.name.from_text("other.org.")))
signed("a further signature names com", _other_signatures(signer=dns.name.from_text("com.")))
signed(
    "a further signature names the host",
    replies(lambda s, r: r.answer.insert(0, s.signed(r.answer[0], signer=r.answer[0].name)[1]), to="www A"),
    gives=FAILS,
)
signed("a further signature has too many labels", _other_signatures(labels=9))
signed("a further signature has too few labels", _other_signatures(labels=3))
signed("the only signature has too many labels", _other_signatures(keep=False, labels=9), gives=FAILS)
signed("the original TTL is zero", _other_signatures(keep=False, original_ttl=0))
signed("TTLs are above the original", replies(_with_ttl(86400)))
signed("the signer's name is in capitals", replies(_signer_in_capitals))
signed("signatures begin in half a minute", _signed_for(30, 30 * DAY))
signed("signatures begin in half an hour", _signed_for(HOUR // 2, 30 * DAY))
# RFC 4035 §5.3.1. An hour is allowed for the signer's clock, in either direction.
signed("signatures begin in five hours", _signed_for(5 * HOUR, 30 * DAY), gives=FAILS)
signed("signatures ended half an hour ago", _signed_for(-30 * DAY, -HOUR // 2))
signed("signatures ended five hours ago", _signed_for(-30 * DAY, -5 * HOUR), gives=FAILS)
signed("signatures last for 60 years", _signed_for(-DAY, 60 * 365 * DAY))
signed("signatures are in the additional section", replies(_signatures_last))
signed("the parent signs the shop's answer", replies(_signed_by_parent, to="www A"))
unsigned(
    "the parent signs an unsigned shop's answer", replies(_signed_by_parent, to="www A"), forwarded="secure 192.0.2.1"
)
signed("an answer has unsigned NS records", replies(adds("authority", "@ NS ns"), to="www A"))
signed(
    "an answer has expired NS records",
    replies(adds("authority", "@ NS ns", signed=True, inception=1, expiration=2), to="www A"),
)
signed("an answer has an unsigned SOA", replies(adds("authority", f"@ {_SOA}"), to="www A"))
signed("an answer has an unsigned NSEC", replies(adds("authority", "x NSEC y A"), to="www A"))
signed("an answer has unsigned additional records", replies(adds("additional", "ns A 192.0.2.9")))
signed("an answer has unsigned records of another type", replies(adds("answer", "www TXT x"), to="www A"))
signed(
    "an answer has a signature of nothing",
    replies(adds("answer", "www TXT x", signed=True), lambda _, r: r.answer.pop(-2) and None, to="www A"),
)
signed("the target of an alias is unsigned in its reply", replies(drops("RRSIG A"), to="alias A"), asks="alias A")

# Denials.


def _new_serial(site):
    site.shop.next_serial()


def _proof_for(question):
    def edit(site, reply):
        reply.authority[:] = site.genuine(question).authority

    return edit


def _denied_by(*texts, to="www AAAA"):
    return replies(drops("NSEC"), adds("authority", *texts, signed=True), to=to)


def _iterations(count):
    def change(site):
        site.shop.remove("@", "NSEC3PARAM")
        site.shop.iterations = count
        site.sign()

    return change


def _with_links_of(denial, iterations=0):
    def edit(site, reply):
        other = Zone(str(site.shop.origin), site.shop.servers, denial=denial, iterations=iterations)
        other.sign(site.now)
        reply.authority += [other.links[0], other.signatures[other.links[0].name, other.links[0].rdtype]]

    return replies(edit, to="no A")


def _only_first_link(_, reply):
    links = [rrset.name for rrset in reply.authority if rrset.rdtype in (NSEC, NSEC3)]
    reply.authority[:] = [r for r in reply.authority if SOA in (r.rdtype, r.covers) or r.name == links[0]]


def _bitmap(data):
    def edit(site, reply):
        generic = dns.rdata.GenericRdata(1, NSEC, site.shop.name("x").to_wire() + data)
        drops("NSEC")(site, reply)
        reply.authority += site.signed(dns.rrset.from_rdata(site.shop.name("www"), 300, generic))

    return replies(edit, to="www AAAA")


for _asks in ("www AAAA", "no A"):
    _for = "no data" if "www" in _asks else "an NXDOMAIN"
    signed(f"{_for} has a proof and no SOA", replies(drops("SOA")), asks=_asks)
    signed(f"{_for} has a proof and an unsigned SOA", replies(drops("RRSIG SOA")), asks=_asks, gives=FAILS)
    signed(f"{_for} has a proof and an SOA with a new serial", _new_serial, asks=_asks, gives=FAILS)
    signed(
        f"{_for} has a proof and com's SOA",
        replies(drops("SOA"), adds("authority", f"com. {_SOA}"), to=_asks),
        asks=_asks,
    )
    signed(
        f"{_for} has a further unsigned NSEC",
        replies(adds("authority", "x NSEC y A"), to=_asks),
        asks=_asks,
        gives=FAILS,
    )
    signed(
        f"{_for} has a further expired NSEC",
        replies(adds("authority", "x NSEC y A", signed=True, inception=1, expiration=2), to=_asks),
        asks=_asks,
        gives=FAILS,
    )
    signed(f"{_for} has unsigned NS records", replies(adds("authority", "@ NS ns"), to=_asks), asks=_asks)
    signed(f"{_for} has no proof", replies(drops("NSEC")), asks=_asks, gives=FAILS)
for _denial in ("nsec", "nsec3"):
    _with = f", with {_denial.upper()}"
    signed(f"a missing name gets NOERROR{_with}", replies(code("NOERROR")), denial=_denial, asks="no A", gives=FAILS)
    signed(
        f"a missing type gets NXDOMAIN{_with}", replies(code("NXDOMAIN"), to="AAAA"), denial=_denial, asks="www AAAA"
    )
    signed(
        f"an empty non-terminal is denied{_with}",
        replies(code("NXDOMAIN"), to="empty A,NS,DS"),
        denial=_denial,
        asks="empty A, a.empty A",
    )
    signed(
        f"an NXDOMAIN has a part of its proof{_with}",
        replies(_only_first_link, to="no A"),
        denial=_denial,
        asks="no A",
        gives=FAILS,
    )
    signed(
        f"a wildcard has no proof{_with}", replies(drops("NSEC", "NSEC3")), denial=_denial, asks="x.wild A", gives=FAILS
    )
    signed(
        f"a wildcard's no data gets NXDOMAIN{_with}",
        replies(code("NXDOMAIN"), to="AAAA"),
        denial=_denial,
        asks="x.wild AAAA",
    )
    signed(
        f"a wildcard comes with an unsigned NSEC{_with}",
        replies(adds("authority", "x NSEC y A"), to="x.wild A"),
        denial=_denial,
        asks="x.wild A",
        gives=FAILS,
    )
signed("an NSEC lacks its own types", _denied_by("www NSEC x A"), asks="www AAAA")
signed("an NSEC lists no type", _denied_by("www NSEC x"), asks="www AAAA")
signed("an NSEC leads to itself", _denied_by("www NSEC www A RRSIG NSEC"), asks="www AAAA")
signed("an NSEC leads out of the zone", _denied_by("www NSEC other.org. A RRSIG NSEC"), asks="www AAAA")
signed("an NSEC leads to a name in capitals", _denied_by("www NSEC X A RRSIG NSEC"), asks="www AAAA")
signed(
    "an NSEC lists the type that it denies", _denied_by("www NSEC x A AAAA RRSIG NSEC"), asks="www AAAA", gives=FAILS
)
signed("an NSEC's bitmap ends in zeros", _bitmap(b"\0\x08\x40\0\0\0\0\x03\0\0"), asks="www AAAA")
signed("an NSEC's bitmap has an empty window", _bitmap(b"\0\x06\x40\0\0\0\0\x03\1\0"), asks="www AAAA")
signed("an on-line NSEC omits A", _denied_by("www NSEC \\000.www TXT RRSIG NSEC"), asks="www AAAA, www A")
signed(
    "a compact denial has NXDOMAIN",
    _denied_by("no NSEC \\000.no RRSIG NSEC TYPE128", to="no A"),
    asks="no A",
    gives="secure NODATA",
)
signed("an NSEC proof has an NSEC3 too", _with_links_of("nsec3"), asks="no A")
signed("an NSEC3 proof has an NSEC too", _with_links_of("nsec"), denial="nsec3", asks="no A")
signed("an NSEC3 proof has a link of another chain", _with_links_of("nsec3", 5), denial="nsec3", asks="no A")
signed("NSEC3 has 40 iterations", _iterations(40), denial="nsec3", asks="no A")
signed("NSEC3 has 500 iterations", _iterations(500), denial="nsec3", asks="no A", gives="insecure NXDOMAIN")
signed("a wildcard has 500 iterations", _iterations(500), denial="nsec3", asks="x.wild A", gives=_INSECURE)

# The parent's word on DS.


def _parent_denies(denial):
    def change(site):
        site.parent.denial = denial
        site.sign()

    return change


def _undelegated(site):
    holds(without=["shop"], zone="parent")(site)
    _cohosted(site)


def _ds_gets_referral(site, reply):
    reply.flags &= ~dns.flags.AA
    reply.authority[:] = [site.parent.rrsets[site.shop.origin, NS], *reply.answer, *reply.authority[2:]]
    reply.answer.clear()


def _of_ds(*edits):
    return replies(*edits, to="@ DS", by="at_parent")


def _parents_link(types):
    def change(site):
        link = dns.rrset.from_text(site.shop.origin, 300, "IN", "NSEC", f"{site.parent.origin} {types}")
        site.parent.links = [link if each.name == link.name else each for each in site.parent.links]
        site.parent.rrsets[link.name, NSEC], site.parent.signatures[link.name, NSEC] = link, site.parent.signature(link)

    return change


_BARE_REFERRALS = referrals(drops("DS", "NSEC", "NSEC3"))
for _denial, _zone in ((None, "an unsigned zone"), ("nsec", "a signed zone")):
    delegation(f"the referral to {_zone} says nothing of DS", _BARE_REFERRALS, denial=_denial)
    delegation(f"the referral to {_zone} lacks signatures", referrals(drops("RRSIG")), denial=_denial)
    flaw(f"DS of {_zone} gets a referral", _denial, _of_ds(_ds_gets_referral))
    delegation(f"DS of {_zone} is refused", _of_ds(drops(), code("REFUSED")), denial=_denial)
    flaw(f"{_zone} shares its parent's server", _denial, _cohosted)
    flaw(f"{_zone} is served and not delegated", _denial, _undelegated, gives=FAILS)
unsigned("the denial of DS has no SOA", _BARE_REFERRALS, _of_ds(drops("SOA")))
unsigned("the denial of DS has an unsigned SOA", _BARE_REFERRALS, _of_ds(drops("RRSIG SOA")))
unsigned("the denial of DS has an SOA with a new serial", _BARE_REFERRALS, lambda site: site.parent.next_serial())
unsigned(
    "a client asks for a DS whose denial has an unsigned SOA",
    _of_ds(drops("RRSIG SOA")),
    asks="www A, @ DS",
    gives=FAILS,
)
unsigned("the denial of DS has an unsigned proof", _BARE_REFERRALS, _of_ds(drops("RRSIG NSEC")), gives=FAILS)
unsigned("the denial of DS has NXDOMAIN", _BARE_REFERRALS, _of_ds(code("NXDOMAIN")))
unsigned(
    "the denial of DS has NXDOMAIN, under opt-out", _parent_denies("opt-out"), _BARE_REFERRALS, _of_ds(code("NXDOMAIN"))
)
unsigned("the parent has 500 iterations", lambda site: setattr(site.parent, "iterations", 500), _parent_denies("nsec3"))
unsigned("the parent's NSEC lacks NS", _parents_link("RRSIG NSEC"), gives=FAILS)
unsigned("the parent's NSEC lists A too", _parents_link("A NS RRSIG NSEC"))
unsigned("the parent's NSEC lists CNAME too", _parents_link("NS CNAME RRSIG NSEC"))
unsigned("the parent's NSEC lists SOA too", _parents_link("NS SOA RRSIG NSEC"), gives=FAILS)

# Zones further down, and servers that are hard to find.


def _below(origin, denial=None, text=""):
    """A change: the shop delegates a zone, which holds `www` and is served at the parent's address."""

    def change(site):
        zone = Zone(f"{origin}.{site.shop.origin}", site.parent.servers, "www A 192.0.2.1", denial=denial)
        zone.sign(site.now)
        site.shop.delegate(zone)
        site.served[site.at_parent].append(zone)
        holds(text)(site)

    return change


def _among_missing(count):
    return _names_servers("".join(f"shop NS gone{n}\n" for n in range(count)) + "shop NS host\nhost A {at_shop}")


_DEEP = {"asks": "www.sub.deep A", "only": "recursion"}
for _kind in ("nsec", "nsec3", "opt-out"):
    _is_denied = replies(code("NXDOMAIN"), to="deep A,NS,DS")
    signed(
        f"the name above an unsigned zone is denied, with {_kind}",
        _below("sub.deep"),
        _is_denied,
        denial=_kind,
        gives=_INSECURE,
        **_DEEP,
    )
    signed(
        f"the name above a signed zone is denied, with {_kind}",
        _below("sub.deep", "nsec"),
        _is_denied,
        denial=_kind,
        **_DEEP,
    )
signed(
    "the name above an unsigned zone is an alias", _below("sub.deep", None, "deep CNAME www"), gives=_INSECURE, **_DEEP
)
signed("the name above a signed zone is an alias", _below("sub.deep", "nsec", "deep CNAME www"), **_DEEP)
signed(
    "the name above an unsigned zone is refused",
    _below("sub.deep"),
    replies(drops(), code("REFUSED"), to="deep A,NS,DS"),
    gives=_INSECURE,
    **_DEEP,
)
delegation("five of six servers do not exist", _among_missing(5))
delegation("twelve of thirteen servers do not exist", _among_missing(12))
delegation(
    "one server is inside the zone and has no glue", _names_servers("shop NS ns.shop\nshop NS host\nhost A {at_shop}")
)
delegation(
    "a server's name is four aliases from its address",
    _names_servers("shop NS a\na CNAME b\nb CNAME c\nc CNAME d\nd CNAME host\nhost A {at_shop}"),
)
delegation("a server's name is a wildcard's", _names_servers("shop NS a.hosts\n*.hosts A {at_shop}"))
delegation(
    "a server's address has a bogus signature",
    _names_servers("shop NS host\nhost A {at_shop}"),
    replies(drops("RRSIG A"), by="at_parent"),
)
delegation(
    "a server's address comes without AA",
    _names_servers("shop NS host\nhost A {at_shop}"),
    replies(flags(off="AA"), to="A", by="at_parent"),
)
delegation(
    "eleven of a server's twelve addresses are dead",
    holds("".join(f"ns.shop A 198.19.255.{n}\n" for n in range(1, 12)), zone="parent"),
)

# Record data.


def _data(rdtype, data, is_signed=False):
    def edit(site, reply):
        rrset = dns.rrset.from_rdata(site.shop.name("www"), 300, dns.rdata.GenericRdata(1, rdtype, data))
        reply.answer += site.signed(rrset) if is_signed else [rrset]

    return replies(edit, to="www A")


def _nsec3_with(**fields):
    def edit(site, reply):
        links = [rrset for rrset in reply.authority if rrset.rdtype == NSEC3]
        drops("NSEC3")(site, reply)
        for link in links:
            name = dns.name.from_text(str(link.name).upper()) if not fields else link.name
            reply.authority += site.signed(dns.rrset.from_rdata(name, link.ttl, link[0].replace(**fields)))

    return replies(edit, to="AAAA")


def _rsa(bits, exponent=65537, padding=b""):
    def change(site):
        key = SigningKey(Algorithm.RSASHA256, "RSA", 257)
        key.private = rsa.generate_private_key(exponent, bits)
        dnskey = dns.dnssec.make_dnskey(key.private.public_key(), Algorithm.RSASHA256, 257)
        at = 1 + dnskey.key[0]
        key.dnskey = dnskey.replace(key=dnskey.key[:at] + padding + dnskey.key[at:])
        site.shop.ksks, site.shop.zsk = [key], key
        holds(f"shop DS {site.shop.ds()}", without=["shop DS"], zone="parent")(site)

    return change


unsigned("an answer has an empty TXT record too", _data(16, b""))
unsigned("an answer has a malformed HTTPS record too", _data(65, b"\0"))
unsigned("an answer has a malformed MX record too", _data(15, b"\0"))
unsigned("an answer has a short IPv6 address too", _data(28, b"abcd"))
unsigned("an answer has a short signature too", _data(46, b"\0\1"), gives=FAILS)
unsigned("an answer has a malformed NSEC too", _data(47, b"\5a"))
denial_of_aaaa(
    "an SOA lacks its last field",
    drops(),
    no_opt,
    recounts(8, 1, b"\xc0\x10\0\6\0\1\0\0\0\x3c\0\x12" + bytes(18)),
    gives=FAILS,
)
denial_of_aaaa("an SOA has a minimum of zero", drops(), adds("authority", "@ SOA . . 0 0 0 0 0"))
signed("an NSEC3's name is in capitals", _nsec3_with(), denial="nsec3", asks="www AAAA")
# RFC 5155 §8.1 and §8.2: such records must be ignored.
signed("an NSEC3 has an unknown flag", _nsec3_with(flags=2), denial="nsec3", asks="www AAAA", gives=FAILS)
signed("an NSEC3 has an unknown hash", _nsec3_with(algorithm=2), denial="nsec3", asks="www AAAA", gives=FAILS)
signed("an RSA key has 1024 bits and the exponent 3", _rsa(1024, 3))
signed("an RSA key's modulus begins with a zero", _rsa(1024, padding=b"\0"))
signed(
    "only the ZSK signs the keys",
    lambda site: site.shop.signatures.update(
        {(site.shop.origin, DNSKEY): site.shop.signature(site.shop.rrsets[site.shop.origin, DNSKEY], [site.shop.zsk])}
    ),
    gives=FAILS,
)
signed("the only DS has a short digest", _ds("{tag} 13 99 00", keep=False), gives=_INSECURE)
signed("an alias leads to a name in capitals", holds("loud CNAME WWW"), asks="loud A")
signed("a wildcard is an alias", holds("*.star CNAME www"), asks="x.y.star A")

# Forwarders.


def _if_flag(flag, *edits):
    def edit(site, reply):
        results = [each(site, reply) for each in edits] if site.query.flags & flag else [None]
        return results[-1]

    return edit


def _flattened(site, reply):
    reply.answer[:] = [dns.rrset.from_rdata_list(reply.question[0].name, 60, r) for r in reply.answer if r.rdtype == A]


forwarder("a forwarder lacks RA", flags(off="RA"))
forwarder("a forwarder lacks RA in a denial", flags(off="RA"), asks="no A")
forwarder("a forwarder sets AA", flags(on="AA"))
forwarder("a forwarder sets AD on everything", flags(on="AD"), denial=None)
forwarder("a forwarder clears CD", flags(off="CD"))
forwarder("a forwarder refuses CD", _if_flag(dns.flags.CD, drops(), code("REFUSED")))
forwarder("a forwarder calls CD malformed", _if_flag(dns.flags.CD, drops(), code("FORMERR")))
# Asking again would double the queries for every name that really fails.
forwarder("a forwarder fails CD", _if_flag(dns.flags.CD, drops(), code("SERVFAIL")), gives=FAILS)
forwarder("a forwarder strips signatures under CD", _if_flag(dns.flags.CD, drops("RRSIG")))
forwarder("a forwarder strips signatures", drops("RRSIG"), gives=FAILS)
forwarder("a forwarder flattens unsigned aliases", _flattened, to="A", denial=None, asks="alias A")
forwarder("a forwarder does not follow an alias", drops("A"), to="alias A", asks="alias A")
forwarder("a forwarder adds the root's NS records", adds("authority", ". NS a.root-servers.net."))
forwarder(
    "a forwarder adds the root's NS records to a denial", adds("authority", ". NS a.root-servers.net."), asks="no A"
)
forwarder("a forwarder fails DS below an unsigned zone", drops(), code("SERVFAIL"), to="www DS", denial=None)
forwarder("a forwarder fails DNSKEY of an unsigned zone", drops(), code("SERVFAIL"), to="@ DNSKEY", denial=None)
forwarder("a forwarder fails DS of a host", drops(), code("SERVFAIL"), to="www DS")
forwarder("a forwarder ignores NS and SOA", silent, to="NS,SOA")
