"""Answers from validated NSEC, NSEC3 and wildcard records, without asking (RFC 8198)."""

import pickle
from bisect import bisect_right, insort
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from dns.rdatatype import RdataType

from resolver.dnssec.links import Hashing, Link, Place
from resolver.dnssec.proofs import Proof, Prover
from resolver.rrcache.effort import Budget
from resolver.rrcache.rrsets import BESIDE_CNAME
from resolver.rrcache.steps import (
    ALIAS,
    DATA,
    NODATA,
    NXDOMAIN,
    SECURE,
    Origin,
    Step,
    StepKind,
)
from resolver.rrcache.store import Partition, Store, is_fresh
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import OBJECT_BYTES, RRset, holder

LARGEST_SHARE, LARGEST_RING = 8, 4 * 2**20
"""One zone's links take at most an eighth of the store, and at most so many bytes."""

_CNAME = RdataType.CNAME.value


class _Held(NamedTuple):
    rrset: RRset
    received: int
    expires: int
    signed_until: int

    def is_fresh(self, now: int) -> bool:
        return is_fresh(self.received, self.expires, now)


class _Ring:
    """The known links of one zone."""

    def __init__(self, hashing: Hashing | None) -> None:
        self.hashing = hashing
        self.soa: _Held | None = None
        self.links: dict[Place, bytes] = {}
        """Each link with its record, pickled: there can be thousands, which the garbage collector would walk."""
        self.size = 0
        self.expires = 0
        self._order: list[Place] = []

    def add(self, link: Link, held: _Held, largest: int) -> None:
        if link.start in self.links:
            self._remove(link.start)
        insort(self._order, link.start)
        self.links[link.start] = pickle.dumps((link, held))
        self.size += _size(link)
        self.expires = max(self.expires, held.expires)
        while self.size > largest:
            self._remove(next(iter(self.links)))

    def near(self, place: Place, now: int) -> dict[Link, _Held]:
        if not self._order:
            return {}
        link, held = pickle.loads(self.links[self._order[bisect_right(self._order, place) - 1]])
        return {link: held} if held.is_fresh(now) else {}

    def _remove(self, start: Place) -> None:
        self.size -= _size(pickle.loads(self.links.pop(start))[0])
        del self._order[bisect_right(self._order, start) - 1]


def _size(link: Link) -> int:
    return link.rrset.size() + len(link.types) + sum(map(len, link.end)) + OBJECT_BYTES * (8 + len(link.end))


class Denials:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._rings: Partition[_Ring] = Partition(store)
        self._wildcards: Partition[_Held] = Partition(store)

    def learn(self, zone: Name, step: Step, links: Iterable[Link], source: Name | None) -> None:
        """Takes a secure step, the links of its proof, and the wildcard that its answer was made from, if any."""
        assert step.signed_until is not None
        received, until = step.origin.received, step.signed_until
        expires = self._store.end_of(replace(step, answer=(), authority=step.rrsets))  # its links are denials
        ring, largest = self._rings.get(zone), min(self._store.capacity // LARGEST_SHARE, LARGEST_RING)
        for link in links:
            if link.hashing is None and link.start != names.labels(link.rrset.name):
                continue
            if not ring or ring.hashing != link.hashing:
                ring = _Ring(link.hashing)
            ring.add(link, _Held(link.rrset, received, expires, until), largest)
        if not ring:
            return
        if soa := step.soa:
            ring.soa = _Held(soa, received, expires, until)
        self._rings.put(zone, ring, ring.expires, ring.size + (ring.soa.rrset.size() if ring.soa else 0))
        if source and (rrset := step.answer[0]).name == step.name:
            self._wildcards.put(source, _Held(rrset, received, expires, until), expires, rrset.size(), rrset.rdtype)

    def has_links(self, zone: Name) -> bool:
        return self._rings.get(zone) is not None

    def flush(self, name: Name) -> None:
        """The zones above a name could still deny it."""
        for zone in names.lineage(name)[1:]:
            self._rings.drop(zone)

    async def synthesise(self, name: Name, rdtype: int, highest: Name, budget: Budget) -> Step | None:
        """Uses the closest zone with known links, if it is not above `highest`."""
        for zone in reversed(names.descent(highest, holder(name, rdtype))):
            if ring := self._rings.get(zone):
                return await self._from_ring(zone, ring, name, rdtype, budget)
        return None

    async def _from_ring(self, zone: Name, ring: _Ring, name: Name, rdtype: int, budget: Budget) -> Step | None:
        now = self._store.now()
        seen: dict[Link, _Held] = {}  # The ring can change while the prover yields.

        def near(place: Place) -> dict[Link, _Held]:
            seen.update(found := ring.near(place, now))
            return found

        prover = Prover(zone, [ring.hashing], near, budget)

        def step(kind: StepKind, held: _Held, proof: Proof | None) -> Step | None:
            if not proof or proof.opt_out:
                return None
            used = [held, *(seen[link] for link in dict.fromkeys(proof.links))]
            ttl = min(each.expires for each in used) - now
            first, *proofs = (each.rrset.lasting(ttl) for each in used)
            denial = kind in (NXDOMAIN, NODATA)
            answer, authority = ((), (first, *proofs)) if denial else ((replace(first, name=name),), tuple(proofs))
            until = min(each.signed_until for each in used)
            return Step(kind, name, rdtype, Origin("the cache", now), answer, authority, SECURE, until)

        if (soa := ring.soa) and soa.is_fresh(now):
            denied = step(NXDOMAIN, soa, await prover.no_name(name))
            if denied := denied or step(NODATA, soa, await prover.no_type(name, rdtype)):
                return denied
        for above in reversed(names.descent(zone, name)[:-1]):
            source = names.WILDCARD + above
            kind, held = DATA, self._wildcards.get(source, rdtype)
            if not held and rdtype not in BESIDE_CNAME:
                kind, held = ALIAS, self._wildcards.get(source, _CNAME)
            if held and held.is_fresh(now):
                return step(kind, held, await prover.no_closer(name, source))
        return None
