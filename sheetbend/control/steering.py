"""The commands that steer blocking. Each is in force in every worker when it returns, and gives lines for the user."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from dns.rdatatype import RdataType

from boundary.tasks import Tasks
from resolver.wire.names import dotted, host_name, lineage
from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.fields import host_of
from sheetbend.node.running import RunningConfig
from sheetbend.policy import steering
from sheetbend.policy.steering import EVERYONE, LONGEST_PAUSE, OwnRule, Pause, Steering

log = logging.getLogger(__name__)

LONGEST_SLEEP = 5
"""Between looks at whether a pause is over. The clock that times a sleep may stand still during a suspension."""


class SteeringCommands:
    """It is made before anything is served, and puts the stored rules into the running configuration."""

    def __init__(
        self,
        running: RunningConfig,
        lock: asyncio.Lock,
        apply: Callable[[Steering], Awaitable[None]],
        tasks: Tasks,
    ) -> None:
        self._running, self._lock, self._apply, self._tasks = running, lock, apply, tasks
        self._timer: asyncio.Task[None] | None = None
        self._stopped = False
        try:
            stored = steering.load(running.components.config.state_dir)
            running.components = running.components.steered(stored.at(time.time()))
        except OSError as error:  # DNS matters more than these rules
            durable.set_aside(running.components.config.state_dir / steering.FILE, str(error.strerror))

    @property
    def commands(self) -> dict[str, object]:
        return {
            each.__name__: each for each in (self.block, self.allow, self.undo, self.rules, self.pause, self.resume)
        }

    @property
    def paused(self) -> dict[str, int]:
        """When each pause ends, by group."""
        return {pause.group: round(pause.ends) for pause in self._now.pauses}

    async def block(self, name: str, group: str = EVERYONE) -> list[str]:
        return await self._add("block", name, group)

    async def allow(self, name: str, group: str = EVERYONE) -> list[str]:
        return await self._add("allow", name, group)

    async def undo(self, name: str = "", group: str = EVERYONE) -> list[str]:
        """Removes the rule for the name, or with no name the newest rule."""
        wanted = (_rule_name(name), group) if name else None
        if not (rules := [rule for rule in self._now.rules if wanted in (None, (rule.name, rule.group))]):
            raise UserError(f"you have no rule{f' for {wanted[0]}' if wanted else ''}{_of(group, 'in')}")
        rule = rules[-1]
        done = f"removed the rule to {rule.action} {rule.name}{_of(rule.group)}"
        return await self._change(lambda old: old.without_rule(rule.name, rule.group), done)

    async def rules(self) -> list[dict[str, Any]]:
        return [rule._asdict() for rule in self._now.rules]

    async def pause(self, seconds: float | str, group: str = EVERYONE) -> list[str]:
        if not 0 < (seconds := float(seconds)) <= LONGEST_PAUSE:
            raise UserError(f"a pause lasts more than 0 and at most {LONGEST_PAUSE} seconds")
        self._check_group(group)
        pause = Pause(group, now := time.time(), now + seconds)
        done = f"blocking is paused{_of(group)} until {time.strftime('%F %T', time.localtime(pause.ends))}"
        return await self._change(lambda old: old.with_pause(pause), done)

    async def resume(self, group: str = EVERYONE) -> list[str]:
        self._check_group(group)
        if group and EVERYONE in self.paused:
            raise UserError("blocking is paused for everyone; resume without a group")
        return await self._change(lambda old: old.resumed(group), f"blocking is on{_of(group)}")

    def stop(self) -> None:
        self._stopped = True
        self.time_pauses()

    @property
    def _now(self) -> Steering:
        return self._running.components.local.steering

    async def _add(self, action: Literal["block", "allow"], name: str, group: str) -> list[str]:
        self._check_group(group)
        rule = OwnRule(_rule_name(name), action, group, int(time.time()))
        lines = await self._change(
            lambda old: old.with_rule(rule), f"{action}ed {rule.name} and the names below it{_of(group)}"
        )
        if self._running.components.local.unfiltered.own.answer(lineage(host_name(rule.name) or b""), RdataType.A):
            lines.append(f"note: {rule.name} is answered here, and no rule applies to such a name")
        return lines + ["note: blocking is paused"] * self._now.is_paused(group)

    def _check_group(self, group: str) -> None:
        groups = [each.name for each in self._running.components.config.local.groups]
        if group and group not in groups:
            raise UserError(f"there is no group {group!r}; there are: {', '.join(groups) or 'none'}")

    async def _change(self, change: Callable[[Steering], Steering], done: str) -> list[str]:
        async with self._lock:
            if self._stopped:
                raise UserError("the server is stopping")
            new, folder = change(self._now), self._running.components.config.state_dir
            await self._apply(new)
            self.time_pauses()
            log.info("%s", done)
            if cause := await in_thread(lambda: steering.save(folder, new)):
                return [done, f"note: {steering.FILE} cannot be written ({cause}), so this is saved once it can be"]
        return [done]

    def time_pauses(self) -> None:
        if self._timer:
            self._timer.cancel()
        wanted = self._now.pauses and not self._stopped
        self._timer = self._tasks.spawn(self._end_pauses(), "ending a pause") if wanted else None

    async def _end_pauses(self) -> None:
        while self._now.pauses:
            await asyncio.sleep(min(LONGEST_SLEEP, *(pause.ends - time.time() for pause in self._now.pauses)))
            async with self._lock:
                if (new := self._now.at(time.time())) != self._now:
                    await self._apply(new)
                    log.info("a pause of blocking is over")


def _rule_name(typed: str) -> str:
    """A rule takes in the names below it, so the marks that say so in a list change nothing."""
    if not (name := host_name(host_of(typed).removeprefix("||").removeprefix("*.").removesuffix("^"))):
        raise UserError(f"{typed!r} is not a domain name; patterns and addresses belong in a list")
    return dotted(lineage(name)).decode()


def _of(group: str, word: str = "for") -> str:
    return f" {word} the group {group}" if group else ""
