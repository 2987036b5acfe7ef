"""Which of the stored rules and pauses are in force at one moment. The nodes get only this, and watch no clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sheetbend.config.stored import EVERYONE, OwnRule, Pause, RuleAction, Stored


class Ruling(NamedTuple):
    """What a rule in force says about one name or pattern."""

    action: RuleAction
    key: str
    """The key of the stored rule that it comes from."""
    service: str


@dataclass(frozen=True)
class RulesInForce:
    rules: Mapping[str, Mapping[str, Ruling]] = field(default_factory=dict)
    """The rules for names, by group and then by name."""
    pauses: tuple[Pause, ...] = ()
    blocking: frozenset[str] = frozenset()
    """The groups that have a rule to block, even if its hours are not now."""
    patterns: Mapping[str, Mapping[str, Ruling]] = field(default_factory=dict)
    """The imported patterns, by group and then by their line."""

    @classmethod
    def at(cls, stored: Stored, now: float) -> Self:
        rules: dict[str, dict[str, Ruling]] = {}
        patterns: dict[str, dict[str, Ruling]] = {}
        for rule in sorted((rule for rule in stored.rules if rule.holds(now)), key=_precedence):
            table, subjects = (patterns, (rule.line,)) if rule.pattern else (rules, rule.domains)
            ruling = Ruling(rule.action, rule.key, rule.service)
            table.setdefault(rule.group, {}).update(dict.fromkeys(subjects, ruling))
        blocking = (rule for rule in stored.rules if rule.action == "block" and (not rule.until or now < rule.until))
        pauses = tuple(pause for pause in stored.pauses if pause.holds(now))
        return cls(rules, pauses, frozenset(rule.group for rule in blocking), patterns)

    def is_paused(self, group: str) -> bool:
        return any(pause.covers(group) for pause in self.pauses)

    def blocks_for(self, group: str) -> bool:
        return not self.blocking.isdisjoint((EVERYONE, group))

    def ruling_behind(self, source: str, line: str) -> Ruling | None:
        """Returns the own rule that a verdict cites by this source and line, if it cites one."""
        label = source.rpartition(": line ")[0]
        for group, by_line in self.patterns.items():
            if patterns_label(group) == label:
                return by_line.get(line)
        rulings = next((each for group, each in self.rules.items() if own_rules_label(group) == label), None)
        return rulings.get(line.strip("@|^")) if rulings else None

    def lines(self, group: str) -> list[str]:
        """Returns the group's rules as the lines of a list."""
        return [f"{'@@' * (ruling.action == 'allow')}||{name}^" for name, ruling in self.rules[group].items()]


def own_rules_label(group: str) -> str:
    """Returns the name that verdicts give the list of a group's own rules."""
    return f"own rules of {group}" if group else "own rules"


def patterns_label(group: str) -> str:
    """Returns the name that verdicts give the list of a group's imported rules."""
    return f"imported rules of {group}" if group else "imported rules"


def _precedence(rule: OwnRule) -> tuple[bool, bool, bool]:
    """Ranks the rules for one name: temporary over daily, and those over permanent. Of equal ones the newest wins."""
    return rule.until is not None, bool(rule.between), not rule.service
