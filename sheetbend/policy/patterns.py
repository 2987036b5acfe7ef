"""Matches a name or an address against many regular expressions, in time linear in its length.

The engine is Rust's `regex`, as pydantic offers it: it never backtracks, and is built for every platform that we run
on. Most patterns need some fixed text, so each is filed under three characters of that, and tried only on names that
have them. One automaton for all would be quicker once it is warm, but patterns with a star keep it from getting so.
"""

import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pydantic_core import SchemaError, SchemaValidator, core_schema

log = logging.getLogger(__name__)

MOST_PATTERNS = 20_000
"""The most patterns in all lists together."""
LONGEST_PATTERN = 1024
LARGEST_PATTERN = 2048
"""The largest size of a pattern, which is its length with every counted repetition written out.

Each character of a name may cost so many steps.
"""
LARGEST_TOTAL = 1_000_000
"""The largest sum of the sizes of all patterns."""

KEY_LENGTH = 3
BUNDLE = 32
"""Patterns with no fixed text are tried so many at a time, as one, up to the size of the largest pattern."""

CERTAIN_STEPS = 300_000
"""The work that one search always does, at worst 2 ms. Trying a pattern counts as its size times the name's length."""
STEPS_TO_TRY, STEPS_TO_PASS = 3000, 100
"""The steps that are added for a pattern that is tried, and so may have to be compiled, and for one that is not."""
FURTHER_SECONDS = 0.002
"""The CPU time that a search gets beyond those steps. Real patterns are far quicker, and never use it up."""

_TOKEN = re.compile(
    r"""(?P<flags>  \(\?[imsU-]+\) )
      | (?P<open>   \( (?: (\?[imsU-]*:) | \?P?<\w+> )? )
      | (?P<repeat> (?: [*+?] | \{ (?P<least>\d+) (?:,(?P<most>\d*))? \} ) \?? )
      | (?P<set>    \[\^? (?P<members> \]? (?: \[:\^?\w+:\] | \\. | [^]\\] )*+ ) \] )
      | (?P<fixed>  [\w-] | \\[._-] )
      | \\x[0-9a-fA-F]{2} | \\. | .""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(r"\[:\^?\w+:\]|\\x[0-9a-fA-F]{2}|\\.|.", re.DOTALL)
_CLASSES = {
    **{rf"\{name[0]}": f"[[:{name}:]]" for name in ("digit", "space", "word")},
    **{rf"\{name[0].upper()}": f"[[:^{name}:]]" for name in ("digit", "space", "word")},
}
"""ASCII spellings of the character classes. Rust's own cover all of Unicode, and are hundreds of times as large."""
_SPELLINGS = _CLASSES | {"{": r"\{"} | {rf"\{letter}": rf"(?-u:\{letter})" for letter in "bB<>"}
_MEMBER_SPELLINGS = _CLASSES | {sign: rf"\{sign}" for sign in "[&~"}
_UNICODE = {r"\p", r"\P", r"\u", r"\U", r"\x"}

_OF_IPV4 = re.compile(r"(?=.*\d\\\.)(?:\\d|[^a-z])*", re.IGNORECASE)
"""Matches a pattern that is meant for IPv4 addresses: it spells out part of a dotted number, and has no letter."""


class _Pattern(NamedTuple):
    expression: str
    """The pattern in Rust's syntax."""
    size: int
    fixed: list[str]
    """Every match has each of these texts."""
    is_for_addresses: bool

    @property
    def keys(self) -> list[str]:
        return [key for text in self.fixed for key in _keys(text)]


def size_of(source: str) -> int | None:
    """Returns the pattern's size, or None if it is too large, malformed, or has look-around or back-references."""
    if not source.isascii() or len(source) > LONGEST_PATTERN:
        return None
    try:
        if (pattern := _read(source)).size > LARGEST_PATTERN:
            return None
        _matcher(pattern.expression)
    except (SchemaError, ValueError):
        return None
    return pattern.size


class Patterns:
    """Searches patterns that `size_of` has accepted. `of_names` and `of_addresses` return the matching indexes."""

    def __init__(self, sources: Sequence[str]) -> None:
        patterns = list(enumerate(map(_read, sources)))
        of_addresses = [(at, pattern) for at, pattern in patterns if pattern.is_for_addresses]
        self.of_names, self.of_addresses = _Index(patterns).search, _Index(of_addresses).search
        self.has_addresses = bool(of_addresses)


class _Index:
    def __init__(self, patterns: Sequence[tuple[int, _Pattern]]) -> None:
        self._matcher = cache(_matcher)  # most patterns are never tried
        self._by_key: dict[str, list[tuple[int, _Pattern]]] = {}
        counts = Counter(key for _, pattern in patterns for key in pattern.keys)
        for at, pattern in patterns:
            self._by_key.setdefault(min(pattern.keys, key=counts.__getitem__, default=""), []).append((at, pattern))
        others = self._by_key.pop("", [])
        self._bundles = [
            (_bundled(each.expression for _, each in bundle), sum(each.size for _, each in bundle), bundle)
            for bundle in _in_bundles(others)
        ]
        self._has_warned = False

    def search(self, *texts: str) -> list[int]:
        """Returns the indexes of the matching patterns. It gives up if they take too long, so no list can stall us."""
        found: list[int] = []
        steps, deadline = 0, 0.0
        for text in texts:
            for next_steps in self._attempts(text, found):
                if steps > CERTAIN_STEPS:
                    now = time.thread_time()
                    if now > (deadline := deadline or now + FURTHER_SECONDS):
                        self._warn()
                        return found
                steps += next_steps
        return found

    def _attempts(self, text: str, found: list[int]) -> Iterator[int]:
        """Adds the matches to `found`. Before each attempt, it yields the steps which that may take."""
        keys = self._by_key.keys() & _keys(text) if self._by_key else ()
        for key in sorted(keys):
            yield from self._try(self._by_key[key], text, found)
        for matches, size, bundle in self._bundles:
            yield size * len(text)
            if matches(text):
                yield from self._try(bundle, text, found)

    def _try(self, patterns: Sequence[tuple[int, _Pattern]], text: str, found: list[int]) -> Iterator[int]:
        for at, pattern in patterns:
            yield STEPS_TO_PASS
            if all(map(text.__contains__, pattern.fixed)):
                yield STEPS_TO_TRY + pattern.size * len(text)
                if self._matcher(pattern.expression)(text):
                    found.append(at)

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("the lists' patterns take too long for some names, and are then not all tried")


def _in_bundles(patterns: Sequence[tuple[int, _Pattern]]) -> list[list[tuple[int, _Pattern]]]:
    bundles: list[list[tuple[int, _Pattern]]] = []
    size = 0
    for each in patterns:
        size += each[1].size
        if not bundles or len(bundles[-1]) == BUNDLE or size > LARGEST_PATTERN:
            bundles.append([])
            size = each[1].size
        bundles[-1].append(each)
    return bundles


def _keys(text: str) -> list[str]:
    return [text[at : at + KEY_LENGTH] for at in range(len(text) - KEY_LENGTH + 1)]


def _matcher(expression: str) -> Callable[[str], bool]:
    """Compiles a pattern. Names come in lower case, so it ignores case only if it must: that is much larger."""
    flags = "s" if expression.islower() and r"\x" not in expression else "is"
    schema = core_schema.str_schema(pattern=f"(?{flags}){expression}", regex_engine="rust-regex")
    return SchemaValidator(schema).isinstance_python


def _bundled(expressions: Iterable[str]) -> Callable[[str], bool]:
    """Returns a test that passes whatever one of the expressions matches."""
    try:
        return _matcher("|".join(f"(?:{each})" for each in expressions))
    except SchemaError:  # together they are too large for the engine
        return lambda _: True


def _read(source: str) -> _Pattern:
    """Translates a pattern, and finds its size and fixed texts. Raises ValueError for some of the faults."""
    tokens = list(_TOKEN.finditer(source))
    sizes, last = [0], 0  # of each open group, and of the item that a repetition would apply to
    runs, has_choice = [""], False  # the stretches of fixed text outside all groups
    for token in tokens:
        if token["repeat"] and not last:
            raise ValueError("it has look-around, an unknown flag, or nothing to repeat")
        if token["repeat"]:
            times = max(int(token["most"] or token["least"] or 1), 1)
            sizes[-1] += last * (times - 1) + 1
            last *= times
            runs[-1] = runs[-1][:-1]
        elif token["open"]:
            sizes.append(0)
            last = 0
        elif token[0] == ")" and len(sizes) == 1:
            raise ValueError("a bracket closes no group")
        else:
            last = sizes.pop() + 1 if token[0] == ")" else 1
            sizes[-1] += last
        has_choice |= token[0] == "|" and len(sizes) == 1
        if token["fixed"] and len(sizes) == 1:
            runs[-1] += token[0][-1].lower()
        else:
            runs.append("")
    fixed = [] if has_choice else list(filter(None, runs))
    of_addresses = bool(_OF_IPV4.fullmatch(source)) or any(token[0] in (":", r"\:") for token in tokens)
    return _Pattern("".join(map(_spelling, tokens)), sizes[0], fixed, of_addresses)


def _spelling(token: re.Match[str]) -> str:
    """Returns the token as Rust must read it to match what it does in RE2, for which the lists are written."""
    members = _MEMBER.findall(token["members"] or "")
    if not _UNICODE.isdisjoint([token[0], *members]):
        raise ValueError("names have no Unicode characters")
    if token["set"]:
        start = token.string[token.start() : token.start("members")]
        return f"{start}{''.join(_MEMBER_SPELLINGS.get(each, each) for each in members)}]"
    return f"({token[3] or '?:'}" if token["open"] else _SPELLINGS.get(token[0], token[0])
