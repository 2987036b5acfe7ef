"""What was loaded from one file, and what was skipped."""

from collections import Counter
from dataclasses import dataclass, field

JUNK = "junk"
BROWSER_ONLY = "browser-only"
UNSUPPORTED = "unsupported"


@dataclass(eq=False)
class Tally:
    kind: str
    label: str
    """The file or URL."""
    apex: str = ""
    """Of a zone that has an SOA record."""
    loaded: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    first_skipped: dict[str, int] = field(default_factory=dict)
    absent: bool = False
    """A URL of which there is no copy yet."""
    untrusted: int = 0
    """Rewrites that were loaded as blocks, because the list is not trusted."""

    def skip(self, reason: str, line: int) -> None:
        self.skipped[reason] += 1
        self.first_skipped.setdefault(reason, line)

    def place(self, line: int) -> str:
        return f"{self.label}: line {line}" if line else self.label

    def __str__(self) -> str:
        if self.absent:
            return f"{self.kind} {self.label}: not downloaded yet"
        reasons = "; ".join(
            f"{count} {reason}, first on line {self.first_skipped[reason]}" for reason, count in self.skipped.items()
        )
        title = f"{self.kind} {self.apex} in" if self.kind == "zone" else self.kind
        counts = f"{title} {self.label}: {self.loaded} loaded, {self.skipped.total()} skipped"
        note = f"; {self.untrusted} rewrites block instead, as it is not in local.trusted_lists" * bool(self.untrusted)
        return (f"{counts} ({reasons})" if reasons else counts) + note
