"""What the operator has ordered since the configuration was written: own rules and pauses, kept in `steering.json`."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from sheetbend.base import durable
from sheetbend.base.errors import UserError

FILE = "steering.json"
FORMAT = 1
MOST_RULES = 10_000
"""Each change rewrites the file and rebuilds their table. More belong in a list."""
LONGEST_PAUSE = 30 * 86400

EVERYONE = ""
"""In place of a group's name."""


class OwnRule(NamedTuple):
    name: str
    """In ASCII and lower case, with no last dot. The rule takes in the names below it."""
    action: Literal["block", "allow"]
    group: str
    time: int

    @property
    def line(self) -> str:
        return f"{'@@' * (self.action == 'allow')}||{self.name}^"


class Pause(NamedTuple):
    group: str
    began: float
    ends: float


@dataclass(frozen=True)
class Steering:
    rules: tuple[OwnRule, ...] = ()
    """The oldest first. A name has at most one for each group."""
    pauses: tuple[Pause, ...] = ()

    def without_rule(self, name: str, group: str) -> Self:
        return replace(self, rules=tuple(rule for rule in self.rules if (rule.name, rule.group) != (name, group)))

    def with_rule(self, rule: OwnRule) -> Self:
        if len(others := self.without_rule(rule.name, rule.group).rules) >= MOST_RULES:
            raise UserError(f"there are {MOST_RULES} own rules, which is the most; put some in a list")
        return replace(self, rules=(*others, rule))

    def with_pause(self, pause: Pause) -> Self:
        return replace(self, pauses=(*(each for each in self.pauses if each.group != pause.group), pause))

    def resumed(self, group: str) -> Self:
        return replace(self, pauses=tuple(pause for pause in self.pauses if group not in (EVERYONE, pause.group)))

    def at(self, now: float) -> Self:
        """Less the pauses that are over. A clock that is set far back ends one too, or it might last for years."""
        return replace(self, pauses=tuple(each for each in self.pauses if each.began - 60 <= now < each.ends))

    def is_paused(self, group: str) -> bool:
        return any(pause.group in (EVERYONE, group) for pause in self.pauses)


class _File(BaseModel, defer_build=True):
    version: Literal[1]
    rules: tuple[OwnRule, ...]
    pauses: tuple[Pause, ...]


def load(state_dir: Path) -> Steering:
    """Raises OSError."""
    stored = durable.load(state_dir / FILE, lambda data: _File.model_validate_json(data.decode("utf-8-sig")))
    return Steering(stored.rules, stored.pauses) if stored else Steering()


def save(state_dir: Path, steering: Steering) -> str:
    """Returns the cause if the disk does not take the file yet."""
    rules, pauses = ([each._asdict() for each in part] for part in (steering.rules, steering.pauses))
    document = {"version": FORMAT, "rules": rules, "pauses": pauses}
    return durable.save(state_dir / FILE, json.dumps(document, indent=1).encode())
