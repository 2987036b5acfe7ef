"""The one shortcut: a cached answer that the stages have let pass unchanged need not go through them again.

The entry remembers the verdict of each view that has passed it. With this module unused, the same queries get the
same bytes and verdicts.
"""

from functools import lru_cache

from resolver.cache.entry import Entry
from resolver.cache.table import UNCHECKED, Cache
from resolver.path import Query
from resolver.stages.clients import ClientState
from resolver.stages.query import Answer
from resolver.verdict import CACHED, RESOLVED, Verdict
from resolver.wire.queries import QueryFlags
from resolver.wire.records import Key

REMEMBERED_VIEWS = 8
"""For each entry. A view that is forgotten goes through the stages again."""


class FastPath:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def entry(self, key: Key, flags: QueryFlags, now: int) -> Entry | None:
        """The cached answer, if it is fresh and not due for a prefetch."""
        if flags.fault is not None:
            return None
        entry = self._cache.peek(key + UNCHECKED if flags.checking_disabled else key)
        return entry if entry is not None and entry.stored <= now < entry.quiet_until else None

    def recall(self, entry: Entry, state: ClientState, flags: QueryFlags) -> Verdict | None:
        """The verdict with which the stages passed this entry for such a query, if they have."""
        wanted = _view(state, flags)
        for view, verdict in entry.passed:
            if view == wanted:
                entry.used = True
                return verdict
        return None

    def remember(self, query: Query, answer: Answer) -> None:
        entry, verdict, _ = answer
        if not query.repeatable or not entry.stored:
            return
        entry.quiet_until = self._cache.refresh_at(entry)
        view = _view(query.state, query.flags)
        entry.passed = _with_view(entry.passed, view, verdict)


@lru_cache(maxsize=4096)
def _with_view(passed: tuple[tuple[int, Verdict], ...], view: int, verdict: Verdict) -> tuple[tuple[int, Verdict], ...]:
    """Entries share these tuples. One of its own would cost a hit another fetch from memory."""
    others = [each for each in passed if each[0] != view][: REMEMBERED_VIEWS - 1]
    return (view, verdict._replace(kind=CACHED) if verdict.kind is RESOLVED else verdict), *others


def _view(state: ClientState, flags: QueryFlags) -> int:
    """Takes in the flags that a stage may look at. CD has a cache slot of its own."""
    return 4 * state.view + 2 * flags.keepalive + flags.dnssec_ok
