"""Downloads a configuration's lists as a server would, but on demand."""

import asyncio
from types import SimpleNamespace

from sheetbend.control.downloads.refresher import ListDownloads, list_urls
from sheetbend.node.host import Host


async def _no_addresses(_):
    return []


class Lists:
    def __init__(self, config):
        host = Host()
        self.config, self.limits = config, host.limits
        self._downloads = ListDownloads(SimpleNamespace(config=config, host=host, addresses=_no_addresses), None)

    def refresh(self, sources=None):
        return asyncio.run(self._downloads.download(list_urls(self.config) if sources is None else sources))

    def refresh_due(self):
        """Whether any has changed."""
        due = [source for source in list_urls(self.config) if not self._downloads.wait(source)]
        return any(outcome.changed for outcome in self.refresh(due))

    def next_refresh(self):
        return min(map(self._downloads.wait, list_urls(self.config)), default=None)
