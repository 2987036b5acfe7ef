"""Follows referrals from the closest known zone down to the servers that hold a name (RFC 1034 §5.3.3)."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random

import cython
from dns.rdatatype import RdataType

from boundary.exchange import Cause, Dial
from resolver.recursion.delegations import Delegations
from resolver.recursion.hosts import HostLookups
from resolver.recursion.minimisation import (
    Minimisation,
    ancestors_to_ask,
    is_company_suffix,
    is_inner_suffix,
    minimisation_in,
)
from resolver.recursion.outages import Outages
from resolver.recursion.queries import Queries
from resolver.recursion.replies import FinalReply, Referral, is_from_child
from resolver.recursion.servers import Servers
from resolver.recursion.sharing import SharedWork
from resolver.recursion.zone_query import NoAuthorityError, Recursion, ZoneQuery
from resolver.rrcache.delegation import FOR_EVER, Address, Delegation, Hints, read_hosts
from resolver.rrcache.effort import Effort
from resolver.rrcache.steps import DATA, NODATA, NXDOMAIN, Step, Subquery, redirect
from resolver.rrcache.store import Partition, Store
from resolver.settings import RecursionSettings
from resolver.wire import names
from resolver.wire.names import ROOT, Name
from resolver.wire.records import holder, make_key

PRIME_AGAIN = 60
"""Seconds for which the hints are used after priming has failed."""
SKIPPED_FOR = 3600
"""Seconds for which an ancestor is not asked about again, if its zone failed that question although it exists."""
FIRST_RECHECK, LONGEST_RECHECK = 5.0, 300.0
"""Seconds between questions to the parent of a failing zone. They double in between (RFC 9520 §3.3)."""
BRIEF = 1.0
"""Seconds of silence that a few lost datagrams explain."""
ALIASES_ONLY = 4
"""After so many new aliases in a row, a zone is taken to hold nothing else, as some of a content network's do. An alias
holds for every type, so the questions for A, AAAA and HTTPS then share one query."""

_STRICT, _RELAXED, _OFF = Minimisation
_A, _AAAA, _HTTPS, _NS, _DS, _SOA = (RdataType[name].value for name in ("A", "AAAA", "HTTPS", "NS", "DS", "SOA"))

Progress = Step | Delegation | None
"""What asking one zone gives: the answer, a zone further down, or None if the zone has moved to other servers."""


class Iterator:
    def __init__(self, hints: Hints, settings: RecursionSettings, dial: Dial, random: Random, store: Store) -> None:
        self._settings, self._minimises = settings, settings.qname_minimisation
        self._store = store
        self._servers = servers = Servers(settings, random)
        self.queries = Queries(dial, servers)
        self.delegations = Delegations(store)
        self.lookups = HostLookups()
        self._outages = Outages(self.queries, servers)
        self._recursion = Recursion(store, servers, self.queries, self._outages, self.delegations, self.lookups)
        self._hints = servers.in_family(address for addresses in hints.values() for address in addresses)
        self.on_move: Callable[[Name], None] = lambda _: None
        """Is told of each zone that has moved to other servers."""
        self._stubs: dict[Name, Delegation] = {}
        self._shared: SharedWork[Progress] = SharedWork()
        self._no_cut: Partition[Name] = Partition(store)
        """Names for which a zone's servers gave no referral, each with that zone."""

    @cython.locals(subquery=Subquery, effort=Effort, delegation=Delegation, found=object)
    async def fetch(self, subquery: Subquery, top: Name, stub: tuple[Address, ...], effort: Effort) -> Step:
        """Returns what the name's own zone says. `top` is the root, or a stub zone whose servers are in `stub`."""
        name, began = subquery.name, (loop := asyncio.get_running_loop()).time()
        if stub and top not in self._stubs:
            self._stubs[top] = Delegation((top,), configured=stub)
        probe_type = _A
        delegation = None
        while True:
            delegation = delegation or self._closest(top, holder(name, subquery.rdtype), effort)
            if effort.entering:
                effort.entering(delegation, effort)
            if self._store.now() >= delegation.renew_at and self.queries.afford_extra(effort.budget):
                delegation.renew_at = FOR_EVER
                effort.beside(self._ask_parent(delegation, effort.telling(None), delegation.expires))
            found = await self._descend(delegation, subquery, probe_type, effort, began)
            if not (subscribers := effort.budget.subscribers).silent_zone:
                subscribers.heard_at = loop.time()
            if not isinstance(found, Step):
                delegation = found
            elif probe_type == _A and _may_have_skipped_parent(found, delegation.cuts[-1]):
                probe_type = _NS
            else:
                if found.kind is NXDOMAIN and name != delegation.zone:
                    self.delegations.drop(name)  # Asked for DS, the parent says that it is revoked.
                return found

    def skip(self, ancestor: Name, zone: Name, probe_type: int = _A) -> None:
        """Notes a name that exists in the zone and is no cut, although the zone fails or denies questions about it."""
        self._no_cut.put(ancestor, zone, self._store.now() + SKIPPED_FOR, 0, probe_type)

    def flush(self, top: Name) -> None:
        """Forgets the outages at and below `top`. All else lies in the store."""
        self._outages.flush(top)

    # Where to start.

    def _closest(self, top: Name, name: Name, effort: Effort, lasting: int = 0) -> Delegation:
        return self.delegations.closest(top, name, lasting) or self._stubs.get(top) or self._root(effort)

    def _root(self, effort: Effort) -> Delegation:
        """The hints serve until priming (RFC 8109) has found the current root servers, so no question waits for it."""
        if not (root := self.delegations.get(ROOT)):
            root = Delegation((ROOT,), configured=self._hints)
            if self._settings.prime:
                self.delegations.put(root, self._store.now() + PRIME_AGAIN)
                effort.beside(self._prime(root, effort))
        return root

    async def _prime(self, hints: Delegation, effort: Effort) -> None:
        reply = await ZoneQuery(self._recursion, hints, Subquery(ROOT, _NS), effort, has_alternative=True).run()
        if isinstance(reply, FinalReply) and reply.step.kind is DATA:
            glue, ttl = read_hosts(reply.step.answer[0], reply.message, ROOT)
            addresses = self._servers.usable(rdata for rdatas in glue.values() for rdata in rdatas)
            root = Delegation((ROOT,), configured=tuple(addresses) or self._hints)
            expires = max(self._store.now() + PRIME_AGAIN, self._store.expiry(reply.step.origin.received, ttl))
            self.delegations.put(root, expires)

    # One zone.

    @cython.locals(delegation=Delegation, subquery=Subquery)
    async def _descend(
        self, delegation: Delegation, subquery: Subquery, probe_type: int, effort: Effort, began: float
    ) -> Progress:
        """Asks one zone, and shows it no more of the name than it may see."""
        zone, name = delegation.cuts[-1], subquery.name
        mode = _RELAXED if probe_type == _NS else self._minimisation_in(zone)
        is_relaxed, has_confirmed = mode is _RELAXED, False
        for ancestor in () if mode is _OFF else ancestors_to_ask(zone, name):
            if self._no_cut.get(ancestor, probe_type) == zone:
                has_confirmed = True
                continue
            is_final = not is_relaxed and not is_inner_suffix(ancestor)
            probe = Subquery(ancestor, probe_type, () if is_relaxed else subquery.avoid)
            try:
                found = await self._probe(delegation, probe, effort, began, is_relaxed)
            except NoAuthorityError as error:
                if error.hopeless or is_final:
                    raise
            else:
                if not isinstance(found, Step):
                    return found
                if settled := _settled_by_ancestor(found, subquery, is_final):
                    return settled
                has_confirmed = has_confirmed or not found.is_blank
                if is_final and not has_confirmed:
                    raise NoAuthorityError(zone, "an empty reply", hopeless=False, refused=True)
                if found.kind is not NXDOMAIN:
                    if has_confirmed:
                        self._no_cut.put(ancestor, zone, self._store.end_of(found), 0, probe_type)
                    continue
            if is_relaxed:
                return await self._ask_whole(delegation, subquery, probe_type, effort, began)
        return await self._ask(delegation, subquery, effort, began)

    def _minimisation_in(self, zone: Name) -> Minimisation:
        """A stub zone's servers are seldom a registry's even if the zone is named like one."""
        mode = minimisation_in(zone) if self._minimises else _OFF
        return _RELAXED if mode is _STRICT and zone != ROOT and zone in self._stubs else mode

    def _refers(self, zone: Name, name: Name) -> bool:
        """Whether the zone is a registry, which answers for any name below it with a referral or a denial."""
        return name != zone and self._minimisation_in(zone) is _STRICT

    async def _ask_whole(
        self, delegation: Delegation, subquery: Subquery, probe_type: int, effort: Effort, began: float
    ) -> Progress:
        """Asks for the whole name after an ancestor has failed. Ancestors that prove to be no cuts are noted."""
        found, zone = await self._ask(delegation, subquery, effort, began), delegation.zone
        for ancestor in ancestors_to_ask(zone, subquery.name):
            if _shows_empty_non_terminal(found, ancestor):
                self.skip(ancestor, zone, probe_type)
        return found

    async def _probe(
        self, delegation: Delegation, probe: Subquery, effort: Effort, began: float, is_relaxed: bool
    ) -> Progress:
        """Asks about an ancestor. A registry that fails the type A gets no more of the name, but the type NS."""
        sent, zone = asyncio.get_running_loop().time(), delegation.zone
        try:
            return await self._ask(delegation, probe, effort, began, is_relaxed)
        except NoAuthorityError as error:
            is_suffix = is_relaxed and zone not in self._stubs and is_company_suffix(zone)
            is_silent = not (error.refused or error.hopeless)
            if is_suffix and is_silent and await self._was_down(delegation, effort, began, sent):
                return await self._ask(delegation, probe, effort, began, True)
            if is_relaxed or not error.refused:
                raise
        return await self._ask(delegation, Subquery(probe.name, _NS, probe.avoid), effort, began)

    async def _was_down(self, delegation: Delegation, effort: Effort, began: float, since: float) -> bool:
        """Whether a zone's silence may have had nothing to do with the name. Raises if it is down still.

        The name is to blame only if it was ignored for a good while, and the zone answers for itself promptly.
        """
        loop = asyncio.get_running_loop()
        asked = loop.time()
        try:
            await self._ask(delegation, Subquery(delegation.zone, _SOA), effort, began)
        except NoAuthorityError as error:
            if not error.refused:
                raise NoAuthorityError(delegation.zone, Cause.TIMEOUT, hopeless=True, refused=False) from None
        return asked - since < BRIEF or loop.time() - asked > BRIEF

    @cython.locals(delegation=Delegation, subquery=Subquery)
    async def _ask(
        self, delegation: Delegation, subquery: Subquery, effort: Effort, began: float, has_alternative: bool = False
    ) -> Progress:
        """Puts one question to a zone, or waits for another resolution that has just done so."""
        ask = partial(self._ask_alone, delegation, subquery, effort, began, has_alternative)
        if subquery.avoid:
            return await ask()
        zone, rdtype = delegation.cuts[-1], subquery.rdtype
        # A referral or an alias holds for every type. The shared query is for A, since firewalls may drop others.
        if rdtype in (_AAAA, _HTTPS) and (delegation.new_aliases >= ALIASES_ONLY or self._refers(zone, subquery.name)):
            try:
                found = await self._ask(delegation, Subquery(subquery.name, _A), effort, began, has_alternative)
                if not isinstance(found, Step) or found.holds_for_all_types:
                    return found
            except NoAuthorityError as error:
                if not error.refused:  # A server that fails one type may answer another.
                    raise
        return await self._shared.run((zone, subquery.name, rdtype, has_alternative), effort, ask)

    @cython.locals(delegation=Delegation, subquery=Subquery, reply=FinalReply)
    async def _ask_alone(
        self, delegation: Delegation, subquery: Subquery, effort: Effort, began: float, has_alternative: bool
    ) -> Progress:
        """The zone's parent is asked again only if the delegation is older than `began`."""
        if outage := self._outages.get(delegation.cuts[-1]):
            outage.admit(make_key(subquery.name, subquery.rdtype))
        may_have_moved = delegation.learned < began and delegation.recheck_at <= began
        has_moved = partial(self._has_moved, delegation, effort) if may_have_moved else None
        verdict = await ZoneQuery(self._recursion, delegation, subquery, effort, has_moved, has_alternative).run()
        if isinstance(verdict, Referral):
            return self.delegations.learn(delegation, verdict)
        if not (reply := verdict):
            return None
        self.delegations.learn_child_hosts(delegation, reply.message)
        _count_aliases(delegation, reply.step)
        return reply.step

    # Asking the parent again.

    async def _has_moved(self, old: Delegation, effort: Effort) -> bool:
        """Whether the parent has stopped naming the servers of a zone that fails."""
        with suppress(NoAuthorityError):
            await self._ask_parent(old, effort.telling(None))
        new = self.delegations.get(old.zone)
        if not new or not new.has_servers_of(old):
            self._outages.drop(old.zone)
            self.on_move(old.zone)
            return True
        new.recheck_pause = min(LONGEST_RECHECK, max(FIRST_RECHECK, 2 * old.recheck_pause))
        new.recheck_at = asyncio.get_running_loop().time() + new.recheck_pause
        new.answered, new.child_hosts = old.answered, old.child_hosts
        return False

    async def _ask_parent(self, old: Delegation, effort: Effort, lasting: int = 0) -> None:
        """Replaces a cached delegation, or drops it. It starts at a zone above that outlasts the time `lasting`."""
        zone, began = old.zone, asyncio.get_running_loop().time()
        found: Progress = None
        while not isinstance(found, Step):
            parent = found or self._closest(old.cuts[0], names.parent(zone), effort, lasting)
            if parent.zone == zone:
                return
            found, lasting = await self._descend(parent, Subquery(zone, _A), _A, effort, began), 0
        self.delegations.drop(zone)


def _count_aliases(delegation: Delegation, step: Step) -> None:
    """A known alias is asked for as A, so one that comes for AAAA is new."""
    if step.holds_for_all_types:
        delegation.new_aliases += step.rdtype == _AAAA
    elif step.rdtype in (_A, _AAAA):
        delegation.new_aliases = 0


def _settled_by_ancestor(found: Step, subquery: Subquery, denial_is_final: bool) -> Step | None:
    """Returns the answer for the whole name if the one for its ancestor implies it: a DNAME, or a denial (RFC 8020)."""
    name, rdtype = subquery.name, subquery.rdtype
    if found.answer and found.answer[0].rdtype == RdataType.DNAME:
        return redirect(found.answer[0], name, rdtype, found.origin, found.authority)
    if found.kind is NXDOMAIN and denial_is_final:
        return Step(found.kind, name, rdtype, found.origin, (), found.authority, denied_ancestor=found.name)
    return None


def _shows_empty_non_terminal(found: Progress, ancestor: Name) -> bool:
    """Whether the reply for a whole name shows that its ancestor exists, and is no zone cut."""
    if isinstance(found, Step):
        return found.kind is not NXDOMAIN
    return found is not None and names.below(found.zone, ancestor)


def _may_have_skipped_parent(step: Step, zone: Name) -> bool:
    """A server of both a zone and its grandparent answers for DS from the zone itself (RFC 4035 §4.2)."""
    if step.rdtype != _DS or step.kind is not NODATA or not names.below(names.parent(step.name), zone):
        return False
    return is_from_child(step) or not step.authority
