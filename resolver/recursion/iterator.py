"""Follows referrals from the closest known zone down to the servers that hold a name (RFC 1034 §5.3.3)."""

from collections.abc import Callable, Collection
from random import Random
from typing import NamedTuple

from dns.rdatatype import RdataType

from boundary.exchange import Dial
from resolver.recursion.candidates import Candidates, Hosts
from resolver.recursion.edns import EdnsChoice
from resolver.recursion.outages import Outages
from resolver.recursion.queries import Queries
from resolver.recursion.replies import Answer, Referral, Unusable, classify, is_from_child
from resolver.recursion.servers import Servers
from resolver.recursion.zone_query import NoAuthorityError, ZoneQuery
from resolver.rrcache.delegation import Address, Delegation, Hints, read_hosts
from resolver.rrcache.effort import Effort
from resolver.rrcache.steps import Kind, Origin, Step
from resolver.rrcache.store import Shelf, Store
from resolver.settings import RecursionSettings
from resolver.wire import names
from resolver.wire.names import ROOT, Name
from resolver.wire.reader import Message
from resolver.wire.records import holder

# RFC 9156 §2.3: a long name is revealed in at most so many steps, the first few of one label each.
MINIMISE_STEPS = 10
SINGLE_LABEL_STEPS = 4
MINIMISE_REFUSALS = 3
"""After so many servers have failed a minimised question, they get the whole name."""
WHOLE_NAMES_FOR = 86400
"""Seconds for which a zone gets whole names, once it has failed a minimised question and answered the whole one."""

PRIME_AGAIN = 60
"""Seconds for which the hints are used after priming has failed."""


class Subquery(NamedTuple):
    """One name and type that a resolution needs."""

    name: Name
    rdtype: int
    avoid: Collection[str] = ()
    """Servers whose answers were bad."""
    infer: bool = False
    """Whether a signed NXDOMAIN for an ancestor may stand for the name, because it will be validated."""


ZoneOf = Callable[[Name, int], Name]
"""Gives the forward or stub zone that a name and type are routed by, or else the root."""


class Iterator:
    hosts: Hosts

    def __init__(
        self, zone_of: ZoneOf, hints: Hints, settings: RecursionSettings, dial: Dial, random: Random, store: Store
    ) -> None:
        self._zone_of = zone_of
        self._settings = settings
        self._store = store
        self._servers = Servers(settings, random)
        self._queries = Queries(dial, self._servers)
        self._hints = self._servers.in_family(address for addresses in hints.values() for address in addresses)
        self._delegations: Shelf[Delegation] = Shelf(store)
        self._no_cut: Shelf[Name] = Shelf(store)
        """Names for which a zone's servers gave no referral, each with that zone."""
        self._whole_names: Shelf[bool] = Shelf(store)
        self._outages = Outages(store, self._queries, self._servers)
        self._stubs: dict[Name, Delegation] = {}

    def referral_ds(self, zone: Name) -> Step | None:
        delegation = self._delegations.get(zone)
        step = delegation.ds if delegation else None
        return step if step and self._store.now() < self._store.end_of(step) else None

    async def fetch(self, subquery: Subquery, stub: tuple[Address, ...], effort: Effort) -> list[Step]:
        """`stub` has the servers of the stub zone that the name is in, if there is one."""
        self._servers.forget()
        delegation = self._closest(subquery, stub) or await self._root(effort)
        probe_type = RdataType.A if self._settings.qname_minimisation else None
        while True:
            self._outages.admit(delegation.zone)
            if effort.entering and not effort.seeking:
                effort.entering(delegation, effort)
            verdict = None
            if probe_type == RdataType.NS or (probe_type and not self._whole_names.get(delegation.zone)):
                verdict = await self._probe(delegation, subquery, probe_type, effort)
            verdict = verdict or await self._query(delegation, subquery, effort).run()
            if isinstance(verdict, Referral):
                delegation = self._follow(delegation, verdict, effort)
            elif probe_type != RdataType.NS and _may_have_skipped_parent(verdict.steps[0], delegation.zone):
                probe_type = RdataType.NS
            else:
                self._learn_child_hosts(delegation, verdict.message)
                if verdict.steps[0].kind is Kind.NXDOMAIN and subquery.name != delegation.zone:
                    self._delegations.drop(subquery.name)  # Asked for DS, the parent says that it is revoked.
                return verdict.steps

    def _closest(self, subquery: Subquery, stub: tuple[Address, ...]) -> Delegation | None:
        top = self._zone_of(subquery.name, subquery.rdtype)
        for zone in names.descent(top, holder(subquery.name, subquery.rdtype))[:0:-1]:
            delegation = self._delegations.get(zone)
            if delegation and not delegation.is_dead_end and all(map(self._delegations.get, delegation.cuts[1:-1])):
                return delegation
        return self._stubs.setdefault(top, Delegation((top,), configured=stub)) if stub else self._delegations.get(ROOT)

    async def _root(self, effort: Effort) -> Delegation:
        """RFC 8109. The hints stay in use unless the reply gives addresses."""
        hints = Delegation((ROOT,), configured=self._hints)
        if not self._settings.prime:
            return hints
        self._outages.admit(ROOT)
        root, expires = hints, self._store.now() + PRIME_AGAIN
        try:
            verdict = await self._query(hints, Subquery(ROOT, RdataType.NS), effort.hurried(0.4)).run()
        except NoAuthorityError:
            verdict = None
        if isinstance(verdict, Answer) and (step := verdict.steps[0]).kind is Kind.DATA:
            glue, ttl = read_hosts(step.answer[0], verdict.message, ROOT)
            if addresses := self._servers.usable(rdata for rdatas in glue.values() for rdata in rdatas):
                root = Delegation((ROOT,), configured=tuple(addresses))
            expires = max(expires, self._store.expiry(step.origin.received, ttl))
        self._delegations.put(ROOT, root, expires, root.size)
        return root

    async def _probe(
        self, delegation: Delegation, subquery: Subquery, rdtype: int, effort: Effort
    ) -> Answer | Referral | None:
        """Looks for the next zone cut with ancestors of the name (RFC 9156). None says to ask for the whole name."""
        for ancestor in _revealed(names.descent(delegation.zone, subquery.name)):
            if self._no_cut.get(ancestor, rdtype) == delegation.zone:
                continue
            query = self._query(delegation, Subquery(ancestor, rdtype), effort.hurried(0.7))
            try:
                verdict = await query.run(MINIMISE_REFUSALS)
            except NoAuthorityError as error:
                if error.hopeless:
                    raise
                return await self._ask_whole(delegation, subquery, ancestor, effort)
            if isinstance(verdict, Referral):
                return verdict
            step = verdict.steps[0]
            if step.kind is Kind.NXDOMAIN:
                # Some servers deny names that only have names below them, so an unsigned denial proves nothing.
                if subquery.infer and not subquery.avoid and any(rrset.signatures for rrset in step.authority):
                    denial = Step(
                        step.kind, subquery.name, subquery.rdtype, step.origin, (), step.authority, inferred=True
                    )
                    return Answer([denial], verdict.message)
                return None
            if step.answer and step.answer[0].rdtype == RdataType.DNAME:
                return None
            self._no_cut.put(ancestor, delegation.zone, self._store.end_of(step), 0, rdtype)
        return None

    async def _ask_whole(
        self, delegation: Delegation, subquery: Subquery, failed: Name, effort: Effort
    ) -> Answer | Referral:
        """Remembers a zone that ignores empty non-terminals. A passing fault must not cost the privacy of a TLD."""
        verdict, zone = await self._query(delegation, subquery, effort).run(), delegation.zone
        if isinstance(verdict, Referral):
            was_empty = names.below(verdict.ns.name, failed)
        else:
            was_empty = verdict.steps[0].kind is not Kind.NXDOMAIN or names.depth(zone) > 1
        if was_empty:
            self._whole_names.put(zone, True, self._store.now() + WHOLE_NAMES_FOR, 0)
        return verdict

    def _query(self, delegation: Delegation, subquery: Subquery, effort: Effort) -> ZoneQuery:
        name, rdtype, zone = subquery.name, subquery.rdtype, delegation.zone
        top = self._zone_of(zone, RdataType.SOA)

        def speaks_for(alias: Name) -> bool:
            held = holder(alias, rdtype)
            if not names.within(held, zone) or self._zone_of(alias, rdtype) != top:
                return False
            return not any(map(self._delegations.get, names.descent(zone, held)[1:]))

        def judge(reply: Message, server: str) -> Answer | Referral | Unusable:
            origin = Origin(server, self._store.now(), delegation.cuts)
            return classify(reply, name, rdtype, origin, speaks_for, self._settings.chain_length + 1)

        candidates = Candidates(delegation, subquery.avoid, self._servers, self.hosts, self._own_glue)
        edns = EdnsChoice(self._servers, subquery.avoid, signed=delegation.is_signed)
        return ZoneQuery(
            delegation, (name, rdtype), candidates, edns, judge, self._queries, self._servers, self._outages, effort
        )

    def _own_glue(self, host: Name) -> tuple[bytes, ...]:
        for zone in names.lineage(host)[:-1]:
            if (delegation := self._delegations.get(zone)) and (glue := delegation.hosts.get(host)):
                return glue
        return ()

    def _follow(self, parent: Delegation, referral: Referral, effort: Effort) -> Delegation:
        zone = referral.ns.name
        glue, ttl = read_hosts(referral.ns, referral.message, parent.zone)
        # No delegation outlives the one above it, or a revoked zone could live on through its children.
        expires = min(parent.expires, self._store.expiry(referral.origin.received, ttl))
        child = Delegation((*parent.cuts, zone), glue, expires=expires, ds=referral.ds())
        self._delegations.put(zone, child, expires, child.size)
        if effort.trace:
            effort.note("referral", zone, f"{referral.origin.server} refers to {' '.join(map(names.to_text, glue))}")
        return child

    def _learn_child_hosts(self, delegation: Delegation, reply: Message) -> None:
        zone = delegation.zone
        ns = reply.answer.get((zone, RdataType.NS)) or reply.authority.get((zone, RdataType.NS))
        if ns and delegation.hosts and self._delegations.get(zone) is delegation:
            named, _ = read_hosts(ns, reply, zone)
            parents = delegation.hosts
            further = {h: glue for h, glue in named.items() if h not in parents or not set(glue) <= set(parents[h])}
            if further != delegation.child_hosts:
                delegation.child_hosts = further
                self._delegations.put(zone, delegation, delegation.expires, delegation.size)


def _revealed(descent: list[Name]) -> list[Name]:
    """The ancestors to ask about, of all from a zone down to a name."""
    stride = max(1, -(-(len(descent) - 1 - SINGLE_LABEL_STEPS) // (MINIMISE_STEPS - SINGLE_LABEL_STEPS)))
    return descent[1:-1][:SINGLE_LABEL_STEPS] + descent[SINGLE_LABEL_STEPS + stride : -1 : stride]


def _may_have_skipped_parent(step: Step, zone: Name) -> bool:
    """A server of both a zone and its grandparent answers for DS from the zone itself (RFC 4035 §4.2)."""
    if step.rdtype != RdataType.DS or step.kind is not Kind.NODATA or not names.below(names.parent(step.name), zone):
        return False
    return is_from_child(step) or not step.authority
