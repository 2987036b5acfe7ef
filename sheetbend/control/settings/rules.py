"""The calls that block, allow, pause and resume."""

from sheetbend.base.durations import parse_duration
from sheetbend.base.errors import UserError
from sheetbend.config.overlay import no_such_group
from sheetbend.config.services import SERVICES
from sheetbend.config.stored import EVERYONE, OwnRule, Pause, RuleAction, Stored, clock_text, for_group
from sheetbend.control.settings import edits
from sheetbend.control.settings.store import Reply, SettingsStore
from sheetbend.control.settings.verdicts import Verdicts

LONGEST_PAUSE = 30 * 86400
LONGEST_RULE = 366 * 86400
REPEAT_SECONDS = 3
"""A timed rule or a pause that comes again within this time is the same call repeated, as by a double click."""


class RuleEditor:
    """Changes the user's own rules and pauses. Arguments are texts as typed, and an empty one means the default."""

    def __init__(self, store: SettingsStore, verdicts: Verdicts) -> None:
        self._store, self._verdicts = store, verdicts

    async def add(
        self,
        action: RuleAction,
        name: str = "",
        service: str = "",
        group: str = EVERYONE,
        lasting: str = "",
        between: str = "",
        client: str = "",
        device: str = "",
    ) -> Reply:
        """Makes a rule. The reply's verdict is for the `client` or `device`, if one is given."""
        now = self._store.clock()
        until = now + _seconds(lasting, LONGEST_RULE, "a timed rule") if lasting else None
        fields = {"name": name, "service": service, "group": group, "until": until, "between": between}
        rule = edits.checked(OwnRule, fields | {"action": action, "time": int(now)})
        if rule.service and rule.service not in SERVICES:
            raise UserError(f"there is no service {service!r}; there are: {', '.join(sorted(SERVICES))}")
        self._verdicts.client_of(asker := {"client": client, "client_name": device})  # it refuses a wrong address

        def add(old: Stored) -> tuple[Stored, str]:
            self._check_group(rule.group)
            new = next((each for each in old.rules if _repeats(rule, each)), rule)
            # A rule without an end also puts an end to a temporary one, which would otherwise come before it.
            replaced = {rule.key, rule.model_copy(update={"until": 0}).key}
            kept = [each for each in old.rules if each is new or each.key not in replaced]
            subject = f"{new.name} and the names below it" if new.name else new.subject
            rules = [*kept, new] if new is rule else kept
            return old.but(rules=rules), f"{action}ed {subject}{new.conditions}"

        reply = await self._store.change(add)
        verdict, obstacles = self._verdicts.on_rule(rule, asker if client or device else None)
        notes = [*obstacles, *reply["notes"]]
        if rule.name in SERVICES:
            notes.append(f"{rule.name} is a top-level domain here; for the service of that name, add --service")
        return reply | {"notes": notes, "verdict": verdict, "effective": not obstacles}

    async def undo(self, name: str = "", service: str = "", group: str = EVERYONE) -> Reply:
        """Removes the newest rule for the name or service. With neither, it is the group's newest, or that of all."""
        fields = {"name": name, "service": service, "group": group, "action": "block"}
        like = edits.checked(OwnRule, fields) if name or service else None

        def is_meant(rule: OwnRule) -> bool:
            if like:
                return (rule.name, rule.service, rule.group) == (like.name, like.service, like.group)
            return group in (EVERYONE, rule.group)

        def undo(old: Stored) -> tuple[Stored, str]:
            for rule in filter(is_meant, reversed(old.rules)):
                return edits.removed(old, "rules", rule), f"removed {rule.title}"
            raise UserError(f"you have no rule{f' for {like.subject}' if like else ''}{for_group(group)}")

        return await self._store.change(undo)

    async def pause(self, seconds: str, group: str = EVERYONE) -> Reply:
        now = self._store.clock()
        pause = edits.checked(
            Pause, {"group": group, "began": now, "ends": now + _seconds(seconds, LONGEST_PAUSE, "a pause")}
        )

        def add(old: Stored) -> tuple[Stored, str]:
            self._check_group(pause.group)
            new = next((each for each in old.pauses if _repeats_pause(pause, each)), pause)
            others = (each for each in old.pauses if each.group != new.group)
            return old.but(pauses=(*others, new)), f"blocking is paused{for_group(group)} until {clock_text(new.ends)}"

        return await self._store.change(add)

    async def resume(self, group: str = EVERYONE) -> Reply:
        """Ends every pause, or takes one group out of all."""

        def resume(old: Stored) -> tuple[Stored, str]:
            self._check_group(group)
            kept = [
                each.model_copy(update={"resumed": (*each.resumed, group)}) if each.covers(group) else each
                for each in old.pauses
                if group not in (EVERYONE, each.group)
            ]
            return old.but(pauses=kept), f"blocking is on{for_group(group)}"

        return await self._store.change(resume)

    def _check_group(self, group: str) -> None:
        groups = self._store.config.local.group_names
        if group and group not in groups:
            raise UserError(no_such_group(group, groups))


def _seconds(text: str, most: int, what: str) -> float:
    if not 0 < (seconds := parse_duration(str(text)) or 0) <= most:
        raise UserError(f"{what} lasts more than 0 and at most {most} seconds; times such as 5m or 2h work too")
    return seconds


def _repeats(rule: OwnRule, old: OwnRule) -> bool:
    same = (rule.name, rule.action) == (old.name, old.action) and rule.key == old.key
    return same and (not rule.until or _same_span(rule.time, rule.until, old.time, old.until or 0, 1))


def _repeats_pause(pause: Pause, old: Pause) -> bool:
    same = (pause.group, pause.resumed) == (old.group, old.resumed)
    return same and _same_span(pause.began, pause.ends, old.began, old.ends, 0.001)


def _same_span(began: float, ends: float, old_began: float, old_ends: float, precision: float) -> bool:
    """Whether two spans are equally long, and began so close together that the later end makes no difference."""
    length = ends - began
    return abs(length - (old_ends - old_began)) < precision and abs(ends - old_ends) < min(REPEAT_SECONDS, length / 10)
