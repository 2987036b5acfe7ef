"""The local policy, built from a real configuration file, in front of a scripted public DNS."""

import asyncio
from collections import Counter

import dns.name
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset
from dns.edns import EDECode

from boundary.items import Client
from resolver.cache.entry import failure
from resolver.config import CoreConfig
from resolver.core import Core
from resolver.resolutions import Found
from resolver.verdict import Kind
from resolver.wire.records import CD, make_key
from resolver.wire.requests import write_query
from sheetbend.config.load import load
from sheetbend.policy.local import build_local
from tests.support import virtual
from tests.support.objects import Question, Result, pack, unpack

NOW = 1_800_000_000
PUBLIC = "198.18.0.1"
SOA = "@ 3600 SOA ns hostmaster 1 3600 600 86400 120\n"


def configured(folder, local="", files=None, top=""):
    """`local` is the TOML of the [local] table, and `top` goes before it."""
    for name, content in (files or {}).items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "sheetbend.toml").write_text(f'state_dir = "state"\n{top}\n[local]\n{local}\n')
    return load(folder / "sheetbend.toml")


def rrsets(*lines):
    """From lines of the form NAME TTL TYPE DATA [| DATA]..."""
    parts = (line.split(None, 3) for line in lines)
    return [dns.rrset.from_text_list(name, int(ttl), "IN", kind, data.split("|")) for name, ttl, kind, data in parts]


def texts(section):
    return [f"{rrset.name} {rrset.ttl} {rrset.rdtype.name} {rdata}" for rrset in section for rdata in rrset]


def data(result):
    return [str(rdata) for rrset in result.answer for rdata in rrset]


class Home:
    """Unless `publish` says otherwise, every public name has the A record PUBLIC and nothing else."""

    def __init__(self, folder, local="", files=None, top="", certificate_names=("dns.example.net",)):
        self.local = build_local(configured(folder, local, files, top), certificate_names)
        self.cache = {}
        self.looked_up = []
        config = CoreConfig(resolver=None, policies=self.local.groups.of, allow=[])
        self._core = Core(asyncio.Queue(), Counter(), config, lambda: NOW)
        self._core.resolutions.look_up = self._look_up

    def publish(self, name, rdtype, *answer, rcode=dns.rcode.NOERROR, age=0, secure=False):
        question = Question(dns.name.from_text(name), dns.rdatatype.from_text(rdtype))
        result = Result(rcode, rrsets(*answer), secure=secure)
        if not any(rrset.rdtype == question.rdtype for rrset in result.answer):
            result.authority = rrsets(". 900 SOA ns. mail. 1 1 1 1 900")
        self.cache[question.key] = pack(question, result, NOW - age)

    def fail(self, name, rdtype, code):
        self.cache[Question(dns.name.from_text(name), dns.rdatatype.from_text(rdtype)).key] = failure(code, "failed")

    def _look_up(self, slot, *_):
        key = slot.removesuffix(b"c")
        question = Question.from_key(key)
        name, rdtype = question.name, question.rdtype
        self.looked_up.append(str(name))
        if key not in self.cache:
            self.publish(str(name), rdtype.name, *[f"{name} 300 A {PUBLIC}"] * (rdtype == dns.rdatatype.A))
        return Found(self.cache[key], Kind.CACHED)

    def entry(self, name, rdtype="A", rdclass="IN", client="127.0.0.1", datagram=True, do=False, cd=False, **known):
        kind = dns.rdatatype.from_text(rdtype), dns.rdataclass.from_text(rdclass)
        key = make_key(dns.name.from_text(name).to_digestable(), *kind)
        client = Client(client, "udp", datagram=datagram, **known)
        query = write_query(key, CD * cd, dnssec_ok=do)
        (entry, self.verdict, _), _ = virtual.run(self._core.explain(query, client, self.local.groups.of(client)))
        return key, entry

    def ask(self, *question, **options):
        return unpack(*self.entry(*question, **options), NOW)

    def blocks(self, name, **options):
        result = self.ask(name, **options)
        return bool(result.error and result.error.code == EDECode.BLOCKED)
