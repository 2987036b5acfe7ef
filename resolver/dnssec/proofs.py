"""Proofs that a name or a type does not exist (RFC 4035 §5.4, RFC 5155 §8), from fresh links or cached ones."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from dns.rdatatype import RdataType

from resolver.dnssec.links import Hashing, Link, Place, is_below
from resolver.rrcache.effort import Budget
from resolver.wire import names
from resolver.wire.dnssec import Types
from resolver.wire.names import Name

Near = Callable[[Place], Iterable[Link]]
"""Gives the validated links that may match or span a place."""

_ANY, _CNAME, _DS, _SOA = RdataType.ANY.value, RdataType.CNAME.value, RdataType.DS.value, RdataType.SOA.value


class Proof(NamedTuple):
    links: tuple[Link, ...]
    opt_out: bool = False
    """An unsigned delegation could hide there, so the answer is not secure (RFC 5155 §9.2)."""
    delegation: bool = False
    """The name is a zone cut."""


class _Encloser(NamedTuple):
    """The longest ancestor that exists, of a name that does not."""

    name: Name
    proof: Proof


class Prover:
    """Each method gives None if the links do not prove it."""

    def __init__(self, zone: Name, hashings: Sequence[Hashing | None], near: Near, budget: Budget) -> None:
        """`hashings` are those of the NSEC3 links, or just None for NSEC."""
        self._zone = zone
        self._hashings = hashings
        self._hashed = None not in hashings
        self._near = near
        self._budget = budget
        self._found: dict[Name, list[tuple[Link, Place]]] = {}

    async def no_name(self, name: Name) -> Proof | None:
        encloser = await self._encloser(name)
        if not encloser or not (no_wildcard := await self._absent(names.WILDCARD + encloser.name)):
            return None
        return encloser.proof._replace(links=(*encloser.proof.links, no_wildcard))

    async def no_type(self, name: Name, rdtype: int) -> Proof | None:
        if found := await self._present(name):
            link, types = found
            return Proof((link,), delegation=types.is_delegation) if lacks(types, name, rdtype) else None
        if not (encloser := await self._encloser(name)):
            return None
        if found := await self._present(source := names.WILDCARD + encloser.name):
            link, types = found
            if lacks(types, source, rdtype):
                return encloser.proof._replace(links=(*encloser.proof.links, link))
            if rdtype != _DS:
                return None
        # RFC 5155 §8.6 and erratum 3441: opt-out leaves out unsigned delegations, and empty names above them.
        return encloser.proof if encloser.proof.opt_out else None

    async def no_closer(self, name: Name, source: Name) -> Proof | None:
        """That the wildcard `source` is the best match for the name."""
        link = await self._absent(names.descent(names.parent(source), name)[1])
        return Proof((link,), link.opt_out) if link else None

    async def _encloser(self, name: Name) -> _Encloser | None:
        if not self._hashed:
            if not (link := await self._absent(name)):
                return None
            ends = (link.start, link.end)
            shared = (above for above in names.lineage(name)[1:] if _leads_to(names.labels(above), ends))
            return _Encloser(next(shared, names.ROOT), Proof((link,)))
        # From the top, so that the hashes needed depend on the zone's depth and not on the question's.
        for above, closer in pairwise(names.descent(self._zone, name)):
            if found := await self._present(above):
                if found[1].ends_zone:
                    return None
                if link := await self._absent(closer):
                    return _Encloser(above, Proof((found[0], link), link.opt_out))
        return None

    async def _present(self, name: Name) -> tuple[Link, Types] | None:
        for link, place in await self._links(name):
            if link.start == place:
                return link, link.types
        # An empty non-terminal has no NSEC of its own.
        if not self._hashed and (cover := await self._cover(name)) and is_below(cover.end, names.labels(name)):
            return cover, Types()
        return None

    async def _absent(self, name: Name) -> Link | None:
        return None if await self._present(name) else await self._cover(name)

    async def _cover(self, name: Name) -> Link | None:
        for link, place in await self._links(name):
            if link.spans(place) and (self._hashed or not (is_below(place, link.start) and link.types.ends_zone)):
                return link
        return None

    async def _links(self, name: Name) -> list[tuple[Link, Place]]:
        """Each with the name's place in its ring."""
        if (found := self._found.get(name)) is None:
            found = self._found[name] = []
            for hashing in self._hashings:
                if hashing:
                    self._budget.spend("nsec3_hashes")
                    if hashing.iterations:
                        await asyncio.sleep(0)  # Other clients get their turn between costly hashes.
                place = hashing.place(name) if hashing else names.labels(name)
                found += [(link, place) for link in self._near(place) if link.hashing == hashing]
        return found


def _leads_to(place: Place, others: Iterable[Place]) -> bool:
    return any(other == place or is_below(other, place) for other in others)


def lacks(types: Types, name: Name, rdtype: int) -> bool:
    """Whether the types in the name's own link deny this one."""
    if types.has(rdtype) or (rdtype == _ANY and types.has_data):
        return False
    if types.has(_CNAME) and not types.is_delegation:  # At a cut, the parent's CNAME is occluded.
        return False
    # RFC 6840 §4.4: at a cut, only the parent speaks for DS, and only the child for the rest.
    if rdtype == _DS:
        return not types.has(_SOA) or name == names.ROOT
    return not types.is_delegation
