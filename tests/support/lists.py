"""Downloads a configuration's lists as a server would, but on demand."""

import asyncio
import threading
from collections import Counter

from sheetbend.control.downloads.copies import refresh_copy
from sheetbend.control.downloads.refresher import Refresher, list_urls


async def _download(source, config):
    return refresh_copy(source, source.path(config.state_dir), config.local, threading.Event())


class Lists:
    def __init__(self, config):
        self.config, self.limits = config, Counter()
        self.refresher = Refresher(_download, self.limits)

    def refresh(self, sources=None):
        return asyncio.run(self.refresher.refresh(list_urls(self.config) if sources is None else sources, self.config))

    def refresh_due(self):
        """Whether any has changed."""
        due = [source for source in list_urls(self.config) if not self.refresher.wait(source, self.config)]
        return any(outcome.changed for outcome in self.refresh(due))

    def next_refresh(self):
        return min((self.refresher.wait(source, self.config) for source in list_urls(self.config)), default=None)
