"""The local stages of the query path, in their order."""

from collections import Counter

from resolver.cache.entry import Entry
from resolver.local.names import lineage
from resolver.local.zones import OwnNames
from resolver.result import CLASS_IN
from resolver.stages import Asked, Lookup


class LocalPolicy:
    def __init__(self, own: OwnNames, answered: Counter[str]) -> None:
        self._own = own
        self._answered = answered

    def answer(self, asked: Asked, lookup: Lookup) -> Entry:
        key = asked.key
        if key.endswith(CLASS_IN) and (verdict := self._own.answer(lineage(key[:-4]), key[-4] << 8 | key[-3])):
            self._answered[verdict.stage] += 1
            return verdict.entry
        return lookup(key)
