"""Name servers in memory, and a resolver that reaches them. It runs on any event loop, the virtual one included."""

import asyncio
from collections import Counter
from functools import wraps
from random import Random
from types import SimpleNamespace
from typing import NamedTuple

import dns.message
import dns.name
import dns.rcode
import dns.rdatatype
import pytest
from dns.edns import EDECode

from boundary.exchange import Cause, Failure
from resolver.cache.packing import DNSSEC_TYPES
from resolver.dnssec.anchors import Anchors
from resolver.dnssec.rollover import KeyStates, Rollover
from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route
from resolver.result import ResolutionError
from resolver.rrcache.delegation import Address
from resolver.settings import CacheSettings, RecursionSettings
from resolver.wire import names
from tests.support import virtual
from tests.support.hierarchy import sample
from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.zones import Zone
from tests.support.objects import Question, as_objects

EPOCH = 1_800_000_000
"""The wall-clock time at which the event loop's time is zero."""


class Sent(NamedTuple):
    address: str
    name: str
    rdtype: str
    stream: bool


class Internet:
    """`zones` are signed already, and each is served at the addresses of its `servers`."""

    def __init__(self, zones):
        self.zones = {str(zone.origin): zone for zone in zones}
        self.sent = []
        self.sockets, self.opened = set(), 0
        """The requests that await an outcome, and how many there have been."""
        self.datagrams = {}
        """By address, the last request that went over UDP."""
        self.limits = Counter()
        self.delays = {}
        """By address, in seconds. The default is 10 ms."""
        self.faults = {}
        """By address, a function of the query and the true reply. It returns a message, bytes, or None for silence."""

    @classmethod
    def small(cls, *extra):
        """The commonest zones of the sample, and these."""
        return cls(sample.build(EPOCH, extra, whole=False))

    @classmethod
    def of(cls, *zones):
        """Just the root, com. and these."""
        return cls(
            sample.sign(
                EPOCH,
                sample.delegate(
                    [Zone(".", {"a.root-servers.net.": sample.ROOT}), sample.leaf("com.", "", sample.COM), *zones]
                ),
            )
        )

    def asked(self, address):
        return [f"{sent.name} {sent.rdtype}" for sent in self.sent if sent.address == address]

    def clock(self):
        return EPOCH + asyncio.get_running_loop().time()

    def reply(self, address, request):
        """The server's reply as bytes, None for silence, or a Failure if there is no such server."""
        zones = [zone for zone in self.zones.values() if address in zone.servers.values()]
        if not zones and address not in self.faults:
            return Failure(Cause.UNREACHABLE)
        query = dns.message.from_wire(request)
        reply = respond(zones, query)
        if address in self.faults:
            reply = self.faults[address](query, reply)
        return _wire(reply)

    def dial(self, address, port, *, stream=False):
        return _Exchange(self, address, stream)

    def anchors(self, *origins, negative=()):
        """Trust anchors for the present keys of these zones."""
        return Anchors(
            {name(origin): [self.zones[origin].ds().to_digestable()] for origin in origins}, map(name, negative)
        )

    def rollover(self):
        """Follows the root's keys from its present one on, with the state in memory."""
        return Rollover([self.zones["."].ksks[0].dnskey.to_digestable()], SimpleNamespace(states=KeyStates()))

    def forward(self, zone=".", fault=None):
        """A route to a forwarder that resolves in these zones."""
        return Route(name(zone), Cache(self.zones.values(), (fault,)))

    def resolver(self, *, validate=True, negative=(), seed=0, settings=None, **options):
        """A ChainResolver that trusts the root zone's key. `options` go to its constructor."""
        root = self.zones["."]
        anchors = Anchors({names.ROOT: [root.ds().to_digestable()]}, map(name, negative)) if validate else None
        floors = {key: options.pop(key, 0) for key in ("min_ttl", "min_negative_ttl")}
        parts = {
            "settings": RecursionSettings(**settings or {}),
            "hints": {name(host): (Address(address),) for host, address in root.servers.items()},
            "anchors": anchors,
            "dial": self.dial,
            "clock": self.clock,
            "random": Random(seed),
            "limits": self.limits,
            "ttls": CacheSettings(max_ttl=options.pop("max_ttl", 2**31 - 1), **floors).ttls,
        }
        return ChainResolver(**parts | options)


class _Exchange(NamedTuple):
    internet: Internet
    address: str
    stream: bool
    encrypted = False

    def send(self, request, deadline, accept, done):
        loop, internet = asyncio.get_running_loop(), self.internet
        question = Question.from_key(request[12 : names.end_of(request, 12) + 4])

        def finish(outcome):
            if finish in internet.sockets:
                internet.sockets.remove(finish)
                done(outcome)

        def transmit():
            if finish not in internet.sockets:
                return
            internet.sent.append(Sent(self.address, str(question.name), question.rdtype.name, self.stream))
            outcome = internet.reply(self.address, request)
            arrival = loop.time() + internet.delays.get(self.address, 0.01)
            if isinstance(outcome, Failure):
                finish(outcome)
            elif outcome is None or arrival > deadline or not accept(outcome):
                loop.call_at(deadline, finish, Failure(Cause.TIMEOUT))
            else:
                loop.call_at(arrival, finish, outcome)

        internet.sockets.add(finish)
        internet.opened += 1
        transmit()
        if self.stream:
            return None
        internet.datagrams[self.address] = virtual.Datagram(transmit)
        return internet.datagrams[self.address]

    def close(self):
        """There is no connection."""


def stub(zone, address, *, dnssec=True):
    """A route to an authoritative server."""
    return Route(name(zone), servers=(Address(address),), dnssec=dnssec)


def name(text):
    """In the resolver's own form."""
    return dns.name.from_text(text).to_digestable()


async def resolve(resolver, text, rdtype="A", *, cd=False, seconds=5):
    question = Question(dns.name.from_text(text), dns.rdatatype.from_text(rdtype))
    return as_objects(await resolver.resolve(question.key, cd, asyncio.get_running_loop().time() + seconds))


def texts(section):
    """The data of a section's records, without signatures."""
    return [rdata.to_text() for rrset in section if rrset.rdtype != dns.rdatatype.RRSIG for rdata in rrset]


async def failure(resolver, text, rdtype="A", **options):
    """The extended error of a resolution that must fail."""
    with pytest.raises(ResolutionError) as caught:
        await resolve(resolver, text, rdtype, **options)
    return caught.value.error


async def outcome(resolver, text, rdtype="A", **options):
    """Such as "secure NXDOMAIN", "insecure NODATA", "secure 192.0.2.1", or the name of a failure's extended error."""
    try:
        result = await resolve(resolver, text, rdtype, **options)
    except ResolutionError as error:
        return EDECode(error.error.code).name
    found = dns.rcode.to_text(result.rcode) if result.rcode else " ".join(texts(result.answer)) or "NODATA"
    return f"{'secure' if result.secure else 'insecure'} {found}"


def in_virtual_time(test):
    """Makes a test that pytest runs on the virtual loop."""

    @wraps(test)
    def run(*args, **kwargs):
        virtual.run(to_the_end(test(*args, **kwargs)))

    async def to_the_end(work):
        await work
        await asyncio.sleep(1e-6)  # a task that the resolver has made must begin before the loop's end cancels it

    return run


def strip(_, reply):
    """A fault: the server drops everything of DNSSEC's."""
    for section in (reply.answer, reply.authority):
        section[:] = [rrset for rrset in section if rrset.rdtype not in DNSSEC_TYPES]
    return reply


def rcode(code):
    """A fault: the server gives nothing but this response code."""

    def fault(query, _):
        reply = dns.message.make_response(query)
        reply.set_rcode(code)
        return reply

    return fault


def silence(*_):
    """A fault."""


class Cache:
    """A forwarder whose upstreams resolve without validating. `faults` has one function, or None, for each."""

    def __init__(self, zones, faults=(None,)):
        self._resolver = Internet(zones).resolver(validate=False)
        self._faults = faults
        self.asked = []

    async def ask(self, key, checking_disabled, deadline, skip=()):
        question = Question.from_key(key)
        upstreams = [(f"upstream {at}", fault) for at, fault in enumerate(self._faults) if f"upstream {at}" not in skip]
        if not upstreams:
            raise ResolutionError(EDECode.NO_REACHABLE_AUTHORITY, "no upstream is left")
        upstream, fault = upstreams[0]
        self.asked.append((str(question.name), question.rdtype.name, checking_disabled))
        result = as_objects(await self._resolver.resolve(key, True, deadline))
        query = dns.message.make_query(question.name, question.rdtype, want_dnssec=True)
        reply = dns.message.make_response(query, recursion_available=True)
        reply.set_rcode(result.rcode)
        reply.answer, reply.authority = result.answer, result.authority
        return _wire(fault(query, reply) if fault else reply), upstream


def _wire(reply):
    return reply.to_wire(max_size=65535, want_shuffle=False) if isinstance(reply, dns.message.Message) else reply
