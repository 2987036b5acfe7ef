"""Turns what one resolver was asked, was told and answered into its figures."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import dns.flags
import dns.message
import dns.name
import dns.rcode

from benchmarks.pages.visits import Lookup, Visits
from benchmarks.pages.world import Host

SLACK = 1.0
"""Seconds by which a record may outlast its TTL, since resolvers count in whole seconds."""

Figures = dict[str, float]
Lifetimes = Mapping[tuple[dns.name.Name, int], list[tuple[float, float]]]
"""For each name and type, when the resolver received it and when that copy expired."""


@dataclass
class Traffic:
    """What passed between a resolver and the servers that it asks."""

    queries: int = 0
    connections: int = 0
    replies: list[tuple[float, bytes]] = field(default_factory=list)
    """Each with the time at which it reached the resolver."""


@cache
def query_for(name: str, rdtype: str) -> bytes:
    """With the AD bit, so that the answer says whether it was validated (RFC 6840 §5.7)."""
    return dns.message.make_query(name, rdtype, use_edns=0, flags=dns.flags.RD | dns.flags.AD).to_wire()


def figures(visits: Visits, traffic: Traffic, hosts: Mapping[str, Host]) -> Figures:
    lifetimes = defaultdict(list)
    for arrival, reply in traffic.replies:
        for rrset in _read(reply[2:]).answer:
            lifetimes[rrset.name, int(rrset.rdtype)].append((arrival, arrival + rrset.ttl))
    faults = Counter(_fault(lookup, hosts[lookup.name], lifetimes) for lookup in visits.lookups)
    return {
        "mean_ms": 1000 * statistics.fmean(visits.waits),
        "median_ms": 1000 * statistics.median(visits.waits),
        "p95_ms": 1000 * statistics.quantiles(visits.waits, n=20)[-1],
        "late_ms": 1000 * statistics.fmean(visits.lateness),
        "queries": traffic.queries,
        "connections": traffic.connections,
        "answers": len(visits.lookups),
        **{fault: faults[fault] for fault in ("failed", "wrong", "expired")},
    }


def _fault(lookup: Lookup, host: Host, lifetimes: Lifetimes) -> str:
    if lookup.answer is None or (answer := _read(lookup.answer[2:])).rcode() == dns.rcode.SERVFAIL:
        return "failed"
    for rrset in answer.answer:
        copies = lifetimes.get((rrset.name, rrset.rdtype), ())
        if not any(arrival <= lookup.answered and lookup.asked <= end + SLACK for arrival, end in copies):
            return "expired"
    if answer.rcode() or bool(answer.flags & dns.flags.AD) != host.secure:
        return "wrong"
    if lookup.rdtype != "HTTPS":
        found = [str(rdata) for rrset in answer.answer if rrset.rdtype.name == lookup.rdtype for rdata in rrset]
        if found != list(filter(None, [host.ipv4 if lookup.rdtype == "A" else host.ipv6])):
            return "wrong"
    return ""


@cache
def _read(without_id: bytes) -> dns.message.Message:
    return dns.message.from_wire(b"\0\0" + without_id)
