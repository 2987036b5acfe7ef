"""The lists of one group: which rule wins, and the answer that it gives."""

from collections.abc import Mapping
from copy import copy
from ipaddress import IPv6Network

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure
from resolver.stages.addresses import ADDRESS_TYPES, BINDING_TYPES, WELL_KNOWN_PREFIX, destinations
from resolver.stages.blocking.rules import Action, Hit, Rank, Rule, Rules, leads_nowhere
from resolver.stages.blocking.tally import Tally
from resolver.stages.query import DROP, TRUNCATE, Answer, Permit, Question
from resolver.stages.records import NODE_BYTES, Record, fixed, placeholder_soa
from resolver.verdict import Kind, Verdict
from resolver.wire.names import ROOT, WILDCARD, Lineage, Name, from_text, substitute
from resolver.wire.records import ExtendedError
from resolver.wire.writer import ASKED

_BLOCKED = ExtendedError(EDECode.BLOCKED, "blocked by a list")
FORGED = ExtendedError(EDECode.FORGED_ANSWER, "rewritten by policy")
_TOO_LONG = failure(EDECode.FORGED_ANSWER, "the policy's answer is too long", dns.rcode.YXDOMAIN)

CANARIES = ("use-application-dns.net", "mask.icloud.com", "mask-h2.icloud.com")
"""NXDOMAIN for the first keeps Firefox from turning on its own DoH, and for the others turns off Private Relay."""
_CANARIES = frozenset(map(from_text, CANARIES))


class Filter:
    def __init__(
        self, lists: Mapping[Tally, Rules], ttl: int, null_address: bool, nat64_prefix: IPv6Network = WELL_KNOWN_PREFIX
    ) -> None:
        """`lists` are in their order, each with the table that holds its rules."""
        self._lists, self._ttl, self._nat64_prefix = lists, ttl, nat64_prefix
        self._order = {origin: at for at, origin in enumerate(lists)}
        self._tables = list(dict.fromkeys(table for origin, table in lists.items() if origin.loaded))
        self._address_tables = [table for table in self._tables if table.has_addresses]
        self._client: frozenset[str] = frozenset()

        self._denial = denial = [placeholder_soa(ASKED, ttl)]
        self._nodata = fixed(authority=denial, error=_BLOCKED)
        nxdomain = fixed(authority=denial, rcode=dns.rcode.NXDOMAIN, error=_BLOCKED)
        self._entries = {
            Action.BLOCK: self._nodata if null_address else nxdomain,
            Action.NXDOMAIN: nxdomain,
            Action.NODATA: self._nodata,
            Action.REFUSED: failure(*_BLOCKED, dns.rcode.REFUSED),
            Action.SERVFAIL: failure(*_BLOCKED),
            Action.DROP: DROP,
            Action.TCP_ONLY: TRUNCATE,
        }
        self._null_addresses: dict[int, Entry] = {
            rdtype: fixed([Record(ASKED, rdtype, ttl, bytes(size))], error=_BLOCKED)
            for rdtype, size in ((RdataType.A, 4), (RdataType.AAAA, 16))
            if null_address
        }

    def for_client(self, client: frozenset[str]) -> "Filter":
        """For clients that answer to these values of `$client`."""
        other = copy(self)
        other._client = client
        return other

    def by_name(self, question: Question, names: Lineage) -> Answer | None:
        """Applies the lists to one name of the question's chain. A rule that lets it pass becomes the permit."""
        hits: list[Hit] = []
        for table in self._tables:
            hits += table.by_name(names)
        if not hits:
            return None
        hits = self._in_force(hits, names, question.rdtype if names is question.names else RdataType.CNAME)
        if question.rdtype == RdataType.DS or (question.rdtype == RdataType.DNSKEY and question.flags.dnssec_ok):
            # A client that validates needs these of a blocked domain to accept an allowed name below it.
            hits = [hit for hit in hits if _names_type(hit.rule, question.rdtype)]
        if hits and hits[0].rule.action is Action.TCP_ONLY and not question.datagram:
            # The policy zones have had their way, which leaves the blocklists.
            hits = [hit for hit in hits if hit.rule.rank > Rank.RPZ]
        if hits and hits[0].rule.rank < question.permit.rank:
            if hits[0].rule.action is not Action.PASS:
                return self._answer(hits, names[0], question)
            question.permit = Permit(hits[0].rule.rank, *self._cite(hits[0]))
        enforced = question.permit.rank and [hit for hit in hits if hit.rule.rank is Rank.SAFE_SEARCH]
        return self._answer(enforced, names[0], question) if enforced else None

    def by_address(self, question: Question, entry: Entry) -> Answer | None:
        """Applies the lists to every address that the answer would lead the client to."""
        if not self._address_tables:
            return None
        records = entry.plain.data(all_sections=question.rdtype in BINDING_TYPES)
        addresses = [each for record in records for each in destinations(*record, self._nat64_prefix) or ()]
        hits = self._address_hits(question, addresses)
        if hits and hits[0].rule.action is Action.PASS and hits[0].rule.rank is not Rank.RPZ:
            # An exception holds for its own address alone. In a policy zone the best match decides for all.
            each = (self._address_hits(question, [address]) for address in addresses)
            hits = next((found for found in each if found and found[0].rule.action is not Action.PASS), [])
        if not hits or hits[0].rule.rank >= question.permit.rank:
            return None
        return self._answer(hits, question.names[0], question)

    def _address_hits(self, question: Question, addresses: list[int]) -> list[Hit]:
        hits = [hit for table in self._address_tables for hit in table.by_address(addresses)]
        return self._in_force(hits, question.names, question.rdtype)

    def _in_force(self, hits: list[Hit], names: Lineage, rdtype: int) -> list[Hit]:
        """The best first: by rank, then by the order of the lists, then the longest name or prefix."""
        hits = [
            hit
            for hit in hits
            if hit.rule.origin in self._order
            and (not hit.rule.scope or hit.rule.scope.takes_in(names, rdtype, self._client))
        ]
        if cancelled := {_meaning(hit) for hit in hits if hit.rule.is_badfilter}:
            hits = [hit for hit in hits if _meaning(hit) not in cancelled]
        for rank, action in {(hit.rule.rank, hit.rule.action) for hit in hits if hit.rule.is_unrewrite}:
            ranks = range(rank, Rank.REWRITE + 1)
            hits = [hit for hit in hits if hit.rule.rank not in ranks or action not in (Action.PASS, hit.rule.action)]
        return sorted(hits, key=lambda hit: (*self._place(hit), _precedence(hit.rule.action), hit.line))

    def _place(self, hit: Hit) -> tuple[int, int, int]:
        return hit.rule.rank, self._order[hit.rule.origin], hit.distance

    def _cite(self, hit: Hit) -> tuple[str, str]:
        return hit.rule.origin.place(hit.line), self._lists[hit.rule.origin].spell(hit)

    def _answer(self, hits: list[Hit], name: Name, question: Question) -> Answer | None:
        """What the first hit makes of the name. None if it lets it pass."""
        rule, rdtype = hits[0].rule, question.rdtype
        if (action := rule.action) is Action.PASS or (action is Action.TCP_ONLY and not question.datagram):
            return None
        source, line = self._cite(hits[0])
        verdict = Verdict(Kind.BLOCKED if _blocks(action) else Kind.LOCAL, rule.origin.kind, source, rule=line)
        if not isinstance(action, Record):
            if action is Action.BLOCK and name in _CANARIES:
                action = Action.NXDOMAIN  # a null address would tell the program that nothing is filtered here
            if action is Action.BLOCK and rdtype in self._null_addresses:
                return Answer(self._null_addresses[rdtype], verdict)
            if action is Action.BLOCK and rule.scope and (rule.scope.types or rule.scope.not_types):
                return Answer(self._nodata, verdict)  # NXDOMAIN would deny the other types too
            return Answer(self._entries[action], verdict)
        ttl = action.ttl if rule.rank is Rank.RPZ else self._ttl
        if action.rdtype == RdataType.CNAME:
            target: Name | None = action.rdata.lower()
            if target and target.startswith(WILDCARD):
                target = substitute(name, ROOT, target.removeprefix(WILDCARD))
            if not target or target == name:  # a target may lie under its own trigger
                return None if target else Answer(_TOO_LONG, verdict)
            entry = fixed([action._replace(ttl=ttl, rdata=target)], error=FORGED)
            return Answer(entry, verdict, b"" if rdtype in (RdataType.CNAME, RdataType.ANY) else target)
        data = dict.fromkeys(hit.rule.action for hit in hits if self._place(hit) == self._place(hits[0]))
        records = [each for each in data if isinstance(each, Record) and rdtype in (each.rdtype, RdataType.ANY)]
        if sum(len(record.rdata) + 12 for record in records) > NODE_BYTES:
            return Answer(_TOO_LONG, verdict)
        records = records if rule.rank is Rank.RPZ else [record._replace(ttl=ttl) for record in records]
        return Answer(fixed(records, authority=() if records else self._denial, error=FORGED), verdict)


def _names_type(rule: Rule, rdtype: int) -> bool:
    """Whether the rule's `$dnstype` or its own data singles out that type."""
    has_data = isinstance(rule.action, Record) and rule.action.rdtype == rdtype
    return has_data or bool(rule.scope and rdtype in rule.scope.types)


def _blocks(action: Action | Record) -> bool:
    return not isinstance(action, Record) or (action.rdtype in ADDRESS_TYPES and leads_nowhere(action.rdata))


def _meaning(hit: Hit) -> tuple[object, ...]:
    return hit.key, hit.rule.rank, hit.rule.reach, hit.rule.action, hit.rule.scope, hit.rule.is_unrewrite


def _precedence(action: Action | Record) -> int:
    """Among the rules for one name in one list: no data, then an alias, then other records."""
    return 1 + (action.rdtype != RdataType.CNAME) if isinstance(action, Record) else 0
