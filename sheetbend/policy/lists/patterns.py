"""Matches a name against many regular expressions at once, in time linear in its length.

RE2's filter looks for the literal parts of all patterns in one pass, and then tries only those whose parts it saw.
One automaton for all of them is quicker once it is warm, but patterns with a star keep it from ever getting so.
"""

import re
from collections.abc import Sequence

import re2

MOST_PATTERNS = 20_000
"""In all lists together."""
LONGEST_PATTERN = 1024

_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1  # a label may hold any bytes
_OPTIONS.case_sensitive = _OPTIONS.log_errors = False
_OPTIONS.dot_nl = _OPTIONS.never_capture = True
_OPTIONS.max_mem = 128 * 1024

_OF_ADDRESSES = re.compile(r"(?=.*\d\\\.)(?:\\d|[^a-z])*", re.IGNORECASE)
"""It spells out part of a dotted number, and has no letter."""

_Filters = list[tuple[Sequence[int], re2.Filter]]


def is_usable(source: str) -> bool:
    """RE2 has no look-around or back-references, which would take more than linear time."""
    try:
        return source.isascii() and len(source) <= LONGEST_PATTERN and re2.Filter().Add(source.encode(), _OPTIONS) == 0
    except re2.error:
        return False


class Patterns:
    """Both searches give the indexes of the patterns that match."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._names = _compile(sources, range(len(sources)))
        self._addresses = _compile(sources, [at for at, each in enumerate(sources) if _OF_ADDRESSES.fullmatch(each)])
        self.has_addresses = bool(self._addresses)

    def of_name(self, name: bytes) -> list[int]:
        return _search(self._names, name)

    def of_address(self, address: str) -> list[int]:
        return _search(self._addresses, address.encode())


def _compile(sources: Sequence[str], chosen: Sequence[int]) -> _Filters:
    if not chosen:
        return []
    compiled = re2.Filter()
    for at in chosen:
        compiled.Add(sources[at].encode(), _OPTIONS)
    try:
        compiled.Compile()
    except re2.error:  # the literal parts are too many for one automaton
        half = len(chosen) // 2
        return _compile(sources, chosen[:half]) + _compile(sources, chosen[half:]) if half else []
    return [(chosen, compiled)]


def _search(filters: _Filters, text: bytes) -> list[int]:
    return [chosen[at] for chosen, compiled in filters for at in compiled.Match(text) or ()]
