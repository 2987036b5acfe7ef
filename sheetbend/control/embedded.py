"""The control plane of a `Server` that runs in a user's program, with no supervisor above it."""

import asyncio
import os
import socket
import tempfile
import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import dns.name

from sheetbend.base.errors import ConfigError
from sheetbend.base.threads import in_thread
from sheetbend.config.blame import blaming
from sheetbend.config.document import Document
from sheetbend.config.load import parse
from sheetbend.config.schema import Config
from sheetbend.control.downloads.copies import Outcome, refresh_copy
from sheetbend.control.plane import ConfigSource, ControlPlane
from sheetbend.control.sockets import BindAddress, Sockets
from sheetbend.control.startup import acquire
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.running import RunningConfig
from sheetbend.node.upstream_requests import UpstreamRequests
from sheetbend.node.wiring.components import Components
from sheetbend.node.wiring.middleware import Layers
from sheetbend.node.wiring.specs import Specs
from sheetbend.observe.metrics import Metrics
from sheetbend.policy.lists.sources import ListSource
from sheetbend.policy.steering import Steering
from transports.endpoint import Endpoint

if TYPE_CHECKING:
    from sheetbend.server import Server

ConfigLike = Mapping[str, Any] | str | os.PathLike[str] | Config

DNSTAP_SECONDS = 3
"""For the last frames to be written."""
CLOSING_TURNS = 3
"""Of the event loop, which closes a transport's socket a turn or two after it is told to."""


def source_of(config: ConfigLike) -> ConfigSource:
    """Checks the configuration at once. A file is read again at each reload. Raises ConfigError."""
    if isinstance(config, Config):
        return ConfigSource(None, lambda: config)
    if isinstance(config, Mapping):
        return source_of(_parse(Document(None, dict(config))))
    path = Path(config).absolute()
    source = ConfigSource(path, lambda: _parse(Document(path)))
    source.read()
    return source


def _parse(document: Document) -> Config:
    document.include()
    config = parse(document, may_not_listen=True)
    where = f"{document.path}: " if document.path else ""
    if config.workers != 1:
        raise ConfigError(f"{where}workers: a Server is one worker; for more, run `sheetbend serve`")
    if config.user:
        raise ConfigError(f"{where}user: a Server does not change the user of your program; remove the key")
    return config


class EmbeddedControlPlane(ControlPlane):
    _server: "Server"

    def __init__(
        self,
        source: ConfigSource,
        running: RunningConfig,
        sockets: Sockets,
        requests: UpstreamRequests,
        held: ExitStack,
    ) -> None:
        super().__init__(source, running, sockets, Counter())
        self.running = running
        self._requests = requests
        self._held = AsyncExitStack()
        self._held.enter_context(held)

    @classmethod
    async def acquire(cls, source: ConfigSource, layers: Layers) -> Self:
        """Raises UserError."""
        config, requests = source.read(), UpstreamRequests()
        with ExitStack() as held:
            if "state_dir" not in config.model_fields_set:  # the default is the command's, and holds only one server
                folder = held.enter_context(tempfile.TemporaryDirectory(prefix="sheetbend-"))
                config = config.model_copy(update={"state_dir": Path(folder)})
            taken = await in_thread(lambda: acquire(source.path, config, Sockets(1), held, requests.environment))
            with blaming(source.path, config):
                layers.prepare(taken[0].components.specs.middleware)
            return cls(source, *taken, requests, held.pop_all())

    def sockets(self) -> dict[Endpoint, socket.socket]:
        """Copies for the server to take over, as a worker gets them."""
        return {endpoint: sock.dup() for endpoint, sock in self._sockets.of_worker(0).items()}

    async def open(self, server: "Server") -> None:
        """Raises UserError."""
        self._server = server
        await self._held.enter_async_context(self._control)
        async with self._lock:
            await self._open()
            await self._follow_admin()
        self._on_serving(workers=1)

    async def close(self) -> None:
        """Returns when no task, timer, thread or socket is left."""
        async with self._held:
            await self._tasks.finished()
            await self._close_outputs()
            async with self._lock:
                self._sockets.close()
                await in_thread(lambda: self._dnstap.close(DNSTAP_SECONDS))
            await self._requests.finished()
        await self._control.disconnect()
        for _ in range(CLOSING_TURNS):
            await asyncio.sleep(0)

    async def reload(self, source: ConfigSource | None = None) -> list[str]:
        async def change() -> list[str]:
            async with self._lock:
                return await self._reload(source or self._source)

        return await self._uninterrupted(change())

    async def flush(self, name: str) -> int:
        return await self._uninterrupted(super().flush(name))

    def _read(self, source: ConfigSource) -> Config:
        config = source.read()
        given = "state_dir" in config.model_fields_set
        return config if given else config.model_copy(update={"state_dir": self.config.state_dir})

    def _serving(self) -> int:
        return int(not self.stopping)

    def _worker_pids(self) -> list[int]:
        return [os.getpid()]

    def _held_addresses(self) -> set[BindAddress]:
        return self._server._listeners.addresses()

    def _worker_metrics(self) -> Metrics:
        return self._server._metrics()

    async def _refresh_metrics(self) -> None:
        """They are read on the spot."""
        self._server._query_log.flush()

    async def _flush(self, top: dns.name.Name, now: int) -> int:
        return await self._server._caches.flush(top, now)

    async def _lookup(self, name: dns.name.Name) -> dict[str, list[str]]:
        return await self._server._caches.describe(name)

    async def _explain(self, request: ExplainRequest) -> list[str]:
        return await self._server._explain(request)

    async def _prepare(self, specs: Specs, undo: ExitStack) -> Components:
        new = await super()._prepare(specs, undo)
        self._server._layers.prepare(specs.middleware)
        return new

    async def _addresses(self, host: str) -> list[str]:
        return await self._server._addresses(host)

    async def _commit(self, new: Components) -> None:
        await self._server._apply(new, self.sockets())

    async def _steer(self, steering: Steering) -> None:
        await self._server._steer(steering)

    async def _download(self, source: ListSource, config: Config) -> Outcome:
        """In a thread: forking is not ours to do in another program."""
        stop = threading.Event()
        return await in_thread(lambda: refresh_copy(source, source.path(config.state_dir), config.local, stop), stop)
