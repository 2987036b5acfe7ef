"""Which lists each group of clients gets: those of the configuration, our own two, and the operator's own rules."""

from collections.abc import Sequence
from dataclasses import replace

from resolver.stages.blocking.filters import Filter
from resolver.stages.blocking.rules import Rank
from resolver.stages.policy import Groups, Policy
from sheetbend.config.local import ListsConfig, LocalConfig
from sheetbend.policy.lists import built_in
from sheetbend.policy.lists.compiled import CompiledLists
from sheetbend.policy.lists.sources import lists_of
from sheetbend.policy.steering import EVERYONE, Steering
from transports.endpoint import Endpoint

OWN_RULES = "own rules"


def build_groups(
    local: LocalConfig, unfiltered: Policy, compiled: CompiledLists, steering: Steering, doh: Sequence[Endpoint]
) -> Groups:
    """Reads no file and compiles no list, so it is quick. `doh` has the listeners with a path."""
    own = {
        group: built_in.small_list(
            "own_rule",
            f"{OWN_RULES} of {group}" if group else OWN_RULES,
            (rule.line for rule in steering.rules if rule.group == group),
            Rank.OWN,
        )
        for group in {rule.group for rule in steering.rules}
    }

    def policy(group: str, *tables: ListsConfig) -> Policy:
        sources = [source for table in tables for source in lists_of(table)]
        lists: built_in.Lists = {}
        if not steering.is_paused(group):
            lists = own.get(group, {}) | own.get(EVERYONE, {})
            lists |= {compiled.tallies[source]: compiled.table for source in sources}
        blocks = any(rule.action == "block" and rule.group in (EVERYONE, group) for rule in steering.rules)
        if safe := any(table.safe_search for table in tables):
            lists |= built_in.safe_search()
        if local.canaries and (blocks or safe or any(source.kind != "allowlist" for source in sources)):
            lists |= built_in.canaries()  # also in a pause: a browser that has left does not come back by itself
        return replace(unfiltered, lists=Filter(lists, local.ttl, local.null_address), group=group)

    groups = [
        replace(
            policy(group.name, group, *[local] * group.inherit),
            networks=group.networks,
            paths=tuple(group_path(listener, group.name) for listener in doh if group.by_path),
        )
        for group in local.groups
    ]
    return Groups(policy(EVERYONE, local), groups, compiled.table.clients)


def group_path(listener: Endpoint, group: str) -> str:
    return f"{listener.path}/{group}"
