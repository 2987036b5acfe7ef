"""What resolving a question gives, before it is packed for the cache."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from dns.edns import EDECode

from resolver.wire.records import LARGEST_TTL, ExtendedError, RRset

Clock = Callable[[], float]
"""Wall-clock seconds, for TTLs and signatures. Deadlines use the event loop's time."""


class TtlBounds(NamedTuple):
    least: int = 0
    least_for_denial: int = 0
    most: int = LARGEST_TTL


UNBOUNDED = TtlBounds()


@dataclass
class Result:
    """An answer's RRsets. It holds DNSSEC records too, which clients without DO do not get."""

    rcode: int
    answer: list[RRset] = field(default_factory=list)
    authority: list[RRset] = field(default_factory=list)
    additional: list[RRset] = field(default_factory=list)
    secure: bool = False
    """Validated by us, so the AD bit may be set."""
    authoritative: bool = False
    """Our own data, so the AA bit is set."""
    error: ExtendedError | None = None
    expires: float | None = None
    """The wall-clock time at which the first signature runs out. Not even `min_ttl` keeps the answer longer."""
    upstream: str = ""
    """The server that gave the last part."""
    unfinished: bool = False
    """It ends in an alias whose target has not been asked for."""

    def copy(self) -> "Result":
        """Returns one that stays as it is when this one grows."""
        other = Result(self.rcode, self.answer[:], self.authority[:], self.additional[:], self.secure)
        other.error, other.expires, other.upstream = self.error, self.expires, self.upstream
        other.authoritative, other.unfinished = self.authoritative, self.unfinished
        return other


class ResolutionError(Exception):
    """The question gets SERVFAIL, for this reason."""

    def __init__(self, code: EDECode, text: str) -> None:
        super().__init__(text)
        self.error = ExtendedError(code, text)


class KnownDownError(ResolutionError):
    """Nothing was sent, since the servers are known to be down (RFC 9520). The failure is not cached."""
