"""Keeps the lists with a URL fresh, downloads them on command, and remembers the failures."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.schema import Config
from sheetbend.control.downloads.copies import DownloadOutcome, refresh_copy, set_aside_if_damaged
from sheetbend.control.downloads.download import TransferHeader
from sheetbend.control.health.lists import ListStatus, list_statuses, presentable
from sheetbend.control.runtime import Runtime
from sheetbend.policy.lists.sources import ListSource, all_lists

log = logging.getLogger(__name__)

FIRST_RETRY = 15
"""The seconds before the first retry. The pause doubles with each failure, up to `LAST_RETRY`."""
LAST_RETRY = 3600
QUICKEST_TRANSFERS = 60
"""The least time between transfers, whatever the SOA record says, since each change compiles the lists again."""
LONGEST_SLEEP = 60
"""The longest time between checks for lists that are due. A sleep's clock may stand still during a suspension."""
AT_ONCE = 4


def list_urls(config: Config) -> list[ListSource]:
    return [source for source in all_lists(config.local) if isinstance(source.place, str)]


class ListDownloads:
    def __init__(self, runtime: Runtime, load_lists: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """`load_lists` puts the copies in force, or raises UserError."""
        self._runtime, self._load_lists = runtime, load_lists
        self._errors: dict[Path, str] = {}
        """Why the last download failed, by the copy's path."""
        self._retries: dict[Path, tuple[float, float]] = {}
        """When each of those downloads failed, and how long to wait from then."""
        self._checked: dict[Path, int] = {}
        self._settings: object = None
        self._turns = asyncio.Semaphore(AT_ONCE)

    def statuses(self) -> list[ListStatus]:
        """Returns the status of every list, whether it is a URL or a file."""
        return list(list_statuses(self._runtime.components, self._errors))

    def follow_config(self) -> None:
        """Starts the scheduled downloads again, if their settings have changed."""
        config = self._runtime.config
        if (config.local, config.log) != self._settings:
            self._settings = config.local, config.log
            self._runtime.in_background("list downloads", self._keep_fresh if list_urls(config) else None)

    async def refresh(self) -> list[str]:
        """Downloads every list URL and loads all files again. If one fails, the others are in force all the same."""
        self._runtime.check_running()
        outcomes = await self.download(sources := list_urls(self._runtime.config))
        await self._load_lists()
        if failed := [
            f"{url.label}: {each.error!r}" for url, each in zip(sources, outcomes, strict=True) if each.error
        ]:
            raise UserError(f"cannot refresh {'; '.join(failed)}")
        return self._runtime.components.local.report() or ["there are no lists"]

    async def fetch_new(self, source: ListSource) -> None:
        """Downloads a list that is about to be added, unless there is a fresh copy. Raises UserError."""
        copy = source.path(self._runtime.config.state_dir)
        if not (copy.exists() and self.wait(source)) and (await self._download(source)).error and not copy.exists():
            raise UserError(f"cannot download {source.label}: {presentable(self._errors.pop(copy))}")

    async def _keep_fresh(self) -> None:
        """Downloads each list when it is due, and loads those that have changed."""

        async def load() -> None:
            with suppress(UserError):  # it has been reported
                await self._load_lists()

        self._retries.clear()  # new settings may be the cure
        while True:
            await in_thread(lambda: self._check_copies(self._runtime.config))
            waits = {source: self.wait(source) for source in list_urls(self._runtime.config)}
            if not (due := [source for source, wait in waits.items() if not wait]):
                await asyncio.sleep(min([*waits.values(), LONGEST_SLEEP]))
                continue
            any_changed = True  # if this is cancelled, it may have replaced some copies already
            try:
                any_changed = any(outcome.changed for outcome in await self.download(due))
            finally:
                if any_changed:
                    self._runtime.tasks.spawn(load(), "loading lists")

    def _check_copies(self, config: Config) -> None:
        """Sets damaged copies aside, which makes them due. A copy is read only if it has changed."""
        for copy in (source.path(config.state_dir) for source in list_urls(config)):
            with suppress(OSError):
                if self._checked.get(copy) != (changed := copy.stat().st_ctime_ns):
                    self._checked[copy] = changed
                    set_aside_if_damaged(copy)

    async def download(self, sources: Iterable[ListSource]) -> list[DownloadOutcome]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._download(source)) for source in sources]
        return [task.result() for task in tasks]

    def wait(self, source: ListSource) -> float:
        """Returns the seconds until the list is due for a download."""
        config = self._runtime.config
        copy, period = source.path(config.state_dir), config.local.refresh
        if source.is_transfer and (header := TransferHeader.of(copy)):
            period = min(period, max(header.refresh, QUICKEST_TRANSFERS))
        if copy in self._retries:
            failed, pause = self._retries[copy]
            return max(0, failed + min(pause, period) - time.monotonic())
        try:
            age = time.time() - copy.stat().st_mtime
        except OSError:
            return 0
        return max(0, period - abs(age))  # a clock that was set back must not put the refresh off

    async def _download(self, source: ListSource) -> DownloadOutcome:
        copy = source.path(self._runtime.config.state_dir)
        work = partial(refresh_copy, source, copy, self._runtime.config.local)
        try:
            async with self._turns:
                outcome = await self._runtime.host.run_apart(work, self._runtime.addresses)
        except OSError as error:
            cause = f"a process cannot be started: {error.strerror}" if error.errno else str(error)
            outcome = DownloadOutcome(error=cause)
        self._errors.pop(copy, None)
        _, pause = self._retries.pop(copy, (0, 0))
        if outcome.error:
            self._errors[copy] = outcome.error
            self._retries[copy] = time.monotonic(), min(2 * pause, LAST_RETRY) or FIRST_RETRY
            if outcome.limit:
                self._runtime.host.limits[outcome.limit] += 1
            result = "the last good copy stays in use" if os.access(copy, os.R_OK) else "there is no copy to use yet"
            log.warning("cannot refresh %s: %r; %s", source.label, outcome.error, result)
        return outcome
