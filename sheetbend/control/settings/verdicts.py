"""Says what the rules and lists now make of a name, for a client. It runs the real stages, and resolves nothing."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import dns.rdatatype

from boundary.items import Client
from resolver.stages.policy import Policy
from resolver.stages.query import NO_PERMIT, Question
from resolver.verdict import Kind
from resolver.wire.names import ROOT, lineage
from resolver.wire.queries import parse_query
from resolver.wire.records import RD, make_key
from resolver.wire.requests import write_query
from sheetbend.base.errors import UserError
from sheetbend.base.neighbours import neighbour_table, plain_address
from sheetbend.config.fields import parse_name
from sheetbend.config.stored import OwnRule, for_group
from sheetbend.control.runtime import Runtime
from sheetbend.control.settings.store import SettingsStore
from sheetbend.policy.groups import STRANGER
from transports.endpoint import is_address

MOST_ROWS = 1000
HTTP = ("https", "h3", "http")

Row = Mapping[str, Any]
VerdictReply = dict[str, Any]


class Verdicts:
    def __init__(self, runtime: Runtime, store: SettingsStore, mac_of: Callable[[str], str]) -> None:
        """`mac_of` gives the MAC address that was last seen with an address, which may be out of use by now."""
        self._runtime, self._store, self._last_mac = runtime, store, mac_of

    async def of_rows(self, rows: object) -> list[VerdictReply]:
        """Returns the present verdict on each row, which has the fields of a row of the history."""
        if not (isinstance(rows, list) and len(rows) <= MOST_ROWS and all(isinstance(row, dict) for row in rows)):
            raise UserError(f"send an array of at most {MOST_ROWS} objects, each with a name")
        neighbours, rules = cache(neighbour_table), self._rules()
        return [self._judge(row, self._policy_of(row, neighbours), rules) for row in rows]

    def on_rule(self, rule: OwnRule, asker: Row | None) -> tuple[VerdictReply, list[str]]:
        """Returns the verdict on the rule's name, and a sentence for each thing that keeps the rule from deciding."""
        groups, rules = self._runtime.components.local.groups, self._rules()
        meant = [groups.by_name.get(rule.group)] if rule.group else [groups.of(STRANGER), *groups.by_name.values()]
        policies = filter(None, [self._policy_of(asker) if asker else None, *meant])
        found = [
            (name, self._judge({"name": name}, policy, rules)) for policy in policies for name in rule.domains
        ] or [(rule.subject, self._judge({"name": rule.domains[0]}, groups.default, rules))]
        if not rule.holds(self._store.clock()):
            return found[0][1], [f"the rule holds from {rule.between.replace('-', ' to ')}, so not just now"]
        wanted = ("blocked",) if rule.action == "block" else ("allowed", "open")
        obstacles: dict[str, str] = {}
        for name, verdict in found:
            if verdict["verdict"] not in wanted:
                obstacles.setdefault(verdict["reason"], _obstacle(name, verdict))
        return found[0][1], list(obstacles.values())

    def client_of(self, row: Row, neighbours: Callable[[], Mapping[str, str]] = neighbour_table) -> Client:
        """Returns the client as the nodes would know it now."""
        roster = self._runtime.components.specs.roster
        if (address := _text(row, "client")) and not is_address(address):
            raise UserError(f"the client {address!r} is not an IP address")
        client = Client(address or "0.0.0.0", "tcp")
        if known := roster.by_name.get(_text(row, "client_name")):
            return client._replace(name=known.name, group=known.group or "")
        if not address:
            return client
        return roster.locate(client, lambda at: neighbours().get(plain_address(at)) or self._last_mac(at))

    def _policy_of(self, row: Row, neighbours: Callable[[], Mapping[str, str]] = neighbour_table) -> Policy:
        """Returns the policy of a row's client.

        The row's own group counts only without a client, or after a DoH path.
        """
        groups, client = self._runtime.components.local.groups, self.client_of(row, neighbours)
        given = groups.by_name.get(_text(row, "group"))
        if not client.name and not row.get("client"):
            return given or groups.of(STRANGER)
        by_path = given and given.paths and row.get("transport") in HTTP
        return groups.of(client._replace(path=given.paths[0]) if given and by_path else client)

    def _rules(self) -> Callable[[], dict[str, OwnRule]]:
        return cache(lambda: {rule.key: rule for rule in self._store.stored.rules})

    def _judge(self, row: Row, policy: Policy, rules: Callable[[], dict[str, OwnRule]]) -> VerdictReply:
        paused = self._store.in_force.is_paused(policy.group)
        verdict, source, line = _decide(row, policy)
        ruling = self._store.in_force.ruling_behind(source, line)
        own = rules().get(ruling.key) if ruling else None
        if verdict == "local":
            reason = "it is answered here, and no rule applies to such a name"
        elif verdict == "open":
            reason = "blocking is paused" if paused else "no rule or list has it"
        else:
            reason = f"by your rule to {own.summary}" if own else f"by {line} in {source}"
        fields = {"rule": line or None, "source": source or None, "own_rule": own and own.key}
        return {"verdict": verdict, "reason": reason, **fields, "group": policy.group, "paused": paused}


def _decide(row: Row, policy: Policy) -> tuple[str, str, str]:
    """Returns the verdict, and the source and line of the rule that gives it."""
    try:
        name, alias = (parse_name(_text(row, field) or ".").to_digestable() for field in ("name", "alias"))
        key = make_key(name, dns.rdatatype.from_text(_text(row, "type") or "A"))
    except (ValueError, dns.rdatatype.UnknownRdatatype):  # one odd row must not cost the others their verdicts
        return "open", "", ""
    question = Question(*parse_query(write_query(key, RD, dnssec_ok=False)), datagram=False)
    if own := policy.own_answer(question):
        return "local", own.verdict.source, ""
    answer = policy.lists.by_name(question, question.names)
    if not answer and alias != ROOT:
        answer = policy.lists.by_name(question, lineage(alias))
    if answer:
        verdict = "blocked" if answer.verdict.kind is Kind.BLOCKED else "rewritten"
        return verdict, answer.verdict.source, answer.verdict.rule
    return "open" if question.permit is NO_PERMIT else "allowed", question.permit.source, question.permit.rule


def _obstacle(name: str, verdict: VerdictReply) -> str:
    whom = for_group(verdict["group"])
    if verdict["verdict"] == "local":
        return f"{name} is answered here, and no rule applies to such a name"
    if verdict["verdict"] == "open":
        return f"{name} is not blocked{whom}: {verdict['reason']}"
    return f"{name} is still {verdict['verdict']}{whom}, {verdict['reason']}"


def _text(row: Row, key: str) -> str:
    if not isinstance(value := row.get(key) or "", str):
        raise UserError(f"{key} must be a text")
    return value.strip()
