"""A finished answer, as the cache holds it."""

import cython
import dns.rcode
from dns.edns import EDECode

from resolver.verdict import Verdict
from resolver.wire.answers import Packed
from resolver.wire.records import ExtendedError
from resolver.wire.writer import NO_RECORDS, Records


@cython.no_gc
@cython.cclass
class Entry(Packed):
    """The answer to one question, and its lifetime."""

    __slots__ = ("head", "passed", "quiet_until", "retry_at", "stored", "ttl", "unfinished", "upstream", "used")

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
        upstream: str = "",
    ) -> None:
        self.rcode, self.flags, self.error = rcode, flags, error
        self.plain, self.signed = plain, signed or plain
        self.stored = stored
        """Wall-clock seconds. Zero for an answer that does not age."""
        self.ttl = ttl
        """The lifetime from `stored`. No record's TTL is shorter."""
        self.upstream = upstream
        self.unfinished = False
        """It ends in an alias whose target no client's policy wanted to be asked for. It stays in this process."""
        self.head: Entry | None = None
        """For a failure, the aliases that were met before it. For an expired answer, a newer but unfinished one."""
        self.used = False
        """Since it was stored, or last passed over when room was made."""
        self.retry_at = 0
        """After a failed refresh, the time before which no other is tried."""
        self.passed: tuple[tuple[int, Verdict], ...] = ()
        self.quiet_until = 0
        """These two belong to `resolver.fastpath`."""

    def age(self, now: int) -> int:
        """What to take off the TTLs. It never makes one negative."""
        age = now - self.stored
        return 0 if age <= 0 or not self.stored else min(age, self.ttl)

    def fresh(self, now: int) -> bool:
        """An entry from the future is not fresh: the clock was set back, and its age is unknown."""
        return 0 <= now - self.stored < self.ttl


def failure(code: EDECode, text: str, rcode: int = dns.rcode.SERVFAIL) -> Entry:
    return Entry(rcode, error=ExtendedError(code, text))
