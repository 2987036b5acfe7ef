"""A forwarder that gives one record set at a time, so that every CNAME comes bare."""

import asyncio
from collections import Counter
from random import Random

import dns.message
import dns.rcode
from dns.edns import EDECode

from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route
from resolver.result import ResolutionError
from resolver.settings import RecursionSettings
from tests.support.core import rrset
from tests.support.objects import Question


class Terse:
    """`records` has lines of the form NAME TTL TYPE DATA. A name in `silent` gets no reply."""

    capacity = 16384

    def __init__(self, *records, silent=()):
        self.records, self.silent, self.delay = list(records), set(silent), 0.01
        self.asked = []

    def resolver(self, clock):
        parts = {"hints": {}, "anchors": None, "dial": None, "random": Random(0), "limits": Counter()}
        return ChainResolver(settings=RecursionSettings(), routes=[Route(b"\0", self)], clock=clock, **parts)

    async def ask(self, key, checking_disabled, deadline, skip=()):
        question = Question.from_key(key)
        self.asked.append(str(question.name))
        if str(question.name) in self.silent:
            await asyncio.sleep(deadline - asyncio.get_running_loop().time())
            raise ResolutionError(EDECode.NO_REACHABLE_AUTHORITY, "timed out")
        await asyncio.sleep(self.delay)
        reply = dns.message.make_response(dns.message.make_query(question.name, question.rdtype), True)
        known = [each for each in map(rrset, self.records) if each.name == question.name]
        reply.answer = [each for each in known if each.rdtype in (question.rdtype, dns.rdatatype.CNAME)]
        if not reply.answer:
            reply.set_rcode(dns.rcode.NOERROR if known else dns.rcode.NXDOMAIN)
            reply.authority = [rrset(". 900 SOA ns. mail. 1 1 1 1 900")]
        return reply.to_wire(want_shuffle=False), "terse"
