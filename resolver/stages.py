"""What the query path asks of the stages that are handed to it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import dns.flags
import dns.rcode
from dns.edns import EDECode

from boundary.items import Client
from resolver.cache.entry import Entry, failure
from resolver.result import Addresses, Question, Result

Clock = Callable[[], float]
"""Wall-clock seconds, for TTLs and signatures. Deadlines use the event loop's time."""

TRUNCATE = Entry(dns.rcode.NOERROR, flags=dns.flags.TC.value)
"""Sends a datagram client to TCP."""

DROP = failure(EDECode.BLOCKED, "dropped by policy", dns.rcode.REFUSED)
"""Silence for a datagram client. Any other would wait on its stream for ever, so it is refused."""


class Asked(NamedTuple):
    """One query, as a policy sees it."""

    key: bytes
    """The question section, with the name in lower case. The class may be any."""
    datagram: bool
    dnssec_ok: bool
    checking_disabled: bool
    now: int


Lookup = Callable[[bytes], Entry]
"""Gives the public answer to a question's key; a failure is an entry too.

If that needs a resolution it raises, and the policy is called again when the answer is there.
"""


class Policy(Protocol):
    """Local data and filters for one group of clients. It never changes; a new list makes a new policy."""

    def answer(self, asked: Asked, lookup: Lookup) -> Entry:
        """Depends on nothing but its arguments, and has no effect other than on counters.

        If it returns `lookup(asked.key)` itself, it is not asked about that entry again for such a query.
        """


Policies = Callable[[Client], Policy]


class Resolver(Protocol):
    """Resolves (by forwarding or recursion) and validates."""

    async def resolve(self, question: Question, checking_disabled: bool, deadline: float) -> Result | Addresses:
        """Returns by `deadline` (loop time), with NOERROR, NXDOMAIN or YXDOMAIN, or raises ResolutionError."""


class SharedCache(Protocol):
    """A second cache level, outside the process."""

    async def get(self, key: bytes, deadline: float) -> bytes | None:
        """None if it is absent, or if the cache is slow or down. Never raises."""

    def put(self, key: bytes, value: bytes, ttl: int) -> None:
        """Neither waits nor raises."""
