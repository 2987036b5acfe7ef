"""The in-memory servers beneath the real resolve stage, and the record of what they were asked."""

import asyncio
import math
import socket
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import dns.name
import dns.rcode
import dns.rdatatype

from boundary.exchange import Cause, Failure
from boundary.pauses import postponed
from boundary.waiting import Alarm
from tests.simulation.name_servers import NameServers
from tests.simulation.schedule import FAULTS
from tests.simulation.truths import KINDS, TEXT_STRINGS, TTLS, question_of, truth, wire_of
from tests.support import virtual
from tests.support.hierarchy import sample

LATE = 2.0
_UNLIMITED = 65536
_SILENT = ("loss", "dead", "outage", "hopeless")


def forwarders(generation):
    """The addresses of the first and the second."""
    return f"203.0.113.{10 * generation + 1}", f"203.0.113.{10 * generation + 2}"


@dataclass(slots=True)
class Sent:
    """One request to an upstream."""

    at: float
    address: str
    name: str
    is_probe: bool
    fault: str | None
    deadline: float
    first_at: float
    """The deadline of its resolution, and when that first asked for this name. They tell it from others' requests."""
    arrived_at: float = math.inf
    """When a good reply reached the socket that awaited it."""
    answered_at: float | None = None
    """When the server read that reply, if it did."""


class Upstreams:
    """The network. `dial` and `exchanges_with` are for the server's Environment."""

    def __init__(self, schedule, note):
        self.sent = []
        self.by_name = defaultdict(list)
        """The same."""
        self.faulty = []
        """Those of them that met one of the schedule's faults."""
        self.in_flight = Counter()
        """By address."""
        self.calm = False
        """No faults, and no delays."""
        self.versions = {0: 0}
        """For each generation of forwarders, the number of the last reload that it has served."""
        self._schedule = schedule
        self._note = note
        self._name_servers = NameServers(schedule.flaw)
        self._faults = dict(schedule.faults)
        self._requests = count()
        self._first_at = {}

    def dial(self, address, port, *, stream=False):
        return _Exchange(self, address, address, self._schedule.dead_upstream and address == sample.SECOND, not stream)

    def exchanges_with(self, endpoint, trust, limits):
        first, lossy = endpoint.host.endswith("1"), endpoint.scheme == "udp"
        name = "first upstream" if first else "second upstream"
        dead, slots = first and self._schedule.dead_upstream, self._schedule.shortage.slots
        return lambda address: _Exchange(self, name, address, dead, lossy, slots or _UNLIMITED)

    def forget(self):
        self.sent.clear()
        self.by_name.clear()

    def delay(self, name):
        """Of the forwarders' replies for that name."""
        kind, number = _kind_of(name)
        return self._delay(KINDS.index(kind) + number) if kind else 0.01

    def carry(self, exchange, request, deadline, accept, done, repeats=None):
        """Returns the way to repeat a datagram. All of its copies share one outcome."""
        loop, name = asyncio.get_running_loop(), _name_in(question_of(request).lower())
        if not repeats and self.in_flight[exchange.address] >= exchange.capacity:
            self._note(exchange.name, f"has no slot for {name}")
            return done(Failure(Cause.EXHAUSTED))
        hedges = any(each.address != exchange.address and not each.answered_at for each in self.by_name[name][-1:])
        if self._schedule.shortage.cpu and name.endswith(".forwarded.") and not (self.calm or repeats or hedges):
            loop.spend(self._schedule.shortage.cpu / 1000)
        host = int(exchange.address.rpartition(".")[2])
        if self._schedule.recursion:
            outcome, delay = self._name_servers.reply(exchange.address, name, request, loop.time()), self._delay(host)
        else:
            outcome, delay = _forwarder_reply(self.versions[host // 10], name, request), self.delay(name)
        delay *= not self.calm
        fault = None if self.calm or outcome is None else self._fault(exchange, name, loop.time())
        if fault == "reset":
            outcome = Failure(Cause.INTERRUPTED)
        elif fault == "servfail":
            outcome = outcome[:3] + bytes([outcome[3] & 0xF0 | dns.rcode.SERVFAIL]) + outcome[4:]
        elif fault == "garbage":
            outcome = outcome[:-3]
        asker = getattr(getattr(done, "func", done), "__self__", None)  # the forwarder's object for this one question
        first_at = self._first_at.setdefault(asker, loop.time())
        sent = Sent(loop.time(), exchange.address, name, not name.endswith(".forwarded."), fault, deadline, first_at)
        self.sent.append(sent)
        self.by_name[name].append(sent)
        if fault in FAULTS:
            self.faulty.append(sent)
        result = fault or ("no reply" if outcome is None else f"reply in {delay:g} s")
        self._note(exchange.name, lambda: f"is asked {name} {_type_in(request)}: {result}")
        flight = repeats or _Flight(self, exchange.address, done, deadline)
        at = loop.time() + delay + LATE * (fault == "late")
        if outcome and fault not in _SILENT and (isinstance(outcome, Failure) or accept(outcome)):
            flight.expect(at, outcome, sent)
        if exchange.lossy:
            return virtual.Datagram(
                lambda: flight.open and self.carry(exchange, request, deadline, accept, done, flight)
            )
        return None

    def _fault(self, exchange, name, now):
        if exchange.dead:
            return "dead"
        if now < self._schedule.shortage.outage / 1000:
            return "outage"
        return "hopeless" if name.startswith("hopeless") else self._faults.get(next(self._requests))

    def _delay(self, turn):
        return self._schedule.delays[turn % len(self._schedule.delays)] / 1000


class _Flight:
    """A request that awaits its outcome: the first that is read, or a timeout that is set as the product's are."""

    def __init__(self, network, address, done, deadline):
        self.open = True
        self._network, self._address, self._done = network, address, done
        self._loop = asyncio.get_running_loop()
        self._alarm = Alarm(postponed(deadline), self._end, Failure(Cause.TIMEOUT), None)
        network.in_flight[address] += 1

    def expect(self, at, outcome, sent):
        self._loop.outside(at, self._loop.rank(), self._arrive, outcome, sent if sent.fault in (None, "late") else None)

    def _arrive(self, outcome, good):
        if self.open:
            self._loop.arrive(self._end, outcome, good)
            if good:
                good.arrived_at = self._loop.time()

    def _end(self, outcome, good):
        if self.open:
            self.open = False
            self._network.in_flight[self._address] -= 1
            self._alarm.disarm()
            if good:
                good.answered_at = self._loop.time()
            self._done(outcome)


class _Exchange(NamedTuple):
    network: Upstreams
    name: str
    address: str
    dead: bool
    lossy: bool
    capacity: int = _UNLIMITED
    encrypted = False

    def send(self, request, deadline, accept, done):
        return self.network.carry(self, request, deadline, accept, done)

    def close(self):
        """There is no connection."""


@lru_cache(maxsize=65536)
def _forwarder_reply(version, name, request):
    """Probes get an empty one."""
    kind, number = _kind_of(name)
    known, records = kind and truth(False, kind, number), []
    if known and known.target:
        records.append(_record(name, dns.rdatatype.CNAME, 3600, wire_of(known.target)))
    if kind in TEXT_STRINGS:
        text = b"\xfa" + known.data[0].format(version).encode().ljust(250)
        records.append(_record(name, dns.rdatatype.TXT, 3600, text * TEXT_STRINGS[kind]))
    elif kind not in (None, "absent", "bare"):
        address = socket.inet_aton(known.data[0].format(version))
        records.append(_record(known.target or name, dns.rdatatype.A, TTLS.get(kind, 3600), address))
    denial = struct.pack("!BHHIHH5I", 0, dns.rdatatype.SOA, 1, 3600, 22, 0, 1, 1, 1, 1, 3600)
    header = struct.pack("!5H", 0x8180 | 3 * (kind == "absent"), 1, len(records), not records, 0)
    return request[:2] + header + question_of(request) + (b"".join(records) or denial)


def _record(owner, rdtype, ttl, rdata):
    return wire_of(owner) + struct.pack("!HHIH", rdtype, 1, ttl, len(rdata)) + rdata


def _kind_of(name):
    kind, _, number = name.removesuffix(".forwarded.").partition("-")
    return (kind, int(number)) if name.endswith(".forwarded.") else (None, 0)


@lru_cache(maxsize=4096)
def _name_in(question):
    return dns.name.from_wire(question, 0)[0].to_text()


def _type_in(request):
    return dns.rdatatype.to_text(int.from_bytes(question_of(request)[-4:-2]))
