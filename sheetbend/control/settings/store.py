"""The settings store of a running server, and the one way to change it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from boundary.tasks import Tasks
from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config import store_file
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import is_stand_in
from sheetbend.config.stored import ListEntry, OwnRule, Pause, Stored
from sheetbend.control.settings import edits
from sheetbend.node.running import RunningConfig
from sheetbend.policy.lists.sources import ListSource, all_lists, digests_of
from sheetbend.policy.own_rules import RulesInForce

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
"""The time between looks at the wall clock. A long timer would be late, as its clock stops while a laptop sleeps."""

wall_clock: Callable[[], float] = time.time

Reply = dict[str, Any]
"""The reply to a change. It has `message`, `notes`, `change` and `saved`, as docs/settings.md describes them."""


class Effects(NamedTuple):
    """What the store needs of the control plane."""

    uninterrupted: Callable[[Coroutine[Any, Any, Any]], Awaitable[Any]]
    """Runs the work to its end, even if the caller is cancelled."""
    changing: asyncio.Lock
    """The lock for `configure`. Lists are compiled under it, which takes long, so rules do not wait for it."""
    swapping: asyncio.Lock
    """The lock for `use_rules`."""
    configure: Callable[[Config], Awaitable[None]]
    """Does what a reload does. On UserError, nothing has changed."""
    use_rules: Callable[[RulesInForce], Awaitable[None]]


class SettingsStore:
    def __init__(self, running: RunningConfig, effects: Effects, tasks: Tasks) -> None:
        self._running, self._effects, self._tasks = running, effects, tasks
        self._watcher: asyncio.Task[None] | None = None
        self._serving = self._stopped = False
        self._failure = ""
        """Why the last save did not reach the disk."""
        self._turn = asyncio.Lock()
        self.clock = wall_clock
        running.components = running.components.with_rules(RulesInForce.at(self.stored, self.clock()))

    @property
    def stored(self) -> Stored:
        return self._running.stored

    @property
    def config(self) -> Config:
        return self._running.components.specs.written

    @property
    def in_force(self) -> RulesInForce:
        return self._running.components.local.in_force

    async def change(self, edit: Callable[[Stored], tuple[Stored, str]]) -> Reply:
        """Checks a change, puts it in force in every node, and saves it. On UserError, nothing has changed.

        `edit` gets the store as it is when its turn comes. It returns the new one, and a sentence on what it has done.
        """

        async def work() -> Reply:
            old = edits.unexpired(self.stored, now := self.clock())
            new, message = edit(old)
            if (new := edits.recorded(old, new, message, now)) is old:
                await self._follow_clock()
                return self._reply(message, None)
            await self._put_in_force(new, message)
            return self._reply(message, new.changes[-1].number)

        return await self._in_turn(work)

    async def replace(self, stored: Stored, summary: str) -> Reply:
        """Puts other entries in the place of all, as one change that can be undone."""
        paths = {device.cert for device in self.stored.devices}
        for device in stored.devices:
            if device.cert and device.cert not in paths:  # the entries may have come through the console
                raise UserError(f"{device.title} names a certificate file, so restore it while the server is stopped")
        return await self.change(lambda _: (stored, summary))

    async def changes(self) -> list[dict[str, Any]]:
        return [change.model_dump(exclude={"edits"}) for change in reversed(self.stored.changes)]

    async def revert(self, number: int | None = None) -> Reply:
        """Undoes a change, by default the newest that still stands."""

        async def work() -> Reply:
            found = [each for each in self.stored.changes if each.number == number or not (number or each.reverted)]
            if not found:
                raise UserError(f"there is no change{f' {number}' * bool(number)} that can be undone")
            message = f"undone: {found[-1].summary}"
            if not found[-1].reverted:
                await self._put_in_force(edits.reverted(self.stored, found[-1]), message)
            return self._reply(message, None)

        return await self._in_turn(work)

    def start(self) -> None:
        self._serving = True
        self._watch_clock()
        if urls := [url for url in self.config.local.starting_lists if url not in self.stored.offered]:
            self._tasks.spawn(self._add_starting_lists(urls), "adding the starting lists")

    def stop(self) -> None:
        self._serving, self._stopped = False, True
        if self._watcher:
            self._watcher.cancel()

    async def _add_starting_lists(self, urls: list[str]) -> None:
        """They are downloaded in the background, as the file's lists are, since the network may not be up yet."""

        def add(old: Stored) -> tuple[Stored, str]:
            new = (ListEntry(url=url) for url in dict.fromkeys(urls) if not old.find("lists", url))
            return old.but(lists=(*old.lists, *new), offered=urls), "added the starting lists"

        try:
            await self.change(add)
        except UserError as error:
            log.warning("cannot add the starting lists, so the next start tries again: %s", error)

    async def _in_turn(self, work: Callable[[], Awaitable[Reply]]) -> Reply:
        async def alone() -> Reply:
            async with self._turn:
                if self._stopped:
                    raise UserError("the server is stopping")
                return await work()

        reply: Reply = await self._effects.uninterrupted(alone())
        return reply

    async def _put_in_force(self, new: Stored, message: str) -> None:
        async with self._effects.changing if edits.reconfigures(self.stored, new) else nullcontext():
            if config := await in_thread(lambda: edits.configured(self.config, self.stored, new)):
                await self._effects.configure(config)
            old, self._running.stored = self.stored, new
        await self._follow_clock()
        self._watch_clock()
        self._failure = await in_thread(lambda: store_file.save(self.config.state_dir, new))
        log.info("%s", message)
        await in_thread(lambda: _remove_copies(_lists_in(old) - _lists_in(new), self.config))

    def _reply(self, message: str, number: int | None) -> Reply:
        folder = self.config.state_dir
        cause = self._failure if is_stand_in(folder) else durable.unwritten(folder).get(folder / store_file.FILE)
        notes = [f"{store_file.FILE} cannot be written ({cause}), so this is saved once it can be"] if cause else []
        if is_stand_in(folder) and not durable.has_original(folder):
            notes = ["the state directory cannot be used, so this is lost when the server stops"]
        return {"message": message, "notes": notes, "change": number, "saved": not notes}

    async def _follow_clock(self) -> None:
        async with self._effects.swapping:
            if (in_force := RulesInForce.at(self.stored, self.clock())) != self.in_force and not self._stopped:
                await self._effects.use_rules(in_force)

    def _watch_clock(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        timed: list[Pause | OwnRule] = [*self.stored.pauses]
        timed += [rule for rule in self.stored.rules if rule.until or rule.between]

        async def watch() -> None:
            held = None
            while True:
                time.tzset()  # a laptop's time zone may have changed
                now = self.clock()
                if held != (held := [each.holds(now) for each in timed]):
                    await self._effects.uninterrupted(self._follow_clock())
                waits = [end - now for end in ends if end > now]
                await asyncio.sleep(min([LOOK_SECONDS - now % LOOK_SECONDS, *waits]))

        ends = [each.ends if isinstance(each, Pause) else each.until or 0 for each in timed]
        self._watcher = self._tasks.spawn(watch(), "timing rules and pauses") if timed and self._serving else None


def _lists_in(stored: Stored) -> set[ListSource]:
    """Returns the store's lists, with those that undoing a change would bring back."""
    removed = (edit.before for change in stored.changes for edit in change.edits if edit.kind == "lists")
    entries = (*stored.lists, *(ListEntry(**fields) for fields in removed if fields))
    return {ListSource(entry.kind, entry.url) for entry in entries}


def _remove_copies(lists: set[ListSource], config: Config) -> None:
    """Deletes the downloads of those lists that the configuration file does not have either."""
    in_use = {source.path(config.state_dir) for source in all_lists(config.local)}
    for copy in {source.path(config.state_dir) for source in lists} - in_use:
        with suppress(OSError):
            copy.unlink()
            digests_of(copy).unlink()
