"""The lists of one group: which rule wins, and the answer that it gives."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure
from resolver.local.addresses import is_ipv4
from resolver.local.names import WILDCARD, Lineage
from resolver.local.records import ASKED, Record, Verdict, fixed, placeholder_soa
from resolver.local.rules import Action, Rank, Reach, Rule, RuleTable, address_key
from resolver.local.tally import Tally
from resolver.result import ExtendedError
from resolver.stages import DROP, TRUNCATE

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
        self.has_rules = any(origin.loaded for origin in lists)
        self.has_address_triggers = bool(lengths)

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

    def by_name(self, names: Lineage, datagram: bool) -> Match | None:
        found = self._table.find(names)
        if not found:
            return None
        found = [item for item in reversed(found) if int(item[1].reach) & (_BELOW if item[0] else _NAME)]
        match = self._best(found)
        if match and not datagram and match.action is Action.TCP_ONLY:
            # The policy zones have had their way, which leaves the blocklists.
            return self._best(item for item in found if item[1].rank > Rank.RPZ)
        return match

    def by_address(self, addresses: list[int]) -> Match | None:
        """An IPv6 trigger as short as ::/0 does not take in the IPv4 addresses that are mapped below it."""
        keys = [
            address_key(address, length)
            for length in self._prefix_lengths
            for address in addresses
            if length >= 96 or not is_ipv4(address)
        ]
        return self._best(reversed(self._table.find(keys)))

    def _best(self, found: Iterable[tuple[int, Rule, int]]) -> Match | None:
        """By rank, then by the order of the lists, then the longest name or prefix."""
        match, best = None, None
        for index, rule, line in found:
            if rule.origin in self._order:
                standing = rule.rank, self._order[rule.origin], index
                if best is None or standing < best:
                    match, best = Match([rule], line), standing
                elif match and standing == best:
                    match.rules.append(rule)
        return match

    def verdict(self, match: Match, name: bytes, rdtype: int, datagram: bool) -> Verdict | None:
        """None if the rule lets the name pass."""
        origin, _, _, action = match.rules[0]
        if isinstance(action, Record):
            return self._local_data(match, name, rdtype)
        if action is Action.PASS or (action is Action.TCP_ONLY and not datagram):
            return None
        null_address = self._null_addresses.get(rdtype) if action is Action.BLOCK else None
        return Verdict(origin.kind, null_address or self._entries[action], match.source)

    def _local_data(self, match: Match, name: bytes, rdtype: int) -> Verdict:
        stage = match.rules[0].origin.kind
        records = [rule.action for rule in match.rules if isinstance(rule.action, Record)]
        if records[0].rdtype == RdataType.CNAME:
            target = records[0].rdata.lower()
            if target.startswith(WILDCARD):
                target = name[:-1] + target[len(WILDCARD) :]
            if len(target) > 255:
                return Verdict(stage, _TOO_LONG, match.source)
            entry = fixed([records[0]._replace(rdata=target)], error=_FORGED)
            return Verdict(stage, entry, match.source, b"" if rdtype in (RdataType.CNAME, RdataType.ANY) else target)
        records = [record for record in records if rdtype in (record.rdtype, RdataType.ANY)]
        return Verdict(stage, fixed(records, error=_FORGED) if records else self._nodata, match.source)
