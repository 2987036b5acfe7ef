"""Puts the resolve stage together from what is handed in."""

from collections import Counter
from collections.abc import Iterable
from random import Random

from boundary.exchange import Dial
from resolver.cache.packing import LARGEST_TTL
from resolver.dnssec.anchors import Anchors
from resolver.dnssec.rollover import Rollover
from resolver.dnssec.validator import Validator
from resolver.lookup.lookup import Lookup
from resolver.lookup.routing import Route, Routes
from resolver.lookup.sources import Sources
from resolver.lookup.store import Store
from resolver.recursion.hints import Hints
from resolver.recursion.iterator import Iterator
from resolver.recursion.settings import RecursionSettings
from resolver.stages import Clock


def assemble(
    *,
    settings: RecursionSettings,
    hints: Hints,
    anchors: Anchors | None,
    dial: Dial,
    clock: Clock,
    random: Random,
    limits: Counter[str],
    routes: Iterable[Route] = (),
    rollover: Rollover | None = None,
    aggressive: bool = True,
    min_ttl: int = 0,
    max_ttl: int = LARGEST_TTL,
) -> Lookup:
    """Without `anchors` nothing is validated. It needs no running loop, and sends nothing."""
    table = Routes(routes)
    store = Store(settings.cache_bytes, min_ttl, max_ttl, clock, limits)
    sources = Sources(table, Iterator(table, hints, settings, dial, random, store), store)
    validator = Validator(anchors, rollover, sources, store, aggressive=aggressive) if anchors else None
    return Lookup(sources, validator, store, settings, limits)
