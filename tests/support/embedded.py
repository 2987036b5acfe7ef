"""A `sheetbend.Server` in a thread, for tests whose clients block."""

import asyncio
import threading
from urllib.parse import urlsplit

import sheetbend
from tests.support.programs import PATIENCE


class ThreadedServer:
    """Use it in a `with`. `tests.support.clients.sockets.connect` takes it."""

    host = "127.0.0.1"

    def __init__(self, config, middleware=()):
        self.server = sheetbend.Server(config, middleware=middleware)

    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        self.loop.run_until_complete(self.server.start())
        self.ca_file = self.server.ca_file
        self.ports = {urlsplit(url).scheme: urlsplit(url).port for url in self.server.urls}
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.run(self.server.stop())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(PATIENCE)

    def stats(self):
        return self.run(self.server.stats())
