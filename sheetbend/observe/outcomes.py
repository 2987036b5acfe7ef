"""Counts how resolutions end. That tells an outage from a broken domain, without keeping any name."""

import re
import zlib
from collections import Counter, defaultdict

import dns.rcode
from dns.edns import EDECode

from resolver.cache.entry import Entry
from resolver.cache.table import UNCHECKED
from resolver.resolve.routing import Route
from resolver.wire import names
from resolver.wire.records import AD, split_key
from sheetbend.observe.metrics import Metrics

ANSWERED, FAILED, BOGUS, UNREACHABLE, UNTRUSTED = "answered", "failed", "bogus", "unreachable", "untrusted"
"""How a resolution ends. UNREACHABLE: no server of its route answers. UNTRUSTED: the root's keys are bogus."""

BUCKETS = 64
"""Failed domains are counted by their hash in so many buckets, so that the workers' counts can be added up."""

_SERVFAIL = dns.rcode.SERVFAIL.value
BOGUS_CODES = range(EDECode.DNSSEC_BOGUS, EDECode.NSEC_MISSING + 1)
_ABOUT_THE_ROOT = re.compile(r"(no DNSKEY of |the DNSKEY of )?\. ")

NO_ROOT = "no root server answers: this network may block port 53; try --forward tls://9.9.9.9#dns.quad9.net"


class Outcomes:
    def __init__(self) -> None:
        self.validating = True
        self.failed = 0
        self._outcomes: defaultdict[tuple[bytes, str], int] = defaultdict(int)  # a Counter is slower
        self._failures: Counter[tuple[bytes, str, int]] = Counter()
        self._dnssec = dict.fromkeys(("secure", "insecure", "bogus", "unchecked"), 0)

    def count(self, slot: bytes, route: Route, entry: Entry) -> None:
        if entry.rcode == _SERVFAIL:
            outcome = _failure(route, entry)
            self.failed += 1
            self._failures[route.zone, outcome, _bucket(slot, route)] += 1
            self._dnssec["bogus"] += outcome in (BOGUS, UNTRUSTED)
        else:
            outcome = ANSWERED
            checked = self.validating and route.dnssec and not slot.endswith(UNCHECKED)
            self._dnssec["secure" if entry.flags & AD else "insecure" if checked else "unchecked"] += 1
        self._outcomes[route.zone, outcome] += 1

    def metrics(self) -> Metrics:
        metrics: Metrics = Counter({("dnssec_results", result): n for result, n in self._dnssec.items()})
        for (zone, outcome), n in self._outcomes.items():
            metrics["resolution_outcomes", names.to_text(zone), outcome] = n
        zones = {zone: names.to_text(zone) for zone, _ in self._outcomes}
        for (zone, outcome, bucket), n in self._failures.items():
            metrics["failed_domains", zones[zone], outcome, str(bucket)] = n
        return metrics


def _failure(route: Route, entry: Entry) -> str:
    """Classifies a failure by its Extended DNS Error, since that is all that the caches keep of its cause."""
    code, text = entry.error or (EDECode.OTHER, "")
    if code in BOGUS_CODES:
        return UNTRUSTED if _ABOUT_THE_ROOT.match(text) else BOGUS
    silent = text.startswith(f"no server for {names.to_text(route.zone)} answered") and "SERVFAIL" not in text
    return UNREACHABLE if silent else FAILED


def _bucket(slot: bytes, route: Route) -> int:
    """Returns the bucket of a name's domain: its last two labels, or the label below a forward or stub zone."""
    labels = names.labels(split_key(slot.removesuffix(UNCHECKED))[0])
    return zlib.crc32(b".".join(labels[: max(2, names.depth(route.zone) + 1)])) % BUCKETS
