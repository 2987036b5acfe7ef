"""Zones, signed with dnspython so that none of the code under test makes its own test data."""

from functools import cache

import dns.dnssec
import dns.name
import dns.rdata
import dns.rdatatype
import dns.rrset
import dns.zonefile
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from dns.dnssectypes import Algorithm
from dns.rdatatype import DNSKEY, DS, NS, RRSIG, SOA

DAY = 86400
SALT = "abcd"


@cache
def private_key(algorithm, label):
    """The same key for the same label, as long as the process lives."""
    if algorithm == Algorithm.ED25519:
        return ed25519.Ed25519PrivateKey.generate()
    if algorithm == Algorithm.ED448:
        return ed448.Ed448PrivateKey.generate()
    if algorithm in (Algorithm.ECDSAP256SHA256, Algorithm.ECDSAP384SHA384):
        return ec.generate_private_key(ec.SECP256R1() if algorithm == Algorithm.ECDSAP256SHA256 else ec.SECP384R1())
    return rsa.generate_private_key(65537, 2048)


class SigningKey:
    def __init__(self, algorithm, label, flags):
        self.private = private_key(algorithm, label)
        self.dnskey = dns.dnssec.make_dnskey(self.private.public_key(), algorithm, flags)


class Zone:
    """`text` is a zone file without the SOA and the apex NS. `denial` is "nsec", "nsec3", "opt-out" or None (unsigned).

    `servers` maps the names of its name servers to their addresses. After a change, call `sign` again.
    """

    def __init__(self, origin, servers, text="", *, denial="nsec", algorithm=Algorithm.ECDSAP256SHA256, iterations=0):
        self.origin = dns.name.from_text(origin)
        self.servers, self.denial, self.iterations = servers, denial, iterations
        self.ksks = [SigningKey(algorithm, f"{origin} KSK", 257)] if denial else []
        self.zsk = SigningKey(algorithm, f"{origin} ZSK", 256) if denial else None
        self.rrsets, self.signatures, self.links = {}, {}, []
        self.add(f"@ 3600 SOA {next(iter(servers))} hostmaster 1 3600 600 86400 300\n{text}")
        self._name_servers(self, 3600)

    @property
    def soa(self):
        return self.rrsets[self.origin, SOA]

    def next_serial(self):
        newer = self.soa[0].replace(serial=self.soa[0].serial + 1)
        self.rrsets[self.origin, SOA] = dns.rrset.from_rdata(self.origin, self.soa.ttl, newer)

    def add(self, text):
        records = dns.zonefile.read_rrsets(text, rdclass=None, default_ttl=3600, origin=self.origin, relativize=False)
        for rrset in records:
            self.rrsets.setdefault((rrset.name, rrset.rdtype), rrset).union_update(rrset)

    def remove(self, name, rdtype=None):
        """One RRset, or else everything at and below the name."""
        top = self.name(name)
        doomed = (
            [(top, dns.rdatatype.from_text(rdtype))] if rdtype else [k for k in self.rrsets if k[0].is_subdomain(top)]
        )
        for key in doomed:
            del self.rrsets[key]

    def name(self, text):
        return dns.name.from_text(text, self.origin)

    def delegate(self, child, *, ds=True, ttl=3600):
        self._name_servers(child, ttl)
        if ds and child.denial and self.denial:
            self.add(f"{child.origin} {ttl} DS {child.ds()}")

    def ds(self, digest="SHA256"):
        return dns.dnssec.make_ds(self.origin, self.ksks[0].dnskey, digest, policy=dns.dnssec.allow_all_policy)

    def sign(self, now, *, since=-DAY, until=30 * DAY):
        if not self.denial:
            return
        self._period = int(now + since), int(now + until)
        self.rrsets = {key: rrset for key, rrset in self.rrsets.items() if rrset not in self.links}
        self.rrsets.pop((self.origin, DNSKEY), None)
        self.add("\n".join(f"@ DNSKEY {key.dnskey}" for key in (*self.ksks, self.zsk)))
        self.links = self._nsec() if self.denial == "nsec" else self._nsec3()
        self.rrsets |= {(link.name, link.rdtype): link for link in self.links}
        self.signatures = {key: self.signature(rrset) for key, rrset in self.rrsets.items() if self._is_ours(*key)}

    def signature(self, rrset, keys=None):
        keys = keys or (self.ksks if rrset.rdtype == DNSKEY else [self.zsk])
        policy = dns.dnssec.allow_all_policy
        signed = [dns.dnssec.sign(rrset, k.private, self.origin, k.dnskey, *self._period, policy=policy) for k in keys]
        return dns.rrset.from_rdata_list(rrset.name, rrset.ttl, signed)

    def to_text(self):
        return "".join(f"{rrset}\n" for rrset in (*self.rrsets.values(), *self.signatures.values()))

    def cut_above(self, name):
        """The delegation that the name is at or below, if any."""
        return next((n for n in reversed(self.ancestors(name)) if n != self.origin and (n, NS) in self.rrsets), None)

    def ancestors(self, name):
        """From the name itself up to the origin."""
        return [name.split(length)[1] for length in range(len(name), len(self.origin) - 1, -1)]

    def hashed(self, name):
        return dns.name.from_text(dns.dnssec.nsec3_hash(name, SALT, self.iterations, 1).lower(), self.origin)

    def _name_servers(self, zone, ttl):
        for host, address in zone.servers.items():
            self.add(f"{zone.origin} {ttl} NS {host}")
            if dns.name.from_text(host).is_subdomain(zone.origin):
                self.add(f"{host} {ttl} {'AAAA' if ':' in address else 'A'} {address}")

    def _is_ours(self, name, rdtype):
        cut = self.cut_above(name)
        return cut is None or (cut == name and rdtype in (DS, dns.rdatatype.NSEC))

    def _types(self):
        types = {}
        for name, rdtype in self.rrsets:
            if self._is_ours(name, rdtype):
                types.setdefault(name, set()).update((rdtype, RRSIG))
            elif rdtype == NS and self.cut_above(name) == name:
                types.setdefault(name, set()).add(NS)
        return {name: " ".join(map(dns.rdatatype.to_text, sorted(found))) for name, found in types.items()}

    def _nsec(self):
        types = self._types()
        return [self._link(name, "NSEC", f"{after} {types[name]} RRSIG NSEC") for name, after in _ring(types)]

    def _nsec3(self):
        self.add(f"@ 0 NSEC3PARAM 1 0 {self.iterations} {SALT}")
        opt_out = self.denial == "opt-out"
        types = {name: listed for name, listed in self._types().items() if not opt_out or listed != "NS"}
        hashed = {self.hashed(above): types.get(above, "") for name in types for above in self.ancestors(name)}
        fields = f"1 {int(opt_out)} {self.iterations} {SALT}"
        return [
            self._link(name, "NSEC3", f"{fields} {after[0].decode()} {hashed[name]}") for name, after in _ring(hashed)
        ]

    def _link(self, name, rdtype, text):
        return dns.rrset.from_text(name, self.soa[0].minimum, "IN", rdtype, text)


def _ring(names):
    ordered = sorted(names)
    return zip(ordered, ordered[1:] + ordered[:1], strict=True)
