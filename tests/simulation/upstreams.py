"""What is asked, what is true, and the in-memory servers beneath the real resolve stage."""

import asyncio
import struct
from collections import Counter
from functools import cache, partial
from itertools import count
from typing import NamedTuple

import dns.name
import dns.rcode
import dns.rdatatype
import dns.rrset
from resolver.lookup.names import ROOT
from resolver.lookup.relay import Relay
from resolver.lookup.routing import Route

from boundary.exchange import Cause, Failure
from resolver.cache.packing import pack
from resolver.forwarding.forwarder import Forwarder
from resolver.result import Question, Result
from tests.simulation.invariants import question_of
from tests.simulation.schedule import NAMES
from tests.support.hierarchy import sample
from tests.support.hierarchy.internet import EPOCH, Internet

LATE = 2.0
_TEXT_STRINGS = {"large": 12, "huge": 80}
_TTLS = {"brief": 1, "uncached": 0}


class Truth(NamedTuple):
    name: str
    rdtype: str
    rcode: str = "NOERROR"
    secure: bool = False
    data: tuple[str, ...] = ()
    """The text of each answer record. "{}" stands for the number of reloads before its upstream."""
    cacheable: bool = True


def _www(name, secure):
    return Truth(name, "A", secure=secure, data=("192.0.2.1", "192.0.2.2"))


RECURSIVE = (
    _www("www.good.com.", True),
    _www("www.plain.com.", False),
    _www("www.hashed.org.", True),
    Truth("nowhere.good.com.", "A", "NXDOMAIN", True),
    Truth("far.hashed.org.", "A", secure=True, data=("192.0.2.1", "192.0.2.2", "www.good.com.")),
    Truth("one.wild.good.com.", "A", secure=True, data=("192.0.2.5",)),
    Truth("nowhere.hashed.org.", "A", "NXDOMAIN", True),
    Truth("out.good.com.", "A", data=("192.0.2.1", "192.0.2.2", "www.plain.com.")),
    _www("www.glueless.org.", False),
)


def truth(recursion, kind, number):
    """The `number`th question of that kind. The kind "next" is asked by no schedule."""
    if recursion and kind != "next":
        return RECURSIVE[(NAMES.index(kind) + number) % len(RECURSIVE)]
    if recursion:
        return Truth("mail.plain.com.", "A", data=("192.0.2.3",))
    name = f"{kind}-{number}.forwarded."
    if kind in _TEXT_STRINGS:
        return Truth(name, "TXT", data=(name + "{}",))
    if kind == "absent":
        return Truth(name, "A", "NXDOMAIN")
    return Truth(name, "A", data=(f"10.{{}}.{_position(kind)}.{number}",), cacheable=kind != "uncached")


def old_answers(state):
    """Cache entries by key, as the upstreams gave them before the run: "expired", or "expiring"."""
    for kind in NAMES[:3]:
        known = truth(False, kind, 0)
        question = Question(dns.name.from_text(known.name), dns.rdatatype.A)
        result = Result(dns.rcode.NOERROR, [dns.rrset.from_text(known.name, 3600, "IN", "A", known.data[0].format(0))])
        yield question.key, pack(question, result, EPOCH - (4000 if state == "expired" else 3500))


def _position(kind):
    return (*NAMES, "next").index(kind)


@cache
def _internet():
    glueless = sample.Zone("glueless.org.", {"ns.good.com.": sample.LEAF}, sample.CONTENT, denial=None)
    return Internet(sample.build(EPOCH, [glueless], whole=False))


@cache
def _authoritative_reply(address, request):
    return _internet().reply(address, request)


@cache
def _forwarder_reply(generation, request):
    """The reply, and the kind and number of its name. Probes get an empty one."""
    question = Question.from_key(question_of(request))
    name = question.name.to_text()
    kind, _, number = name.removesuffix(".forwarded.").partition("-")
    known = name.endswith(".forwarded.")
    rdata = b""
    if known and kind in _TEXT_STRINGS:
        rdata = (b"\xfa" + f"{name}{generation}".encode().ljust(250)) * _TEXT_STRINGS[kind]
    elif known and kind != "absent":
        rdata = bytes([10, generation, _position(kind), int(number)])
    if rdata:
        record = struct.pack("!HHHIH", 0xC00C, question.rdtype, 1, _TTLS.get(kind, 3600), len(rdata)) + rdata
    else:
        record = struct.pack("!BHHIHH5I", 0, dns.rdatatype.SOA, 1, 3600, 22, 0, 1, 1, 1, 1, 3600)
    header = struct.pack("!5H", 0x8180 | 3 * (kind == "absent"), 1, bool(rdata), not rdata, 0)
    return request[:2] + header + question.key + record, (_position(kind) + int(number)) if known else None


class Upstreams:
    """Builds resolve stages, and is the network beneath them."""

    def __init__(self, schedule, note, limits: Counter[str]):
        self.in_flight = 0
        self.calm = False
        """No more faults, and no long delays."""
        self._schedule = schedule
        self._note = note
        self._limits = limits
        self._faults = dict(schedule.faults)
        self._requests = count()
        self._forwarder = None

    def resolver(self, generation):
        """A new resolve stage. As at a reload, the forwarder of the one before is closed."""
        self.close()
        options = {"seed": self._schedule.seed, "limits": self._limits, "dial": self._dial}
        if self._schedule.recursion:
            return Relay(_internet().resolver(**options))
        reply = partial(_forwarder_reply, generation)
        self._forwarder = Forwarder(
            {
                "first": _Exchange(self, "first upstream", reply, self._schedule.dead_upstream),
                "second": _Exchange(self, "second upstream", reply),
            },
            streams=["second"],
        )
        routes = [Route(ROOT, self._forwarder, dnssec=False)]
        return Relay(_internet().resolver(validate=False, routes=routes, **options))

    def close(self):
        if self._forwarder:
            self._forwarder.close()

    def must_succeed(self):
        """Whether the network is good enough that no resolution has an excuse for failing."""
        schedule = self._schedule
        mishaps = len(schedule.faults) + schedule.dead_upstream
        if schedule.recursion:  # most zones have one server, and a refusal from it is final
            return (
                max(schedule.delays) <= 100
                and mishaps <= 1
                and all(f in ("loss", "late") for f in self._faults.values())
            )
        asked_twice_over = "garbage" in self._faults.values()  # it shows only after the whole wait
        return max(schedule.delays) <= (2000 if asked_twice_over else 3000) and mishaps <= 1

    def _dial(self, address, port, *, stream=False):
        def reply(request):
            return _authoritative_reply(address, request), int(address.rpartition(".")[2])

        return _Exchange(self, address, reply, self._schedule.dead_upstream and address == sample.SECOND)

    def carry(self, exchange, request, deadline, accept, done):
        loop, delays = asyncio.get_running_loop(), self._schedule.delays
        outcome, turn = exchange.reply(request)
        delay = 0.01 if turn is None or self.calm else delays[turn % len(delays)] / 1000
        fault = "loss" if exchange.dead else None if self.calm else self._faults.get(next(self._requests))
        if fault == "reset":
            outcome = Failure(Cause.INTERRUPTED)
        elif fault == "servfail":
            outcome = outcome[:3] + bytes([outcome[3] & 0xF0 | dns.rcode.SERVFAIL]) + outcome[4:]
        elif fault == "garbage":
            outcome = outcome[:-3]
        at = loop.time() + delay + LATE * (fault == "late")
        if fault == "loss" or at > deadline or not (isinstance(outcome, Failure) or accept(outcome)):
            at, outcome = deadline, Failure(Cause.TIMEOUT)
        self._note(exchange.name, lambda: f"is asked {_describe(request)}: {fault or f'reply in {delay:g} s'}")
        self.in_flight += 1
        loop.call_at(at, self._arrive, done, outcome)

    def _arrive(self, done, outcome):
        self.in_flight -= 1
        done(outcome)


class _Exchange(NamedTuple):
    network: Upstreams
    name: str
    reply: object
    dead: bool = False
    encrypted = False

    def send(self, request, deadline, accept, done):
        self.network.carry(self, request, deadline, accept, done)

    def close(self):
        """There is no connection."""


def _describe(request):
    question = Question.from_key(question_of(request))
    return f"{question.name} {question.rdtype.name}"
