"""What the operator has ordered since the configuration was written: own rules and pauses, kept in `steering.json`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from sheetbend.base.errors import UserError
from sheetbend.base.files import write_json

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
    """Raises UserError."""
    path = state_dir / FILE
    try:
        content = path.read_text("utf-8-sig", "replace")
    except (FileNotFoundError, NotADirectoryError):
        return Steering()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    try:
        stored = _File.model_validate_json(content)
    except ValidationError as error:
        place, cause = error.errors()[0]["loc"], error.errors()[0]["msg"]
        where = "".join(f"{part}: " for part in place)
        raise UserError(f"{path}: {where}{cause}") from None
    return Steering(stored.rules, stored.pauses)


def save(state_dir: Path, steering: Steering) -> None:
    """Raises OSError."""
    rules, pauses = ([each._asdict() for each in part] for part in (steering.rules, steering.pauses))
    try:
        load(state_dir)
    except UserError:  # it may still be mended
        (state_dir / FILE).replace(state_dir / f"{FILE}.damaged")
    write_json(state_dir / FILE, {"version": FORMAT, "rules": rules, "pauses": pauses}, indent=1)
