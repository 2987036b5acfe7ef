"""The cache of delegations."""

import asyncio

from dns.rdatatype import RdataType

from resolver.recursion.replies import Referral
from resolver.rrcache.delegation import Delegation, read_hosts, renewal_time
from resolver.rrcache.steps import Step
from resolver.rrcache.store import Partition, Store
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.reader import Message

_NS = RdataType.NS.value


class Delegations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._zones: Partition[Delegation] = Partition(store)

    def get(self, zone: Name) -> Delegation | None:
        return self._zones.get(zone)

    def put(self, delegation: Delegation, expires: int) -> None:
        self._zones.put(delegation.cuts[-1], delegation, expires, delegation.size())

    def drop(self, zone: Name) -> None:
        self._zones.drop(zone)

    def closest(self, top: Name, name: Name, lasting: int = 0) -> Delegation | None:
        """Returns the deepest usable delegation between `top` and a name within it that outlasts the time `lasting`."""
        while len(name) > len(top):
            found = self.get(name)
            if found and found.expires > lasting and not found.is_dead_end() and self._has_ancestors(found):
                return found
            name = names.parent(name)
        return None

    def _has_ancestors(self, delegation: Delegation) -> bool:
        return not [zone for zone in delegation.cuts[1:-1] if not self.get(zone)]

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
        child = Delegation((*parent.cuts, zone), glue, (), expires, referral.ds())
        child.renew_at, child.learned = renewal_time(received, expires), asyncio.get_running_loop().time()
        self.put(child, expires)
        return child

    def learn_child_hosts(self, delegation: Delegation, reply: Message) -> None:
        """Notes the further servers that a zone names in its own reply."""
        zone = delegation.cuts[-1]
        ns = reply.answer.get((zone, _NS)) or reply.authority.get((zone, _NS))
        if ns and delegation.hosts and ns.rdatas != delegation.child_ns and self.get(zone) is delegation:
            delegation.child_ns = ns.rdatas
            named, _ = read_hosts(ns, reply, zone)
            parents = delegation.hosts
            further = {h: glue for h, glue in named.items() if h not in parents or not set(glue) <= set(parents[h])}
            if further != delegation.child_hosts:
                delegation.child_hosts = further
                self.put(delegation, delegation.expires)
