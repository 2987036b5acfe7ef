"""Decides when each list URL is downloaded, and remembers the failures."""

import asyncio
import logging
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sheetbend.base.threads import in_thread
from sheetbend.config.schema import Config
from sheetbend.control.downloads.copies import DownloadOutcome, set_aside_if_damaged
from sheetbend.policy.lists.sources import ListSource, TransferHeader, all_lists

log = logging.getLogger(__name__)

FIRST_RETRY = 15
"""The seconds before the first retry. The pause doubles with each failure, up to `LAST_RETRY`."""
LAST_RETRY = 3600
QUICKEST_TRANSFERS = 60
"""The least time between transfers, whatever the SOA record says, since each change compiles the lists again."""
LONGEST_SLEEP = 60
"""The longest time between checks for lists that are due. A sleep's clock may stand still during a suspension."""
AT_ONCE = 4

Download = Callable[[ListSource, Config], Awaitable[DownloadOutcome]]


def list_urls(config: Config) -> list[ListSource]:
    return [source for source in all_lists(config.local) if isinstance(source.place, str)]


class Refresher:
    def __init__(self, download: Download, limits: Counter[str]) -> None:
        self.errors: dict[Path, str] = {}
        """Why the last download failed, by the copy's path."""
        self._retries: dict[Path, tuple[float, float]] = {}
        """When each of those downloads failed, and how long to wait from then."""
        self._checked: dict[Path, int] = {}
        self._download = download
        self._limits = limits
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def keep_fresh(self, config: Config, changed: Callable[[], None]) -> None:
        """Downloads each list when it is due, and calls `changed` if a copy was replaced.

        Runs until it is cancelled.
        """
        self._retries.clear()  # new settings may be the cure
        while True:
            await in_thread(lambda: self._check_copies(config))
            waits = {source: self.wait(source, config) for source in list_urls(config)}
            if not (due := [source for source, wait in waits.items() if not wait]):
                await asyncio.sleep(min([*waits.values(), LONGEST_SLEEP]))
                continue
            any_changed = True  # if this is cancelled, it may have replaced some copies already
            try:
                any_changed = any(outcome.changed for outcome in await self.refresh(due, config))
            finally:
                if any_changed:
                    changed()

    def _check_copies(self, config: Config) -> None:
        """Sets damaged copies aside, which makes them due. A copy is read only if it has changed."""
        for copy in (source.path(config.state_dir) for source in list_urls(config)):
            with suppress(OSError):
                if self._checked.get(copy) != (changed := copy.stat().st_ctime_ns):
                    self._checked[copy] = changed
                    set_aside_if_damaged(copy)

    async def refresh(self, sources: Iterable[ListSource], config: Config) -> list[DownloadOutcome]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._refresh(source, config)) for source in sources]
        return [task.result() for task in tasks]

    def wait(self, source: ListSource, config: Config) -> float:
        """Returns the seconds until the list is due for a download."""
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

    async def _refresh(self, source: ListSource, config: Config) -> DownloadOutcome:
        async with self._turns:
            outcome = await self._download(source, config)
        copy = source.path(config.state_dir)
        self.errors.pop(copy, None)
        _, pause = self._retries.pop(copy, (0, 0))
        if outcome.error:
            self.errors[copy] = outcome.error
            self._retries[copy] = time.monotonic(), min(2 * pause, LAST_RETRY) or FIRST_RETRY
            self._limits.update([outcome.limit] if outcome.limit else [])
            result = "the last good copy stays in use" if os.access(copy, os.R_OK) else "there is no copy to use yet"
            log.warning("cannot refresh %s: %r; %s", source.label, outcome.error, result)
        return outcome
