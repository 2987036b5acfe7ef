"""An answer as wire bytes, with the offsets of its TTLs."""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

import dns.rcode
from dns.edns import EDECode

from resolver.result import ExtendedError

T = TypeVar("T")

_TTL = struct.Struct("!I")


_pool: Callable[[Any], Any] = lru_cache(maxsize=4096)(lambda value: value)


def shared(value: T) -> T:
    """An equal object that other entries use too. One of its own would cost a hit another fetch from memory."""
    return cast(T, _pool(value))


class Records(NamedTuple):
    """The three sections after the question. Names in them may point into the question, whatever its letter case."""

    counts: tuple[int, int, int]
    wire: bytes
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, counts: tuple[int, int, int], wire: bytes, offsets: tuple[int, ...]) -> "Records":
        return cls(shared(counts), wire, shared(offsets) if len(offsets) <= 8 else offsets)

    def aged(self, age: int) -> bytes | bytearray:
        if not age:
            return self.wire
        wire = bytearray(self.wire)
        for offset in self.offsets:
            _TTL.pack_into(wire, offset, _TTL.unpack_from(wire, offset)[0] - age)
        return wire

    def with_ttl(self, ttl: int) -> "Records":
        wire = bytearray(self.wire)
        for offset in self.offsets:
            _TTL.pack_into(wire, offset, ttl)
        return self._replace(wire=bytes(wire))


NO_RECORDS = Records((0, 0, 0), b"", ())


class Entry:
    """The answer to one question. Unless it has no records, it fits no other question."""

    __slots__ = ("cleared", "error", "flags", "plain", "rcode", "retry_at", "signed", "stored", "ttl", "used")

    def __init__(
        self,
        rcode: int,
        plain: Records = NO_RECORDS,
        signed: Records | None = None,
        *,
        flags: int = 0,
        error: ExtendedError | None = None,
        stored: int = 0,
        ttl: int = 0,
    ) -> None:
        self.rcode = rcode
        self.plain = plain
        self.signed = signed or plain
        """For clients that set DO."""
        self.flags = flags
        """AA, TC and AD, as in a header."""
        self.error = error
        self.stored = shared(stored)
        """Wall-clock seconds. Zero for an answer that does not age."""
        self.ttl = shared(ttl)
        """The lifetime from `stored`. No record's TTL is shorter."""
        self.used = False
        """Since it was stored, or last passed over when room was made."""
        self.retry_at = 0
        """After a failed refresh, the time before which no other is tried."""
        self.cleared: tuple[int, ...] = ()
        """The views whose policy is known to let this answer pass unchanged."""

    def age(self, now: int) -> int:
        """What to take off the TTLs. It never makes one negative."""
        age = now - self.stored
        return 0 if age <= 0 or not self.stored else min(age, self.ttl)

    def fresh(self, now: int) -> bool:
        """An entry from the future is not fresh: the clock was set back, and its age is unknown."""
        return 0 <= now - self.stored < self.ttl


def failure(code: EDECode, text: str, rcode: int = dns.rcode.SERVFAIL) -> Entry:
    return Entry(rcode, error=ExtendedError(code, text))
