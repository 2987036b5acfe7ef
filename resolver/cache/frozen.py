"""An entry as bytes, with all its state, which the garbage collector has no need to walk.

These bytes never leave the process. `resolver.cache.stored` has the format that does, and checks what it reads.
"""

import marshal
from itertools import count

from dns.edns import EDECode

from resolver.cache.entry import Entry
from resolver.verdict import Verdict
from resolver.wire.records import ExtendedError
from resolver.wire.writer import Records

REMEMBERED = 4096
"""Different values of `Entry.passed`. An entry whose value is forgotten goes through the stages once more."""

Passed = tuple[tuple[int, Verdict], ...]


class Freezer:
    def __init__(self) -> None:
        self._serial = count()
        self._numbers: dict[Passed, int] = {}
        self._passed: dict[int, Passed] = {}

    def freeze(self, entry: Entry) -> bytes:
        plain, signed, error = entry.plain, entry.signed, entry.error
        return marshal.dumps((
            int(entry.rcode), int(entry.flags), entry.stored, entry.ttl, entry.upstream, entry.unfinished,
            entry.used, entry.retry_at, entry.quiet_until, self._number(entry.passed),
            (plain.counts, plain.wire, plain.offsets),
            None if signed is plain else (signed.counts, signed.wire, signed.offsets),
            error and (int(error.code), error.text),
            self.freeze(entry.head) if entry.head else None,
        ))  # fmt: skip

    def thaw(self, data: bytes) -> Entry:
        (
            rcode, flags, stored, ttl, upstream, unfinished,
            used, retry_at, quiet_until, passed,
            plain, signed, error, head,
        ) = marshal.loads(data)  # fmt: skip
        entry = Entry(
            rcode, Records(*plain), signed and Records(*signed), flags=flags, stored=stored, ttl=ttl, upstream=upstream
        )
        entry.unfinished, entry.used, entry.retry_at, entry.quiet_until = unfinished, used, retry_at, quiet_until
        entry.passed = self._passed.get(passed, ())
        entry.error = error and ExtendedError(EDECode.make(error[0]), error[1])
        entry.head = head and self.thaw(head)
        return entry

    def _number(self, passed: Passed) -> int:
        if (number := self._numbers.get(passed)) is None:
            if len(self._numbers) >= REMEMBERED:
                self._numbers, self._passed = {}, {}
            number = self._numbers[passed] = next(self._serial)
            self._passed[number] = passed
        return number
