"""The RRset cache: steps from authoritative answers, each with what validation has found so far.

Glue and the NS records of referrals rank lower (RFC 2181 §5.4.1). They stay with their delegation, and reach no client.
"""

from dataclasses import replace

from dns.rdatatype import RdataType

from resolver.rrcache.steps import ALIAS, DATA, SECURE, UNCHECKED, Step, redirect
from resolver.rrcache.store import Partition, Store, is_fresh
from resolver.wire import names
from resolver.wire.dnssec import read_signature
from resolver.wire.names import Name

BESIDE_CNAME = frozenset(RdataType[name].value for name in ("CNAME", "RRSIG", "NSEC", "KEY", "ANY", "DS"))
"""A name's alias does not settle these questions (RFC 4035 §2.5)."""


TARGET_KEPT = 7 * 86400
"""Seconds for which it is remembered where an alias has led."""


class RRsetCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._steps: Partition[Step] = Partition(store)
        self._last_targets: Partition[Name] = Partition(store)
        self._has_seen_dname = False

    def get(self, name: Name, rdtype: int, for_client: bool = False) -> Step | None:
        step = self._steps.get(name, rdtype)
        if not step and rdtype not in BESIDE_CNAME:
            step = self._steps.get(name, _ANY_ALIAS)
        if step and for_client and not is_fresh(step.origin.received, self._store.end_of(step), self._store.now()):
            return None
        return step

    def records(self, name: Name, rdtype: int) -> Step | None:
        """Returns the step with the name's own records of this type, if they are cached."""
        step = self._steps.get(name, rdtype)
        return step if step and step.kind is DATA else None

    def last_target(self, name: Name, rdtype: int) -> Name | None:
        """Returns where the name led when it was last seen, if it was an alias then. That may have expired."""
        return None if rdtype in BESIDE_CNAME else self._last_targets.get(name)

    def redirect(self, name: Name, rdtype: int, highest: Name) -> Step | None:
        """A validated DNAME, at `highest` or below, also holds for names that were never asked (RFC 6672 §3.4)."""
        for owner in names.descent(highest, name)[:-1] if self._has_seen_dname else ():
            known = self.get(owner, _DNAME, True)
            if known and known.kind is DATA and known.security is SECURE and not known.authority:
                step = redirect(known.answer[0], name, rdtype, known.origin, ())
                step.security, step.signed_until = known.security, known.signed_until
                return step
        return None

    def put(self, step: Step) -> None:
        """A forwarder is a cache itself, and a denial without an SOA is not kept (RFC 2308 §5)."""
        if not step.origin.cuts or not (step.answer or step.soa):
            return
        if step.security is UNCHECKED:  # any of its signatures may turn out to be the good one
            originals = [
                read_signature(each).original_ttl for rrset in step.answer + step.authority for each in rrset.signatures
            ]
            step.cap_ttls(min(self._store.max_ttl, max(originals)) if originals else self._store.max_ttl)
        if (slot := _slot(step)) == _ANY_ALIAS:
            self._steps.drop(step.name, step.rdtype)
            if not step.holds_for_all_types:
                return
            target = step.answer[-1].target
            self._last_targets.put(step.name, target, step.origin.received + TARGET_KEPT, len(target))
        elif step.rdtype not in BESIDE_CNAME:
            self._last_targets.drop(step.name)
        self._has_seen_dname = self._has_seen_dname or slot == _DNAME
        self._steps.put(step.name, step, self._store.end_of(step), step.size(), slot)
        if step.security is SECURE and step.answer and step.answer[0].name != step.name:
            dname = step.answer[0]
            self.put(
                replace(step, kind=DATA, name=dname.name, rdtype=dname.rdtype, answer=(dname,), contradicted=False)
            )

    def forget(self, step: Step) -> None:
        """Drops the step and where it led, unless another has replaced it. The store may hold a copy of it by now."""
        if (held := self._steps.get(step.name, slot := _slot(step))) and held.origin == step.origin:
            self._steps.drop(step.name, slot)
            if slot == _ANY_ALIAS:
                self._last_targets.drop(step.name)


_ANY_ALIAS = -1
_DNAME = RdataType.DNAME.value


def _slot(step: Step) -> int:
    return _ANY_ALIAS if step.kind is ALIAS and step.rdtype not in BESIDE_CNAME else step.rdtype
