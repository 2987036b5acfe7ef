"""The lists of one group: which rule wins, and the answer that it gives."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure
from resolver.stages.addresses import addresses_in, is_ipv4
from resolver.stages.blocking.rules import Action, Rank, Reach, Rule, RuleTable, address_key
from resolver.stages.blocking.tally import Tally
from resolver.stages.query import DROP, TRUNCATE, Answer, Permit, Question
from resolver.stages.records import Record, fixed, placeholder_soa
from resolver.verdict import Kind, Verdict
from resolver.wire.names import ROOT, WILDCARD, Lineage, Name, substitute
from resolver.wire.records import ExtendedError
from resolver.wire.writer import ASKED

_BLOCKED = ExtendedError(EDECode.BLOCKED, "blocked by a list")
_FORGED = ExtendedError(EDECode.FORGED_ANSWER, "rewritten by a response policy zone")
_TOO_LONG = failure(EDECode.FORGED_ANSWER, "the policy's CNAME makes too long a name", dns.rcode.YXDOMAIN)
_NAME, _BELOW = Reach.NAME.value, Reach.BELOW.value


class Match(NamedTuple):
    """The rules of the trigger that won, in the order of their lines. Only local data has several."""

    rules: list[Rule]
    line: int

    @property
    def rank(self) -> Rank:
        return self.rules[0].rank

    @property
    def action(self) -> Action | Record:
        return self.rules[0].action

    @property
    def source(self) -> str:
        return self.rules[0].origin.place(self.line)


class Filter:
    def __init__(self, table: RuleTable, lists: Sequence[Tally], ttl: int, null_address: bool) -> None:
        self._table = table
        self._order = {origin: at for at, origin in enumerate(dict.fromkeys(lists))}
        lengths = {length for origin in lists for length in table.prefix_lengths.get(origin, ())}
        self._prefix_lengths = sorted(lengths, reverse=True)
        self._has_rules = any(origin.loaded for origin in lists)

        denial = [placeholder_soa(ASKED, ttl)]
        self._nodata = fixed(authority=denial, error=_BLOCKED)
        nxdomain = fixed(authority=denial, rcode=dns.rcode.NXDOMAIN, error=_BLOCKED)
        self._entries = {
            Action.BLOCK: self._nodata if null_address else nxdomain,
            Action.NXDOMAIN: nxdomain,
            Action.NODATA: self._nodata,
            Action.DROP: DROP,
            Action.TCP_ONLY: TRUNCATE,
        }
        self._null_addresses: dict[int, Entry] = {
            rdtype: fixed([Record(ASKED, rdtype, ttl, bytes(size))], error=_BLOCKED)
            for rdtype, size in ((RdataType.A, 4), (RdataType.AAAA, 16))
            if null_address
        }

    def by_name(self, question: Question, names: Lineage) -> Answer | None:
        """Applies the lists to one name of the question's chain. A rule that lets it pass becomes the permit."""
        if not self._has_rules or not (found := self._table.find(names)):
            return None
        found = [item for item in reversed(found) if int(item[1].reach) & (_BELOW if item[0] else _NAME)]
        match = self._best(found)
        if match and not question.datagram and match.action is Action.TCP_ONLY:
            # The policy zones have had their way, which leaves the blocklists.
            match = self._best(item for item in found if item[1].rank > Rank.RPZ)
        if not match or match.rank >= question.permit.rank:
            return None
        if match.action is Action.PASS:
            question.permit = Permit(match.rank, match.source)
        return self._answer(match, names[0], question)

    def by_address(self, question: Question, entry: Entry) -> Answer | None:
        """Applies the address triggers. An IPv6 one as short as ::/0 does not take in the mapped IPv4 addresses."""
        if not self._prefix_lengths or question.permit.rank <= Rank.RPZ:
            return None
        addresses = addresses_in(entry)
        keys = [
            address_key(address, length)
            for length in self._prefix_lengths
            for address in addresses
            if length >= 96 or not is_ipv4(address)
        ]
        match = self._best(reversed(self._table.find(keys)))
        return self._answer(match, question.names[0], question) if match else None

    def _best(self, found: Iterable[tuple[int, Rule, int]]) -> Match | None:
        """By rank, then by the order of the lists, then the longest name or prefix."""
        match, best = None, None
        for index, rule, line in found:
            if rule.origin in self._order:
                order = rule.rank, self._order[rule.origin], index
                if best is None or order < best:
                    match, best = Match([rule], line), order
                elif match and order == best:
                    match.rules.append(rule)
        return match

    def _answer(self, match: Match, name: Name, question: Question) -> Answer | None:
        """None if the rule lets the name pass."""
        action, rdtype = match.action, question.rdtype
        if action is Action.PASS or (action is Action.TCP_ONLY and not question.datagram):
            return None
        verdict = Verdict(Kind.BLOCKED, match.rules[0].origin.kind, match.source)
        if not isinstance(action, Record):
            null_address = self._null_addresses.get(rdtype) if action is Action.BLOCK else None
            return Answer(null_address or self._entries[action], verdict)
        if action.rdtype == RdataType.CNAME:
            target: Name | None = action.rdata.lower()
            if target and target.startswith(WILDCARD):
                target = substitute(name, ROOT, target.removeprefix(WILDCARD))
            if not target:
                return Answer(_TOO_LONG, verdict)
            entry = fixed([action._replace(rdata=target)], error=_FORGED)
            return Answer(entry, verdict, b"" if rdtype in (RdataType.CNAME, RdataType.ANY) else target)
        data = (rule.action for rule in match.rules if isinstance(rule.action, Record))
        records = [record for record in data if rdtype in (record.rdtype, RdataType.ANY)]
        return Answer(fixed(records, error=_FORGED) if records else self._nodata, verdict)
