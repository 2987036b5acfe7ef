"""The account of every accepted query and every session."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Ledger:
    accepted: int = 0
    answered: int = 0
    """Handed to the operating system."""
    answered_late: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Those of them that came after their session had begun to end, by transport and ending."""
    undeliverable: Counter[str] = field(default_factory=Counter)
    """By reason."""
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Closed sessions, by transport and by how they ended."""
    limits: Counter[str] = field(default_factory=Counter)
    """How often each limit acted, by its name."""

    @property
    def pending(self) -> int:
        return self.accepted - self.answered - self.undeliverable.total()
