"""The questions that the rows ask. Each is a name and a type, as on a line of dnsperf's input."""

import itertools
import random
import secrets
from collections.abc import Iterator

from sheetbend.bench.questions import ZONE, cached_names

PASS = 20_000
"""Queries in one pass of the cached and Zipf rows."""
SHUFFLED = random.Random(0).sample([f"host{number}.site{number % 997}.{ZONE} A" for number in range(PASS)], PASS)

FEW = tuple(f"{name} A" for name in cached_names(200))
"""For sessions, whose cost is the handshake."""

POPULAR = [f"www.popular{rank}.{ZONE}" for rank in range(3000)]
TYPES = {"A": 2, "AAAA": 2, "HTTPS": 1}
"""With their weights."""
EVERY_POPULAR = [f"{name} {rdtype}" for name in POPULAR for rdtype in TYPES]
NEW_EVERY = 10


def new_names(zone: str = ZONE) -> Iterator[str]:
    batch = secrets.token_hex(4)
    return (f"m{number}-{batch}.{zone}" for number in itertools.count())


def zipf(round_: int) -> list[str]:
    """One pass, in which the name of rank r is asked with weight 1/r, and every tenth name was never asked before."""
    draw = random.Random(round_)
    names = draw.choices(POPULAR, [1 / rank for rank in range(1, len(POPULAR) + 1)], k=PASS)
    names[NEW_EVERY - 1 :: NEW_EVERY] = itertools.islice(new_names(), PASS // NEW_EVERY)
    types = draw.choices(list(TYPES), list(TYPES.values()), k=PASS)
    return [f"{name} {rdtype}" for name, rdtype in zip(names, types, strict=True)]
