"""Remembers what was flushed, so that the shared cache cannot bring it back."""

import dns.name

from resolver.cache import stored
from resolver.cache.packing import names_in
from resolver.wire.names import within

REMEMBERED = 1024
CLOCK_SKEW = 1
"""Seconds by which another machine's clock may be ahead."""


class Flushes:
    def __init__(self) -> None:
        self._times: dict[dns.name.Name, int] = {}

    def note(self, name: dns.name.Name, at: int) -> None:
        self._times.pop(name, None)
        self._times[name] = at
        if len(self._times) > REMEMBERED:  # the oldest then counts as a flush of everything
            oldest = next(each for each in self._times if each != dns.name.root)
            self._times[dns.name.root] = max(self._times.pop(oldest), self._times.get(dns.name.root, 0))

    def forbid(self, slot: bytes, data: bytes) -> bool:
        """Returns whether an entry from the shared cache dates from before a flush that concerns it."""
        if not self._times:
            return False
        try:
            entry = stored.decode(data)
            later = [name.to_digestable() for name, at in self._times.items() if entry.stored <= at + CLOCK_SKEW]
            return bool(later) and any(within(name, top) for name in names_in(slot, entry) for top in later)
        except ValueError:
            return True
