"""The settings store of a running server, and the one way to change it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Any

from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config import store_file
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import is_stand_in
from sheetbend.config.stored import ListEntry, OwnRule, Pause, Stored
from sheetbend.control.runtime import Runtime
from sheetbend.control.settings import edits
from sheetbend.node.node import Node
from sheetbend.policy.lists.sources import ListSource, all_lists, digests_file
from sheetbend.policy.own_rules import RulesInForce

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
"""The time between looks at the wall clock. A long timer would be late, as its clock stops while a laptop sleeps."""

wall_clock: Callable[[], float] = time.time

Editing = Callable[[Stored], tuple[Stored, str]]
Reply = dict[str, Any]
"""The reply to a change. It has `message`, `notes`, `change` and `saved`, as docs/settings.md describes them."""


class SettingsStore:
    def __init__(self, runtime: Runtime, configure: Callable[[Config], Awaitable[None]]) -> None:
        """`configure` does what a reload does. If it raises UserError, nothing has changed."""
        self._runtime, self._configure = runtime, configure
        self._failure = ""
        """Why the last save did not reach the disk."""
        self._turn = asyncio.Lock()
        self.clock = wall_clock
        runtime.running.components = runtime.components.with_rules(RulesInForce.at(self.stored, self.clock()))

    @property
    def stored(self) -> Stored:
        return self._runtime.running.stored

    @property
    def config(self) -> Config:
        return self._runtime.config

    @property
    def in_force(self) -> RulesInForce:
        return self._runtime.components.local.in_force

    async def change(self, edit: Editing) -> Reply:
        """Checks a change, puts it in force in every node, and saves it. On UserError, nothing has changed.

        `edit` gets the store as it is when its turn comes. It returns the new one, and a sentence on what it has done.
        """
        return await self._runtime.uninterrupted(self._change(edit, undoable=True))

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

        def revert(old: Stored) -> tuple[Stored, str]:
            if number is None:
                which, found = "change", [each for each in old.changes if not each.reverted]
            else:
                which, found = f"change {number}", [each for each in old.changes if each.number == number]
            if not found:
                raise UserError(f"there is no {which} that can be undone")
            return old if found[-1].reverted else edits.reverted(old, found[-1]), f"undone: {found[-1].summary}"

        return await self._runtime.uninterrupted(self._change(revert, undoable=False))

    def start(self) -> None:
        self._watch_clock()
        if urls := [url for url in self.config.local.starting_lists if url not in self.stored.offered]:
            self._runtime.tasks.spawn(self._add_starting_lists(urls), "adding the starting lists")

    async def _add_starting_lists(self, urls: list[str]) -> None:
        """Stores `local.starting_lists` without downloading them first, since the network may not be up yet."""

        def add(old: Stored) -> tuple[Stored, str]:
            new = (ListEntry(url=url) for url in dict.fromkeys(urls) if not old.find("lists", url))
            return old.but(lists=(*old.lists, *new), offered=urls), "added the starting lists"

        try:
            await self.change(add)
        except UserError as error:
            log.warning("cannot add the starting lists, so the next start tries again: %s", error)

    async def _change(self, edit: Editing, undoable: bool) -> Reply:
        async with self._turn:
            self._runtime.check_running()
            old = edits.unexpired(self.stored, now := self.clock())
            new, message = edit(old)
            new = edits.recorded(old, new, message, now) if undoable else new
            await (self._follow_clock() if new is old else self._put_in_force(new, message))
            return self._reply(message, new.changes[-1].number if undoable and new is not old else None)

    async def _put_in_force(self, new: Stored, message: str) -> None:
        # Lists are compiled under that lock, which takes long, so a change of the rules does not wait for it.
        async with self._runtime.changing if edits.reconfigures(self.stored, new) else nullcontext():
            if config := await in_thread(lambda: edits.configured(self.config, self.stored, new)):
                await self._configure(config)
            old, self._runtime.running.stored = self.stored, new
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
        async with self._runtime.lock:
            if (in_force := RulesInForce.at(self.stored, self.clock())) != self.in_force and not self._runtime.stopping:
                self._runtime.running.components = self._runtime.components.with_rules(in_force)
                await self._runtime.nodes.call_all(Node.use_rules, in_force)

    def _watch_clock(self) -> None:
        timed: list[Pause | OwnRule] = [*self.stored.pauses]
        timed += [rule for rule in self.stored.rules if rule.until or rule.between]
        ends = [each.ends if isinstance(each, Pause) else each.until or 0 for each in timed]

        async def watch() -> None:
            held = None
            while True:
                time.tzset()  # a laptop's time zone may have changed
                now = self.clock()
                before, held = held, [each.holds(now) for each in timed]
                if held != before:
                    await self._runtime.uninterrupted(self._follow_clock())
                waits = [end - now for end in ends if end > now]
                await asyncio.sleep(min([LOOK_SECONDS - now % LOOK_SECONDS, *waits]))

        self._runtime.in_background("timing rules and pauses", watch if timed and self._runtime.serving else None)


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
            digests_file(copy).unlink()
