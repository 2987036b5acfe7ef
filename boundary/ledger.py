"""The account of every accepted query and every session."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from boundary.items import Ticket

Witness = Callable[[Any, int, str, Sequence[Ticket]], None]
"""Gets a session, a number of its answers, and why they were not delivered, which is empty if they were.

They are the oldest that it holds, unless the last argument has their tickets.
"""


@dataclass(slots=True)
class Ledger:
    """The counters of accepted, answered and undeliverable queries, of session endings, and of limits that acted."""

    accepted: int = 0
    answered: int = 0
    """Acknowledged by the client's TCP or QUIC. Over UDP, handed to the operating system."""
    answered_late: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Those of them that were delivered after their session had begun to end, by transport and ending."""
    undeliverable: Counter[str] = field(default_factory=Counter)
    """By reason."""
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Closed sessions, by transport and by how they ended."""
    limits: Counter[str] = field(default_factory=Counter)
    """How often each limit acted, by its name."""
    witness: Witness | None = None

    @property
    def pending(self) -> int:
        return self.accepted - self.answered - self.undeliverable.total()
