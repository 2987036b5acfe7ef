"""The local stages of the query path. `LocalPolicy.__init__` lists them in their order."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure
from resolver.local.answers import addresses_in, aliases_in, joined
from resolver.local.dns64 import Dns64
from resolver.local.filters import Filter
from resolver.local.names import Lineage, lineage, wire
from resolver.local.rebinding import Rebinding
from resolver.local.records import Verdict
from resolver.local.rules import Action, Rank
from resolver.local.zones import OwnNames
from resolver.result import CLASS_IN
from resolver.stages import Asked, Lookup

LONGEST_CHAIN = 12
"""CNAMEs of our own that are followed for one question."""

_LOOP = Verdict("alias_loop", failure(EDECode.OTHER, "the local CNAME records make a loop, or too long a chain"))
_HOME_ARPA_DS = wire("home.arpa.") + RdataType.DS.to_bytes(2) + CLASS_IN
_NOT_FOLLOWED = (RdataType.CNAME, RdataType.ANY)
_AAAA = RdataType.AAAA.value
_PTR_IN = RdataType.PTR.to_bytes(2) + CLASS_IN


@dataclass(frozen=True)
class Shared:
    """What is the same for every group."""

    identity: dict[bytes, Verdict]
    own: OwnNames
    rebinding: Rebinding | None
    dns64: Dns64 | None
    answered: Counter[str]


class Permit(NamedTuple):
    """The best rule that has let a name of the chain pass. From there on, only a rule that outranks it applies."""

    rank: int
    source: str = ""


NO_PERMIT = Permit(max(Rank) + 1)
_UNFILTERED = Permit(min(Rank))


class Case:
    """One question on its way through the stages."""

    __slots__ = ("asked", "entry", "hops", "inherited", "lookup", "names", "permit", "rdtype", "stage")

    entry: Entry
    """The public answer, as the stages so far have left it."""

    def __init__(self, asked: Asked, lookup: Lookup, hops: int = 0, permit: Permit = NO_PERMIT) -> None:
        self.asked = asked
        self.lookup = lookup
        self.hops = hops
        self.inherited = self.permit = permit
        self.names = lineage(asked.key[:-4])
        self.rdtype = asked.key[-4] << 8 | asked.key[-3]
        self.stage = ""

    def about(self, key: bytes, permit: Permit) -> "Case":
        return Case(self.asked._replace(key=key), self.lookup, self.hops + 1, permit)


Stage = Callable[[Case], Verdict | None]
"""Ends the question with a verdict, or hands it on."""


class LocalPolicy:
    def __init__(self, shared: Shared, lists: Filter) -> None:
        self._shared = shared
        self._lists = lists
        stages: list[tuple[Stage, object]] = [
            # Each stage, and what it needs to be of any use.
            (self._dns64_pointer, shared.dns64),
            (self._own_names, True),
            (self._listed_name, lists.has_rules),
            (self._public_answer, True),
            (self._aliases, True),
            (self._listed_address, lists.has_address_triggers),
            (self._rebinding, shared.rebinding),
            (self._dns64, shared.dns64),
        ]
        self._stages = [stage for stage, needed in stages if needed]

    def answer(self, asked: Asked, lookup: Lookup) -> Entry:
        verdict = self._complete(Case(asked, lookup))
        if verdict.stage:
            self._shared.answered[verdict.stage] += 1
        return verdict.entry

    def decide(self, case: Case) -> Verdict:
        """With no stage if the public answer stands."""
        for stage in self._stages:
            if verdict := stage(case):
                return verdict
        return Verdict(case.stage, case.entry)

    def follow(self, case: Case, verdict: Verdict) -> Case:
        """The question about the verdict's alias."""
        if verdict.stage == "rpz":
            # A policy zone's rewrite is not filtered again: its target often lies under its own trigger.
            case.permit = _UNFILTERED
        else:
            self._apply_lists(case, case.names)  # No list blocks an own name, but one may allow it.
        return case.about(verdict.alias + case.asked.key[-4:], case.permit)

    def _complete(self, case: Case) -> Verdict:
        """Follows a CNAME of our own, to wherever it leads."""
        if case.hops > LONGEST_CHAIN:
            return _LOOP
        head = self.decide(case)
        if not head.alias:
            return head
        tail = self._complete(self.follow(case, head))
        entry = joined(case.asked.key, head.entry, head.alias, tail.entry, case.asked.now)
        return Verdict(tail.stage or head.stage, entry)

    def _own_names(self, case: Case) -> Verdict | None:
        key = case.asked.key
        # RFC 8375 §4: a validating client needs the public proof that home.arpa is unsigned.
        if not key.endswith(CLASS_IN) or (key == _HOME_ARPA_DS and case.asked.dnssec_ok):
            return self._shared.identity.get(key) or Verdict("", case.lookup(key))
        return self._shared.identity.get(key) or self._shared.own.answer(case.names, case.rdtype)

    def _listed_name(self, case: Case) -> Verdict | None:
        return self._apply_lists(case, case.names)

    def _apply_lists(self, case: Case, names: Lineage) -> Verdict | None:
        """To one name of the chain."""
        match = self._lists.by_name(names, case.asked.datagram) if self._lists.has_rules else None
        if not match or match.rank >= case.permit.rank:
            return None
        if match.action is Action.PASS:
            case.permit = Permit(match.rank, match.source)
        return self._lists.verdict(match, names[0], case.rdtype, case.asked.datagram)

    def _dns64_pointer(self, case: Case) -> Verdict | None:
        dns64 = self._shared.dns64
        if not dns64 or not case.asked.key.endswith(_PTR_IN) or not _may_synthesise(case):
            return None
        return dns64.pointer(case.names[0])

    def _public_answer(self, case: Case) -> None:
        case.entry = case.lookup(case.asked.key)

    def _aliases(self, case: Case) -> Verdict | None:
        """The target of a public CNAME may be an own name, or a listed one."""
        key = case.asked.key
        for target in aliases_in(key, case.entry):
            names = lineage(target)
            if self._shared.own.answer(names, case.rdtype):
                if case.rdtype not in _NOT_FOLLOWED:
                    tail = self._complete(case.about(target + key[-4:], case.permit))
                    case.entry = joined(key, case.entry, target, tail.entry, case.asked.now)
                    case.stage, case.permit = tail.stage, _UNFILTERED  # The tail has been through the lists.
                break
            if verdict := self._apply_lists(case, names):
                return verdict
        return None

    def _listed_address(self, case: Case) -> Verdict | None:
        if case.permit.rank <= Rank.RPZ or not (match := self._lists.by_address(addresses_in(case.entry))):
            return None
        return self._lists.verdict(match, case.names[0], case.rdtype, case.asked.datagram)

    def _rebinding(self, case: Case) -> None:
        rebinding = self._shared.rebinding
        if rebinding and (entry := rebinding.clean(case.asked.key, case.names, case.entry, case.asked.now)):
            case.stage, case.entry = "rebinding", entry

    def _dns64(self, case: Case) -> Verdict | None:
        dns64 = self._shared.dns64
        if not dns64 or case.rdtype != _AAAA or not _may_synthesise(case):
            return None
        return dns64.synthesise(case.asked, case.entry, lambda key: self._complete(case.about(key, case.inherited)))


def _may_synthesise(case: Case) -> bool:
    """A client that validates for itself would reject synthetic records (RFC 6147 §5.5)."""
    return not (case.asked.dnssec_ok and case.asked.checking_disabled)
