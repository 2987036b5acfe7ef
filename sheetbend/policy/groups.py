"""Which lists each group of clients gets: those of the configuration, our own two, and the operator's own rules."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import cast

from boundary.items import Client
from resolver.stages.blocking.filters import Filter
from resolver.stages.blocking.rules import Rank
from resolver.stages.policy import Groups, Policy
from sheetbend.config.local import ListsConfig, LocalConfig
from sheetbend.config.schema import Config
from sheetbend.config.stored import EVERYONE
from sheetbend.policy.lists import built_in
from sheetbend.policy.lists.compiled import CompiledLists
from sheetbend.policy.lists.sources import lists_of
from sheetbend.policy.own_rules import RulesInForce, own_rules_label, patterns_label
from sheetbend.policy.table import RuleTable
from transports.endpoint import Endpoint

STRANGER = Client("0.0.0.0", "udp")
"""Stands for a client of which nothing is known. Only a group with the network 0.0.0.0/0 takes it in."""

GroupPaths = Mapping[str, tuple[str, ...]]
"""The DoH paths through which clients may join each group, by the group's name."""


def build_groups(
    local: LocalConfig, unfiltered: Policy, compiled: CompiledLists, in_force: RulesInForce, paths: GroupPaths
) -> Groups:
    """Builds each group's policy. It reads no file and compiles no list, so it is quick."""
    own = {
        group: built_in.small_list("own_rule", own_rules_label(group), in_force.lines(group), Rank.OWN)
        for group in in_force.rules
    }
    named = compiled.table.clients
    for group, lines in in_force.patterns.items():
        imported, clients = _pattern_list(patterns_label(group), tuple(lines))
        own[group], named = own.get(group, {}) | imported, named | clients

    def policy(group: str, *tables: ListsConfig) -> Policy:
        sources = [source for table in tables for source in lists_of(table, local)]
        lists: built_in.Lists = {}
        if not in_force.is_paused(group):
            lists = own.get(group, {}) | own.get(EVERYONE, {})
            lists |= {compiled.tallies[source]: compiled.table for source in sources}
        blocks = in_force.blocks_for(group)
        if safe := any(table.safe_search for table in tables):
            lists |= built_in.safe_search()
        if local.canaries and (blocks or safe or any(source.kind != "allowlist" for source in sources)):
            lists |= built_in.canaries()  # also in a pause: a browser that has left does not come back by itself
        return replace(unfiltered, lists=Filter(lists, local.ttl, local.null_address, local.dns64_prefix), group=group)

    groups = [
        replace(
            policy(group.name, group, local) if group.inherits else policy(group.name, group),
            networks=group.networks,
            paths=paths[group.name],
            path_wins=bool(group.by_path),
        )
        for group in local.groups
    ]
    return Groups(policy(EVERYONE, local), groups, named)


@lru_cache(maxsize=256)
def _pattern_list(label: str, lines: tuple[str, ...]) -> tuple[built_in.Lists, frozenset[str]]:
    """Returns the list and the clients that it names. Patterns are slow to compile, and seldom change."""
    lists = built_in.small_list("own_rule", label, lines)
    (table,) = lists.values()
    return lists, cast(RuleTable, table).clients


def group_paths(config: Config) -> GroupPaths:
    return {
        group.name: tuple(group_path(each, group.name) for each in config.listen if each.path and config.is_open(group))
        for group in config.local.groups
    }


def group_path(listener: Endpoint, group: str) -> str:
    return f"{listener.path}/{group}"
