"""Why an answer was given. Counters, logs and `explain` all read this one value."""

from enum import StrEnum, auto
from typing import NamedTuple

from resolver.wire.names import Name


class Kind(StrEnum):
    RESOLVED = auto()
    CACHED = auto()
    STALE = auto()
    LOCAL = auto()
    BLOCKED = auto()
    REFUSED = auto()
    FAILED = auto()


RESOLVED, CACHED, STALE, LOCAL, BLOCKED, REFUSED, FAILED = Kind
"""For the hot path: looking a member up in its enum takes ten times as long."""


class Verdict(NamedTuple):
    """For the operator's eyes only: it names files and servers."""

    kind: Kind
    stage: str = ""
    """The stage that made or changed the answer, such as `blocklist`. Empty if the public answer stands."""
    source: str = ""
    """What that stage went by, such as a list and its line. With no stage, the rule that let the name pass, if any."""
    upstream: str = ""
    """The server that gave the public answer, if that is known."""
    alias: Name = b""
    """The CNAME target that a rule matched, if it was not the name asked."""
    rule: str = ""
    """The line of the list that `source` points to."""
