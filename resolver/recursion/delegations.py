"""The cache of delegations."""

import asyncio

from dns.rdatatype import RdataType

from resolver.recursion.replies import Referral
from resolver.rrcache.delegation import Delegation, read_hosts, renewal_time
from resolver.rrcache.steps import Step
from resolver.rrcache.store import Partition
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.reader import Message

_NS = RdataType.NS.value


class Delegations(Partition[Delegation]):
    def closest(self, top: Name, name: Name, lasting: int = 0) -> Delegation | None:
        """Returns the deepest usable delegation below `top` that holds the name and outlasts the time `lasting`."""
        for zone in names.descent(top, name)[:0:-1]:
            found = self.get(zone)
            if found and found.expires > lasting and not found.is_dead_end and all(map(self.get, found.cuts[1:-1])):
                return found
        return None

    def ds(self, zone: Name) -> Step | None:
        """Returns what the referral to the zone said about its DS records, while that is valid."""
        delegation = self.get(zone)
        step = delegation.ds if delegation else None
        return step if step and self._store.now() < self._store.end_of(step) else None

    def own_glue(self, host: Name) -> tuple[bytes, ...]:
        """Returns a name server's addresses from the referral to its own zone."""
        for zone in names.lineage(host)[:-1]:
            if (delegation := self.get(zone)) and (glue := delegation.hosts.get(host)):
                return glue
        return ()

    def learn(self, parent: Delegation, referral: Referral) -> Delegation:
        zone, received = referral.ns.name, referral.origin.received
        glue, ttl = read_hosts(referral.ns, referral.message, parent.zone)
        # No delegation outlives the one above it, or a revoked zone could live on through its children.
        expires = min(parent.expires, self._store.expiry(received, ttl))
        child = Delegation((*parent.cuts, zone), glue, expires=expires, ds=referral.ds())
        child.renew_at, child.learned = renewal_time(received, expires), asyncio.get_running_loop().time()
        self.put(zone, child, expires, child.size)
        return child

    def learn_child_hosts(self, delegation: Delegation, reply: Message) -> None:
        """Notes the further servers that a zone names in its own reply."""
        zone = delegation.zone
        ns = reply.answer.get((zone, _NS)) or reply.authority.get((zone, _NS))
        if ns and delegation.hosts and ns.rdatas != delegation.child_ns and self.get(zone) is delegation:
            delegation.child_ns = ns.rdatas
            named, _ = read_hosts(ns, reply, zone)
            parents = delegation.hosts
            further = {h: glue for h, glue in named.items() if h not in parents or not set(glue) <= set(parents[h])}
            if further != delegation.child_hosts:
                delegation.child_hosts = further
                self.put(zone, delegation, delegation.expires, delegation.size)
