"""Blocklists and allowlists as they are published: hosts, plain domains, `*.domain` and Adblock style."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address

from resolver.local.names import host_name
from resolver.local.rules import Action, Rank, Reach, Rule, RuleTable
from resolver.local.tally import BROWSER_ONLY, JUNK, Tally

LONGEST_LINE = 8192

_TREE = Reach.NAME | Reach.BELOW
_ADBLOCK = re.compile(r"(@@)?(\|\|\*\.|\|\||\|)([^\^|/$*:]+)(?:\^\|?|\|)(\$important)?", re.IGNORECASE)
_ADBLOCK_REACH = {"||": _TREE, "|": Reach.NAME, "||*.": Reach.BELOW}
_ADBLOCK_RANK = {
    (False, False): Rank.BLOCK,
    (False, True): Rank.IMPORTANT_BLOCK,
    (True, False): Rank.EXCEPTION,
    (True, True): Rank.IMPORTANT_EXCEPTION,
}
_COMMENT = re.compile(r"[!;]|//|\[.*\]$|#(?![@$%?]*#[.#\[+^a-z]*[.\[+^a-z])", re.IGNORECASE)
_BROWSER_SYNTAX = re.compile(r"#[@$%?]*#|[|^$/]|^@@")
_BOILERPLATE = re.compile(r"localhost(\.localdomain)?|local|broadcasthost|ip6-[a-z]+|0\.0\.0\.0", re.IGNORECASE)

Parsed = tuple[list[bytes], Rank, Reach]


def read_list(lines: Iterable[str], tally: Tally, table: RuleTable, allows: bool) -> None:
    """In an allowlist every rule allows, however it is written."""
    tags: dict[tuple[Rank, Reach], bytes] = {}
    for rank in _ADBLOCK_RANK.values():
        action = Action.PASS if allows or rank in (Rank.EXCEPTION, Rank.IMPORTANT_EXCEPTION) else Action.BLOCK
        for reach in _ADBLOCK_REACH.values():
            tags[rank, reach] = table.tag(Rule(tally, Rank.ALLOWLIST if allows else rank, reach, action))
    for number, line in enumerate(lines, 1):
        line = line.lstrip("\ufeff").strip()  # lists are often joined with their byte order marks
        if not line or _COMMENT.match(line):
            continue
        parsed = _parse(line) if len(line) <= LONGEST_LINE else None
        if parsed is None:
            tally.skip(BROWSER_ONLY if _BROWSER_SYNTAX.search(line, 0, LONGEST_LINE) else JUNK, number)
            continue
        names, rank, reach = parsed
        for name in names:
            table.add(name, tags[rank, reach], number)
        tally.loaded += len(names)


def _parse(line: str) -> Parsed | None:
    """None unless the whole line is understood: half a line might name something wider than was meant."""
    words = line.split()
    if len(words) > 1:
        if _is_address(words[0]):
            return _hosts_line(line.partition("#")[0].split()[1:] if "#" in line else words[1:])
        if words[1][0] not in "#!;":
            return None
    rule = words[0]
    if rule[0] in "|@":
        parts = _ADBLOCK.fullmatch(rule)
        if parts and (name := host_name(parts[3])):
            return [name], _ADBLOCK_RANK[bool(parts[1]), bool(parts[4])], _ADBLOCK_REACH[parts[2]]
    elif rule.startswith("*."):
        if name := host_name(rule[2:]):
            return [name], Rank.BLOCK, _TREE
    elif name := _dotted_name(rule):
        return [name], Rank.BLOCK, Reach.NAME
    return None


def _hosts_line(words: list[str]) -> Parsed | None:
    names = []
    for word in words:
        if _BOILERPLATE.fullmatch(word):
            continue
        if not (name := _dotted_name(word)):
            return None
        names.append(name)
    return (names, Rank.BLOCK, Reach.NAME) if words else None


def _dotted_name(word: str) -> bytes | None:
    """A lone word is more likely prose than a top-level domain."""
    name = host_name(word)
    return name if name and len(name) > name[0] + 2 else None


@lru_cache(maxsize=64)
def _is_address(word: str) -> bool:
    try:
        ip_address(word)
    except ValueError:
        return word == "0"  # some lists shorten 0.0.0.0
    return True
