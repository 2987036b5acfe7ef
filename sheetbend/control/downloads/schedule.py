"""Keeps the lists with a URL fresh as the configuration says, and downloads them on command."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from boundary.tasks import Tasks
from sheetbend.base.errors import UserError
from sheetbend.config.schema import Config
from sheetbend.control.downloads.copies import DownloadOutcome, refresh_copy
from sheetbend.control.downloads.refresher import Refresher, list_urls
from sheetbend.control.health.lists import ListStatus, list_statuses, presentable
from sheetbend.node.host import Host, Respond
from sheetbend.node.running import RunningConfig
from sheetbend.policy.lists.sources import ListSource


class ListDownloads:
    def __init__(
        self, running: RunningConfig, host: Host, addresses: Respond, changed: Callable[[], None], tasks: Tasks
    ) -> None:
        """`addresses` resolves a host. `changed` is called when a download on schedule has replaced a copy."""
        self._running, self._host, self._addresses, self._changed, self._tasks = (
            running,
            host,
            addresses,
            changed,
            tasks,
        )
        self._refresher = Refresher(self._download, host.limits)
        self._task: asyncio.Task[None] | None = None
        self._settings: object = None

    def statuses(self) -> list[ListStatus]:
        """Returns the status of every list, whether it is a URL or a file."""
        return list(list_statuses(self._running.components, self._refresher.errors))

    def follow_config(self) -> None:
        """Starts the scheduled downloads again, if their settings have changed."""
        config = self._running.components.specs.written
        if (config.local, config.log) != self._settings:
            self._settings = config.local, config.log
            self.stop()
            if list_urls(config):
                self._task = self._tasks.spawn(self._refresher.keep_fresh(config, self._changed), "list downloads")

    async def refresh(self, load_files: Callable[[], Awaitable[None]]) -> list[str]:
        """Downloads every list URL and loads all files again. If one fails, the others are in force all the same."""
        config = self._running.components.specs.written
        sources = list_urls(config)
        outcomes = await self._refresher.refresh(sources, config)
        await load_files()
        failed = [
            f"{source.label}: {each.error!r}" for source, each in zip(sources, outcomes, strict=True) if each.error
        ]
        if failed:
            raise UserError(f"cannot refresh {'; '.join(failed)}")
        return self._running.components.local.report() or ["there are no lists"]

    async def fetch_new(self, source: ListSource) -> None:
        """Downloads a list that is about to be added, unless there is a fresh copy. Raises UserError."""
        config = self._running.components.specs.written
        copy = source.path(config.state_dir)
        if not copy.exists() or not self._refresher.wait(source, config):
            (outcome,) = await self._refresher.refresh([source], config)
            if outcome.error and not copy.exists():
                self._refresher.errors.pop(copy, None)
                raise UserError(f"cannot download {source.label}: {presentable(outcome.error)}")

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _download(self, source: ListSource, config: Config) -> DownloadOutcome:
        try:
            work = partial(refresh_copy, source, source.path(config.state_dir), config.local)
            return await self._host.run_asking(work, self._addresses)
        except OSError as error:
            return DownloadOutcome(
                error=f"a process cannot be started: {error.strerror}" if error.errno else str(error)
            )
