"""Blocklists and allowlists as they are published: hosts, plain domains, `*.domain` and Adblock style."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address
from itertools import compress, islice
from operator import add, not_

from resolver.stages.blocking.rules import Action, Rank, Reach, Rule, RuleTable
from resolver.stages.blocking.tally import BROWSER_ONLY, JUNK, Tally
from resolver.wire.names import from_texts, host_name

LONGEST_LINE = 8192
CHUNK_LINES = 256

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
_COSMETIC = re.compile(r"#[@$%?]+#|##+(?:[^#\s]|\s+\.\w)")
"""After a name and a space. `## words` is a comment."""
_BROWSER_SYNTAX = re.compile(r"#[@$%?]*#|^@@|^[^<\s]*[|^$/]")
_BOILERPLATE = re.compile(r"localhost(\.localdomain)?|local|broadcasthost|ip6-[a-z]+|0\.0\.0\.0", re.IGNORECASE)

# Nearly every line has one of these forms, and they are read a chunk at a time. Any other line matches with no name.
_USUAL = re.compile(
    r"""^(?:
        (?=.{1,253}+$)
        (?: (\|\|) | (\*\.) | (?:(?:0\.0\.0\.0|127\.0\.0\.1|::1?)[ \t]++)?+ (?!(?i:localhost)\.) )
        ((?:[\w-]{1,63}+\.)++[A-Za-z][\w-]{0,62}+)
        (?(1)\^) (?:[ \t]++(?:\#(?![@$%?]*\#).*)?)?+ $
    |.*)""",
    re.ASCII | re.MULTILINE | re.VERBOSE,
)

Parsed = tuple[list[bytes], Rank, Reach]


def read_list(lines: Iterable[str], tally: Tally, table: RuleTable, allows: bool) -> None:
    """`lines` have their line ends. In an allowlist every rule allows, however it is written."""
    tags: dict[tuple[Rank, Reach], int] = {}
    for rank in _ADBLOCK_RANK.values():
        action = Action.PASS if allows or rank in (Rank.EXCEPTION, Rank.IMPORTANT_EXCEPTION) else Action.BLOCK
        for reach in _ADBLOCK_REACH.values():
            tags[rank, reach] = table.tag(Rule(tally, Rank.ALLOWLIST if allows else rank, reach, action))
    usual_tags = {"": tags[Rank.BLOCK, Reach.NAME]} | dict.fromkeys(("||", "*."), tags[Rank.BLOCK, _TREE])
    source = iter(lines)
    first = 1
    while chunk := list(islice(source, CHUNK_LINES)):
        bars, stars, names = zip(*_USUAL.findall("".join(chunk))[: len(chunk)], strict=True)
        numbers = range(first, first + len(chunk))
        if usual := list(filter(None, names)):
            found_tags = list(map(usual_tags.__getitem__, compress(map(add, bars, stars), names)))
            table.add(from_texts(usual), found_tags, compress(numbers, names))
            tally.loaded += len(usual)
        for number, line in compress(zip(numbers, chunk, strict=True), map(not_, names)):
            if parsed := _read_line(line, number, tally):
                keys, rank, reach = parsed
                table.add(keys, [tags[rank, reach]] * len(keys), [number] * len(keys))
        first += len(chunk)


def _read_line(line: str, number: int, tally: Tally) -> Parsed | None:
    line = line.lstrip("\ufeff").strip()  # lists are often joined with their byte order marks
    if not line or _COMMENT.match(line):
        return None
    if parsed := _parse(line) if len(line) <= LONGEST_LINE else None:
        tally.loaded += len(parsed[0])
    else:
        tally.skip(BROWSER_ONLY if _BROWSER_SYNTAX.search(line, 0, LONGEST_LINE) else JUNK, number)
    return parsed


def _parse(line: str) -> Parsed | None:
    """None unless the whole line is understood: half a line might name something wider than was meant."""
    words = line.split()
    if len(words) > 1:
        if _is_address(words[0]):
            return _hosts_line(line.partition("#")[0].split()[1:] if "#" in line else words[1:])
        if words[1][0] not in "#!;" or _COSMETIC.match(line.split(None, 1)[1]):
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
