"""The format of a compiled rule table, whose keys and columns are used where they lie in the mapped file.

| Part | Holds |
| --- | --- |
| Keys | One after another, and zeros up to a multiple of four bytes |
| Columns | 32-bit numbers in the machine's byte order |
| Index | Lines of JSON: one of sizes, tallies, patterns and the identity of the sources, then one for each rule |
| End | Where the index begins (8 bytes), and the CRC-32 of all before (4 bytes), both little-endian |
"""

import json
import mmap
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO, Any, cast

from resolver.stages.blocking.rules import Action, Rank, Reach, Rule, Scope
from resolver.stages.blocking.tally import Tally
from resolver.stages.records import Record
from resolver.wire.writer import ASKED
from sheetbend.policy.table import RuleTable

FORMAT = 1
"""The format's version. Raise it when the layout changes, or the meaning of a line in a list."""

COLUMNS = ("heads", "starts", "tags", "lines", "next")
CRC_RESIDUE = 0x2144DF1C
"""The CRC-32 of any bytes that end in their own."""


def write_table(file: IO[bytes], identity: str, table: RuleTable, tallies: Sequence[Tally]) -> None:
    arrays: list[Any] = [table.keys, bytes(-len(table.keys) % 4), *(getattr(table, name) for name in COLUMNS)]
    sizes = [memoryview(array).nbytes for array in arrays]
    head = {
        "identity": identity,
        "prime": table.prime,
        "shortest": table.shortest,
        "offsets": [sum(sizes[:end]) for end in range(2, len(sizes) + 1)],
        "tallies": [vars(tally) for tally in tallies],
        "prefix_lengths": table.prefix_lengths,
        "patterns": table.patterns,
    }
    index = (f"{json.dumps(line)}\n".encode() for line in chain([head], _rule_lines(table.rules, tallies)))
    crc = 0
    for part in chain(arrays, index, [sum(sizes).to_bytes(8, "little")]):
        file.write(part)
        crc = zlib.crc32(part, crc)
    file.write(crc.to_bytes(4, "little"))


def read_table(mapped: mmap.mmap, identity: str) -> tuple[RuleTable, list[Tally]] | None:
    """Returns the file's table and tallies, or None if it is damaged or was compiled from other sources."""
    try:
        mapped.seek(int.from_bytes(mapped[-12:-4], "little"))
        head = json.loads(mapped.readline())
        if head["identity"] != identity or zlib.crc32(mapped) != CRC_RESIDUE:
            return None
        tallies = [Tally(**fields | {"skipped": Counter(fields["skipped"])}) for fields in head["tallies"]]
        table = RuleTable(0, head["prime"])
        table.shortest, table.prefix_lengths = head["shortest"], head["prefix_lengths"]
        table.patterns = [(source, tag, line) for source, tag, line in head["patterns"]]
        while mapped.tell() < len(mapped) - 12:
            table.rules.append(_rule(json.loads(mapped.readline()), tallies))
        table.keys = cast(bytearray, mapped)  # `find` only slices it
        for name, start, end in zip(COLUMNS, head["offsets"], head["offsets"][1:], strict=False):
            setattr(table, name, memoryview(mapped)[start:end].cast("I"))
    except (ValueError, LookupError, TypeError, OverflowError):
        return None
    table.seal()
    return table, tallies


def _rule_lines(rules: Sequence[Rule], tallies: Sequence[Tally]) -> Iterator[list[Any]]:
    numbers = {tally: number for number, tally in enumerate(tallies)}
    for origin, rank, reach, action, form, scope, *marks in rules:
        effect = [action.rdtype, action.ttl, action.rdata.hex()] if isinstance(action, Record) else action.name
        sets = scope and [*map(list, scope._replace(not_zones=frozenset())), [zone.hex() for zone in scope.not_zones]]
        yield [numbers[origin], rank.name, reach.value, effect, form, sets, *marks]


def _rule(line: list[Any], tallies: Sequence[Tally]) -> Rule:
    origin, rank, reach, effect, form, sets, *marks = line
    action = (
        Action[effect] if isinstance(effect, str) else Record(ASKED, effect[0], effect[1], bytes.fromhex(effect[2]))
    )
    scope = sets and Scope(*map(frozenset, sets[:-1]))._replace(not_zones=frozenset(map(bytes.fromhex, sets[-1])))
    return Rule(tallies[origin], Rank[rank], Reach(reach), action, form, scope, *marks)
