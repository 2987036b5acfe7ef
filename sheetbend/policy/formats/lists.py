"""Reads blocklists and allowlists. Each line may have another format, and no line can stop the reading."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress, islice
from operator import add, not_

from boundary.networks import parse_network
from resolver.stages.blocking.rules import Action, Rank, Reach, Rule
from resolver.stages.blocking.tally import BROWSER_ONLY, JUNK, UNSUPPORTED, Tally
from resolver.stages.records import Record
from resolver.wire.names import from_texts, host_name
from sheetbend.policy import patterns
from sheetbend.policy.formats.adblock import read_adblock
from sheetbend.policy.formats.resolvers import SETTING, SettingReader
from sheetbend.policy.formats.rules import TREE, Line, UnsupportedError, answering, dotted_name
from sheetbend.policy.table import RuleTable

LONGEST_LINE = 8192
CHUNK_LINES = 256

_COMMENT = re.compile(r"[!;]|//|\[.*\]$|#(?![@$%?]*#[.#\[+^a-z]*[.\[+^a-z])", re.IGNORECASE)
_TRAILER = re.compile(r"(?<!\s)\s++(?=[#!;])")
_COSMETIC = re.compile(r"#[@$%?]+#|##+(?:[^#\s]|\s+\.\w)")
"""Matches a browser's cosmetic filter that follows a name and a space. `## words` is a comment instead."""
_BROWSER_SYNTAX = re.compile(r"#[@$%?]*#|^@@|^[^<\s]*[|^$/]")
_BOILERPLATE = re.compile(r"localhost(\.localdomain)?|local|broadcasthost|ip6-[a-z]+|0\.0\.0\.0", re.IGNORECASE)

# Nearly every line has one of these forms, and they are read a chunk at a time. Any other line matches with no name.
_USUAL = re.compile(
    r"""^(?:
        (?=.{1,253}+$)
        (?: (\|\|) | (\*\.) | (?:(0\.0\.0\.0|127\.0\.0\.1|::1?)[ \t]++)?+ (?!(?i:localhost)\.) )
        ((?:[\w-]{1,63}+\.)++[A-Za-z][\w-]{0,62}+)
        (?(1)\^) (?:[ \t]++(?:\#(?![@$%?]*\#).*)?)?+ $
    |.*)""",
    re.ASCII | re.MULTILINE | re.VERBOSE,
)
_USUAL_FORMS = {
    "": Line([], "\0"),
    "||": Line([], "||\0^", TREE),
    "*.": Line([], "*.\0", TREE),
    **{address: Line([], f"{address} \0") for address in ("0.0.0.0", "127.0.0.1", "::", "::1")},
}


def read_list(
    lines: Iterable[str], tally: Tally, table: RuleTable, rank: Rank | None = None, trusted: bool = True
) -> None:
    """Adds the rules of `lines`, which have their line ends, to the table.

    `rank` replaces the rules' own; at an allowlist's, every rule allows. Unless it is `trusted`, a rewrite blocks.
    """
    reader = _ListReader(tally, table, rank, trusted or rank is Rank.ALLOWLIST)
    usual_tags = {start: reader.tag(line) for start, line in _USUAL_FORMS.items()}
    source = iter(lines)
    first = 1
    while chunk := list(islice(source, CHUNK_LINES)):
        bars, stars, addresses, names = zip(*_USUAL.findall("".join(chunk))[: len(chunk)], strict=True)
        numbers = range(first, first + len(chunk))
        if usual := list(filter(None, names)):
            starts = compress(map(add, map(add, bars, stars), addresses), names)
            table.add(from_texts(usual), list(map(usual_tags.__getitem__, starts)), compress(numbers, names))
        for number, line in compress(zip(numbers, chunk, strict=True), map(not_, names)):
            reader.read(line.lstrip("\ufeff").strip(), number)  # lists are often joined with their byte order marks
        first += len(chunk)


class _ListReader:
    def __init__(self, tally: Tally, table: RuleTable, rank: Rank | None, trusted: bool) -> None:
        self._tally, self._table, self._rank, self._trusted = tally, table, rank, trusted
        self._settings = SettingReader()

    def read(self, text: str, number: int) -> None:
        if not text or _COMMENT.match(text):
            return
        try:
            lines = self._parse(text) if len(text) <= LONGEST_LINE and "\0" not in text else None
            for line in lines or ():
                self._add(line, number)
        except UnsupportedError:
            self._tally.skip(UNSUPPORTED, number)
            return
        if lines is None:
            self._tally.skip(BROWSER_ONLY if _BROWSER_SYNTAX.search(text, 0, LONGEST_LINE) else JUNK, number)

    def tag(self, line: Line) -> int:
        if self._rank is Rank.ALLOWLIST:
            line = line._replace(action=Action.PASS, is_unrewrite=False)
        rank = self._rank or line.rank
        narrowing = line.scope, line.is_badfilter, line.is_unrewrite
        return self._table.tag(Rule(self._tally, rank, line.reach, line.action, line.form, *narrowing))

    def _add(self, line: Line, number: int) -> None:
        if not self._trusted:
            self._tally.untrusted += isinstance(line.action, Record) and bool(line.subject)
            line = _without_rewrite(line)
        subject, table = line.subject, self._table
        if isinstance(subject, str):
            size = patterns.size_of(subject) if len(table.patterns) < patterns.MOST_PATTERNS else None
            if size is None or table.pattern_size + size > patterns.LARGEST_TOTAL:
                raise UnsupportedError
            table.pattern_size += size
            table.patterns.append((subject, self.tag(line), number))
            self._tally.loaded += 1
        elif keys := subject if isinstance(subject, list) else [table.address_key(subject)]:
            table.add(keys, [self.tag(line)] * len(keys), [number] * len(keys))

    def _parse(self, text: str) -> list[Line] | None:
        """Returns a line's rules, or None unless all of it is understood: a part might block more than was meant."""
        first, *rest = text.split(None, 1)
        if rest and rest[0][0] not in "#!;" and (action := _action_of(first)):
            return _hosts_line(first, action, rest[0].partition("#")[0].split())
        rule, *comment = _TRAILER.split(text, 1)
        if comment and _COSMETIC.match(comment[0]):
            return None
        if setting := SETTING.fullmatch(rule):
            return self._settings.read(*setting.groups())
        line = _plain_line(rule) or read_adblock(rule)
        return [line] if line else None


def _without_rewrite(line: Line) -> Line:
    """Turns a rewrite into a block, and its exception into a plain one, which leaves other lists' rewrites alone."""
    is_important = line.rank is Rank.IMPORTANT_REWRITE
    if line.is_unrewrite:
        rank = Rank.IMPORTANT_EXCEPTION if is_important else Rank.EXCEPTION
        return line._replace(action=Action.PASS, rank=rank, is_unrewrite=False)
    if is_important or line.rank is Rank.REWRITE:
        line = line._replace(rank=Rank.IMPORTANT_BLOCK if is_important else Rank.BLOCK)
    return line._replace(action=Action.BLOCK) if isinstance(line.action, Record) else line


def _plain_line(word: str) -> Line | None:
    if word.startswith("*.") and (name := host_name(word[2:])):
        return Line([name], "*.\0", TREE)
    if name := dotted_name(word):
        return Line([name], "\0")
    network = parse_network(word) if word[0].isalnum() else None
    if network and answering(str(network.network_address)) is not Action.BLOCK:  # which is half a line of a hosts file
        return Line(network, "\0")
    return None


def _hosts_line(address: str, action: Action | Record, words: list[str]) -> list[Line] | None:
    names = [dotted_name(word) for word in words if not _BOILERPLATE.fullmatch(word)]
    return None if None in names else [Line(list(filter(None, names)), f"{address} \0", Reach.NAME, action)]


@lru_cache(maxsize=64)
def _action_of(address: str) -> Action | Record | None:
    try:
        return answering(address)
    except ValueError:
        return None
