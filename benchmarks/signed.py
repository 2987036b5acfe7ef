"""An upstream that signs its answers, so that the servers which forward to it validate them."""

import struct
import time
import warnings

import dns.name
import dns.rdatatype
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from dns.dnssectypes import Algorithm
from dns.rdatatype import AAAA, DNSKEY, DS, NS, NSEC, RRSIG, SOA, A
from dns.rdtypes.util import Bitmap

from sheetbend.bench.questions import ZONE
from sheetbend.bench.upstream import BuiltinUpstream

with warnings.catch_warnings(action="ignore"):  # dnspython's signing names DSA, which cryptography deprecates
    import dns.dnssec

UNSIGNED_ZONE = f"unsigned.{ZONE}"
"""It is delegated without a DS record, as most zones are."""
DAY = 86400

_UNSIGNED = dns.name.from_text(UNSIGNED_ZONE).to_digestable()
_ZONES = [dns.name.from_text(zone).to_digestable() for zone in (UNSIGNED_ZONE, ZONE, "example", ".")]
_ECDSA = ec.ECDSA(hashes.SHA256())
_SOA_DATA = b"\0\0" + DAY.to_bytes(4) * 5


def _bitmap(*types: dns.rdatatype.RdataType) -> bytes:
    ((window, bits),) = Bitmap.from_rdtypes([*types, RRSIG, NSEC]).windows
    return bytes((window, len(bits))) + bits


_HOST, _APEX, _CUT = _bitmap(A, AAAA), _bitmap(NS, SOA, DNSKEY), _bitmap(NS)


class SignedUpstream(BuiltinUpstream):
    """Plays a resolver that knows the root, `example.` and the benchmark's zones, in which every name exists.

    Each name has an ECDSA P-256 signature of its own, and a denial covers only the name that was asked (RFC 4470).
    So a server cannot answer a new name from what it has validated before.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lookups = 0
        """The queries that clients caused, without those that a validator sends for the chain of trust."""
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._dnskey = dns.dnssec.make_dnskey(self._key.public_key(), Algorithm.ECDSAP256SHA256, flags=257)
        self.anchor = f". {DAY} IN DS {dns.dnssec.make_ds('.', self._dnskey, 'SHA256')}"
        now = int(time.time())
        self._validity = struct.pack("!IIIH", DAY, now + 30 * DAY, now - DAY, dns.dnssec.key_id(self._dnskey))
        self._signatures: dict[bytes, bytes] = {}

    def records(self, question: bytes, dnssec_ok: bool) -> tuple[list[bytes], list[bytes]]:
        name, rdtype = question[:-4].lower(), int.from_bytes(question[-4:-2])
        self.lookups += rdtype not in (DS, DNSKEY, NS, SOA)
        # A DS record belongs to the parent's side of a zone cut.
        zone = next((zone for zone in _ZONES if name.endswith(zone) and (rdtype != DS or name != zone)), b"\0")
        signer = zone if dnssec_ok and zone != _UNSIGNED else None
        if data := self._data(name, rdtype, zone):
            return self._rrset(name, rdtype, data, signer), []
        denial = self._rrset(zone, SOA, _SOA_DATA, signer)
        if signer:
            types = _APEX if name == zone else _CUT if name == _UNSIGNED else _HOST
            denial += self._rrset(name, NSEC, b"\1\0" + name + types, signer)
        return [], denial

    def _data(self, name: bytes, rdtype: int, zone: bytes) -> bytes | None:
        data: dict[int, bytes]
        if name not in _ZONES:
            data = {A: self.address, AAAA: bytes.fromhex("20010db8") + bytes(8) + self.address}
        elif name == _UNSIGNED:
            data = {NS: b"\2ns" + zone, SOA: _SOA_DATA}
        else:
            ds = dns.dnssec.make_ds(dns.name.from_wire(name, 0)[0], self._dnskey, "SHA256").to_digestable()
            data = {NS: b"\2ns" + zone, SOA: _SOA_DATA, DNSKEY: self._dnskey.to_digestable(), DS: ds}
        return data.get(rdtype)

    def _rrset(self, name: bytes, rdtype: int, data: bytes, signer: bytes | None) -> list[bytes]:
        """Returns one record and, given a signer, its RRSIG (RFC 4034 §3.1.8.1). dnspython's signing is too slow."""
        record = _record(name, rdtype, data)
        if signer is None:
            return [record]
        if record not in self._signatures:
            fields = struct.pack("!HBB", rdtype, Algorithm.ECDSAP256SHA256, _labels(name)) + self._validity + signer
            r, s = decode_dss_signature(self._key.sign(fields + record, _ECDSA))
            self._signatures[record] = _record(name, RRSIG, fields + r.to_bytes(32) + s.to_bytes(32))
        return [record, self._signatures[record]]


def _record(name: bytes, rdtype: int, data: bytes) -> bytes:
    return name + struct.pack("!HHIH", rdtype, 1, DAY, len(data)) + data


def _labels(name: bytes) -> int:
    return 1 + _labels(name[name[0] + 1 :]) if name[0] else 0
