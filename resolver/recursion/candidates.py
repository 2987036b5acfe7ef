"""A zone's servers as one question sees them: the addresses that it may ask, and the hosts that it may look up."""

import math
from collections.abc import Collection, Iterable

from dns.rdatatype import RdataType

from resolver.recursion.delegations import Delegations
from resolver.recursion.hosts import HostLookup, HostNews
from resolver.recursion.servers import Servers, ServerStats
from resolver.rrcache.delegation import ADDRESSES_KEPT, Address, Delegation, renewal_time
from resolver.rrcache.rrsets import RRsetCache
from resolver.rrcache.steps import StepKind
from resolver.rrcache.store import Store
from resolver.wire import names
from resolver.wire.names import ROOT, Name

DOUBTED_AFTER = 30
"""Seconds after which a host's cached address is looked up again, if none of the zone's servers works."""
BOGUS_WEIGHT = 1000
"""A provider that has served bogus data counts as this many times as distant."""

_NEVER = math.inf


class Candidate:
    """One address, and how far the question has got with it."""

    __slots__ = ("address", "host", "poor", "ready_at", "stats", "tries")

    def __init__(self, address: Address, stats: ServerStats, host: Name, poor: bool) -> None:
        self.address, self.stats, self.host = address, stats, host
        self.poor = poor
        """It has been dead or lame of late, only the child names it, or its host's own zone contradicts it."""
        self.tries = 0
        self.ready_at = 0.0
        """When it may be asked next. Infinite once it is given up."""


class Candidates:
    def __init__(
        self,
        delegation: Delegation,
        avoid: Collection[str],
        servers: Servers,
        rrsets: RRsetCache,
        delegations: Delegations,
        store: Store,
        now: float,
    ) -> None:
        """`avoid` has the servers whose answers to this question were bogus."""
        self._delegation = delegation
        self._zone = self._delegation.cuts[-1]
        self._avoid = avoid
        self._servers = servers
        self._rrsets = rrsets
        self._delegations = delegations
        self._store = store
        self._now, self._wall_clock = now, self._store.now()
        self._setbacks: dict[Name, int] = {}
        """By host, and by provider, which is taken to be the domain above a host."""
        self.by_address: dict[Address, Candidate] = {}
        self.unknown: list[HostLookup] = []
        """For hosts that the parent names and that have no address yet, or one that is about to expire."""
        self._add(self._delegation.configured, ROOT, False)
        for host, glue in self._delegation.hosts.items():
            self._add_host(host, glue, True)
        for host, glue in self._delegation.child_hosts.items():
            self._add_host(host, glue, False)
        if len(self.unknown) > 1:
            servers.random.shuffle(self.unknown)

    def best(self, now: float) -> Candidate | None:
        """Returns the address to ask next, or if none may be asked now, the one that may be asked soonest.

        Good addresses have two tries each, in the order of their expected wait. So a near server that has lost one
        datagram is asked again before a very distant one. Then the poor ones are tried, and then all of them again.
        """
        best, lowest = None, (_NEVER, _NEVER, 0, 0.0)
        for each in self.by_address.values():
            if each.ready_at < _NEVER:
                is_first_choice = not each.poor and each.tries < 2
                wait = each.stats.expected_wait(now) * (1 + each.tries) * self._distrust(each.host)
                rank = not is_first_choice, max(now, each.ready_at), 0 if is_first_choice else each.tries, wait
                if rank < lowest:
                    best, lowest = each, rank
        return best

    def rivals(self, wait: float, now: float) -> list[Candidate]:
        """Returns the untried addresses that might reply within `wait` seconds, with the providers taking turns."""
        rivals: list[tuple[float, int, Candidate]] = []
        for each in self.by_address.values():
            is_outranked = each.poor and (not each.stats.silences or each.stats.is_lame(self._zone, now))
            if not each.tries and not is_outranked and each.stats.may_beat(wait, now):
                rivals.append((each.stats.expected_wait(now), len(rivals), each))
        if not rivals:
            return []
        ordered = [rival for _, _, rival in sorted(rivals)]
        return [ordered[at] for at in _in_turns([names.parent(rival.host) for rival in ordered])]

    def has_hope(self, now: float) -> bool:
        """Whether a good address is yet to be asked, or has been asked as a rival and is not yet overdue."""
        for each in self.by_address.values():
            if not each.poor and (not each.tries or (each.tries == 1 and now < each.ready_at < _NEVER)):
                return True
        return False

    def blame(self, host: Name, weight: int = 1) -> None:
        for name in (host, names.parent(host)):
            self._setbacks[name] = self._setbacks.get(name, 0) + weight

    def add_last_resorts(self) -> None:
        """Adds the glue that hosts have in the referrals to their own zones, even if those zones contradict it."""
        for host in self._delegation.hosts:
            self._add(self._servers.usable(self._delegations.own_glue(host)), host, True)

    def further_lookups(self, inside: bool) -> list[HostLookup]:
        """Returns what may find other addresses once the known ones fail, for the hosts inside or outside the zone.

        Glue may be stale, a host may have been renumbered, and only the other address family may work.
        """
        lookups, old = [], self._store.now() - DOUBTED_AFTER
        for rdtype in self._servers.address_types():
            for host in self._delegation.hosts | self._delegation.child_hosts:
                if names.within(host, self._zone) != inside:
                    continue
                step = self._rrsets.get(host, rdtype)
                if not step or step.kind is StepKind.ALIAS:
                    lookups.append(HostLookup(host, rdtype))
                elif step.origin.received <= old:
                    lookups.append(HostLookup(host, rdtype, True))
                elif step.answer and set(self._servers.usable(step.answer[0].rdatas)).difference(self.by_address):
                    lookups.append(HostLookup(host, rdtype))  # Another question has found it since this one began.
        return lookups

    def learn(self, news: HostNews) -> None:
        host, rdtype, _ = news.lookup
        found = self._servers.usable(news.rdatas or ())[:ADDRESSES_KEPT]
        if found and not news.is_glue:  # RFC 2181 §5.4.1: an authoritative answer outranks glue
            is_ipv6 = rdtype == RdataType.AAAA
            for each in self.by_address.values():
                each.poor |= each.host == host and each.address not in found and (":" in each.address.host) == is_ipv6
            self._setbacks.pop(host, None)
        self._add(found, host, False)

    def _distrust(self, host: Name) -> float:
        setbacks = self._setbacks
        return 1 + (setbacks.get(host, 0) + setbacks.get(names.parent(host), 0)) / 4 if setbacks else 1

    def _add_host(self, host: Name, glue: tuple[bytes, ...], from_parent: bool) -> None:
        servers, known = self._servers, False
        types = servers.address_types()
        for rdtype in types:
            if step := self._rrsets.records(host, rdtype):
                known = True
                self._add(servers.usable(step.answer[0].rdatas)[:ADDRESSES_KEPT], host, not from_parent)
                is_due = self._wall_clock >= renewal_time(step.origin.received, self._store.end_of(step))
                if is_due and from_parent and not glue:
                    self.unknown.append(HostLookup(host, rdtype, True))
        glue = glue or (() if known else self._delegations.own_glue(host))
        if glue:  # RFC 2181 §5.4.1: an authoritative answer outranks it
            self._add(servers.usable(glue), host, known or not from_parent)
        elif not known and from_parent and not names.within(host, self._zone):
            self.unknown.append(HostLookup(host, types[0]))

    def _add(self, addresses: Iterable[Address], host: Name, poor: bool) -> None:
        for address in addresses:
            if address in self.by_address:
                continue
            stats = self._servers.stats(address)
            if self._avoid and str(address) in self._avoid:
                stats.set_lame(self._zone, self._now)
                self.blame(host, BOGUS_WEIGHT)
            else:
                self.by_address[address] = Candidate(address, stats, host, poor or stats.is_poor(self._zone, self._now))
        if self._avoid and self._setbacks.get(host, 0) >= BOGUS_WEIGHT:  # its other addresses serve the same data
            for each in self.by_address.values():
                each.poor |= each.host == host


def _in_turns(providers: list[Name]) -> list[int]:
    """Returns the indexes in an order that has each provider's first item, then each one's second, and so on."""
    return [at for _, at in sorted([(providers[:at].count(providers[at]), at) for at in range(len(providers))])]
