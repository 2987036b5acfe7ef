"""The signed hierarchy beneath recursion, and the ways in which its servers are wrong.

Each flaw leaves a way to the right answer, so none of them excuses anything.
"""

import math
from functools import cache, lru_cache

import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rrset

from boundary.exchange import Failure
from tests.support.hierarchy import sample
from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.internet import EPOCH, Internet, rcode, silence, strip
from tests.support.hierarchy.sample import DEEP, LEAF, SECOND, Zone, leaf
from tests.support.hierarchy.zones import DAY

OLD_HOME, NEW_HOME, SUFFIX, STALE_GLUE = (f"198.51.100.{host}" for host in (8, 9, 10, 11))
OVERLAP = 0.5
"""Seconds for which the old server of a domain that moves still takes new questions."""
_HOSTS = "www A 192.0.2.1\nmail A 192.0.2.3"
_DEEP_NAME = dns.name.from_text("www.deep.down.github.io.")


@cache
def internet(home=OLD_HOME):
    extra = [
        Zone("glueless.org.", {"ns.good.com.": LEAF}, sample.CONTENT, denial=None),
        leaf("moving.com.", _HOSTS, home, denial=None),
        leaf("balanced.com.", "www CNAME pool\npool A 192.0.2.1", DEEP, denial=None),
        leaf("io.", "", sample.NET, denial=None),
        leaf("github.io.", "www.deep.down A 192.0.2.1", SUFFIX, denial=None),  # a public suffix, so we minimise in it
        Zone("renumbered.com.", {"host.hosting.com.": LEAF}, _HOSTS, denial=None),
        leaf("hosting.com.", f"host A {LEAF}", denial=None),
        leaf("newcomer.com.", "", STALE_GLUE, denial=None),  # it has taken over the host's old address
    ]
    built = Internet(sample.build(EPOCH, extra, whole=False))
    built.zones["com."].add(f"host.hosting A {STALE_GLUE}")
    return built


@cache
def _outdated_copy():
    zone = Zone("good.com.", internet().zones["good.com."].servers, sample.CONTENT)
    zone.sign(EPOCH, since=-9 * DAY, until=-2 * DAY)
    return zone


def _refers_upwards(query, _):
    reply = dns.message.make_response(query)
    reply.authority.append(dns.rrset.from_text(".", 60, "IN", "NS", "a.root-servers.net."))
    return reply


def _rejects_edns(query, reply):
    if query.edns < 0:
        return reply
    reply = rcode(dns.rcode.FORMERR)(query, reply)
    reply.use_edns(False)
    return reply


def _leaves_out_opt(_, reply):
    wire = reply.to_wire(want_shuffle=False)
    return wire[:-11] if reply.edns == 0 else wire


def _ends_aliases_in_nxdomain(_, reply):
    if len(reply.answer) > 1:
        del reply.answer[1:]
        reply.authority[:] = [internet().zones["balanced.com."].soa]
        reply.set_rcode(dns.rcode.NXDOMAIN)
    return reply


def _for_empty_non_terminals(fault):
    def only_then(query, reply):
        name = query.question[0].name
        return fault(query, reply) if len(name) > 3 and name != _DEEP_NAME and _DEEP_NAME.is_subdomain(name) else reply

    return only_then


def _denies(_, reply):
    reply.set_rcode(dns.rcode.NXDOMAIN)
    return reply


_EVERY = None
FLAWS = {
    # One of the two providers of good.com.
    "refuses": (SECOND, rcode(dns.rcode.REFUSED)),
    "fails": (SECOND, rcode(dns.rcode.SERVFAIL)),
    "replies with nothing": (SECOND, rcode(dns.rcode.NOERROR)),
    "refers upwards": (SECOND, _refers_upwards),
    "is silent": (SECOND, silence),
    "has expired signatures": (SECOND, lambda query, _: respond([_outdated_copy()], query)),
    "strips signatures": (SECOND, strip),
    # The only server of a zone.
    "refuses after a move": (OLD_HOME, rcode(dns.rcode.REFUSED)),
    "is silent after a move": (OLD_HOME, silence),
    "refuses at the address of stale glue": (STALE_GLUE, rcode(dns.rcode.REFUSED)),
    "is silent at the address of stale glue": (STALE_GLUE, silence),
    "rejects EDNS": (DEEP, _rejects_edns),
    "ends an alias in NXDOMAIN": (DEEP, _ends_aliases_in_nxdomain),
    "ignores empty non-terminals": (SUFFIX, _for_empty_non_terminals(silence)),
    "denies empty non-terminals": (SUFFIX, _for_empty_non_terminals(_denies)),
    "leaves out its OPT record": (_EVERY, _leaves_out_opt),
}
"""For each, the address of the server that has it, and a function of the query and the true reply."""
CONCERNS = {
    SECOND: "one",
    OLD_HOME: "moving",
    DEEP: "balanced",
    SUFFIX: "deep",
    STALE_GLUE: "renumbered",
    _EVERY: "one",
}
"""For each of those servers, a kind of name that leads to it."""


class NameServers:
    """The servers of one run. With such a flaw, moving.com. leaves OLD_HOME as soon as that has been asked."""

    def __init__(self, flaw):
        self._flaw = flaw
        self._flawed = FLAWS[flaw][0] if flaw else ""
        self._moved_at = math.inf
        self._asked_in_time = set()

    def reply(self, address, name, request, now):
        """Returns the server's reply as bytes, None for silence, or a Failure if there is no such server."""
        has_flaw = self._flawed in (address, _EVERY)
        if has_flaw and address == OLD_HOME:
            self._moved_at = min(self._moved_at, now)
            if now < self._moved_at + OVERLAP:
                self._asked_in_time.add(name)
            has_flaw = name not in self._asked_in_time
        home = NEW_HOME if now >= self._moved_at and address != OLD_HOME else OLD_HOME
        return _reply(address, request, home, self._flaw if has_flaw else None)


@lru_cache(maxsize=65536)
def _reply(address, request, home, flaw):
    wire = internet(home).reply(address, request)
    if flaw is None or isinstance(wire, Failure):
        return wire
    reply = FLAWS[flaw][1](dns.message.from_wire(request), dns.message.from_wire(wire))
    return reply.to_wire(max_size=65535, want_shuffle=False) if isinstance(reply, dns.message.Message) else reply
