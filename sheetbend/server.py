"""`sheetbend.Server`: a control plane with one node, both on the event loop of a user's program."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import dns.message
import dns.name

from resolver.stages.middleware import Handler
from sheetbend.base.errors import ConfigError
from sheetbend.base.threads import in_thread
from sheetbend.config.blame import blaming
from sheetbend.config.document import Document
from sheetbend.config.load import parse
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import CA_FILE
from sheetbend.console.admin_port import AdminPort
from sheetbend.control.nodes import LocalNode
from sheetbend.control.plane import ControlPlane
from sheetbend.control.reloader import ConfigSource
from sheetbend.control.sockets import Sockets
from sheetbend.control.startup import acquire
from sheetbend.node.host import Host
from sheetbend.node.local_session import make_query, name_text
from sheetbend.node.node import Node, Outputs
from sheetbend.node.upstream_requests import UpstreamRequests
from sheetbend.node.wiring.middleware import Layers, Middleware
from sheetbend.observe.concealing import log_records

log = logging.getLogger(__name__)

ConfigLike = Mapping[str, Any] | str | os.PathLike[str] | Config

DNSTAP_SECONDS = 3
"""The time that a stop allows for the last dnstap frames to be written."""
CLOSING_TURNS = 3
"""The turns of the event loop that a stop waits. It closes a socket a turn or two after it is told to."""


class Server:
    """A DNS resolver with its listeners, to be used in `async with`. docs/library.md is its manual.

    `config` is a mapping with the keys of the TOML file, or the path of such a file. A fault in it raises ConfigError.
    Queries pass through each of `middleware` in order, before those of `[[middleware]]`.
    A server runs once, and is used only from the event loop that started it.
    """

    def __init__(self, config: ConfigLike, *, middleware: Iterable[Handler | Middleware] = ()) -> None:
        self._source = _source_of(config)
        self._layers = Layers(middleware)
        self._requests = UpstreamRequests()
        self._held = AsyncExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = asyncio.Lock()
        self._started = False
        self._stopping: asyncio.Task[None] | None = None
        self._stopped = asyncio.Event()
        self._fault: BaseException | None = None

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def urls(self) -> list[str]:
        """The listeners, in the order of `listen`, with their ports as bound."""
        self._check_started()
        return list(map(str, self._plane.config.listen))

    @property
    def ca_file(self) -> Path | None:
        """The CA through which clients trust the self-made certificate. None if `[tls]` gives a certificate."""
        self._check_started()
        config = self._plane.config
        return config.state_dir / CA_FILE if config.tls.self_made else None

    async def start(self) -> None:
        """Reads the files, binds the ports and serves. If it raises UserError, nothing is left open."""
        if self._loop:
            raise RuntimeError("a Server starts only once; make another")
        self._loop = asyncio.get_running_loop()
        async with self._starting:
            try:
                await self._start()
            except BaseException:
                await self._stop_and_wait()
                raise

    async def stop(self) -> None:
        """Stops accepting, delivers the answers that are owed, saves the cache and gives everything back.

        Cancelling the caller does not interrupt it. If the server broke while it ran, this raises the cause.
        """
        if self._starting.locked():  # that start ends first
            self._check_loop()
            async with self._starting:
                pass
        await self._stop_and_wait()

    async def wait_stopped(self) -> None:
        """Waits until the server has stopped. If it broke while it ran, this raises the cause."""
        self._check_started()
        await self._stopped.wait()
        if self._fault:
            raise self._fault

    async def resolve(
        self,
        name: str | dns.name.Name | dns.message.Message,
        rdtype: str | int = "A",
        *,
        client: str = "127.0.0.1",
    ) -> dns.message.Message:
        """Asks a question, or sends a whole query, as a client at the address `client` would over TCP.

        A failure to resolve is a reply with that rcode. A name, type or address that is none raises ValueError.
        """
        self._check_serving()
        query = name if isinstance(name, dns.message.Message) else make_query(name, rdtype)
        return dns.message.from_wire(await self._node.local_session.ask(query.to_wire(), client))

    async def reload(self, config: ConfigLike | None = None) -> list[str]:
        """Changes to `config`, or reads the present configuration's files again. Sessions and queries go on.

        Returns a remark for each change that takes a restart. If it raises UserError, nothing has changed.
        """
        self._check_serving()
        source = None if config is None else _with_state_dir(_source_of(config), self._plane.config)
        return await self._plane.reloader.reload(source)

    async def flush(self, name: str | dns.name.Name = ".") -> int:
        """Forgets the name, the names below it and the aliases that lead there. Returns the number of answers."""
        self._check_serving()
        return await self._plane.flush(name_text(name))

    async def stats(self) -> dict[str, Any]:
        """The counters that `sheetbend stats --json` prints. They can still be read after the stop."""
        self._check_started()
        return await self._plane.status.stats()

    # The rest is not public.

    async def _start(self) -> None:
        """Builds the configuration, binds its ports, locks its state directory, and serves."""
        config, host = self._source.read(), _UsersProgram()
        with ExitStack() as held:
            if "state_dir" not in config.model_fields_set:  # the default is the command's, and holds only one server
                folder = held.enter_context(tempfile.TemporaryDirectory(prefix="sheetbend-"))
                config = config.model_copy(update={"state_dir": Path(folder)})
            path, environment = self._source.path, self._requests.environment
            running, sockets = await in_thread(lambda: acquire(path, config, Sockets(1), held, environment))
            host.reconfigured(running.components.config)
            held.callback(log_records.follow, host)
            with blaming(path, config):
                self._layers.prepare(running.components.specs.middleware)
            self._plane = plane = ControlPlane(_with_state_dir(self._source, config), running, sockets, host)
            self._admin = AdminPort(plane)
            self._node = Node(replace(running), self._layers, host, Outputs(plane.record, self._on_fault))
            self._held.enter_context(held.pop_all())
        self._started = True
        plane.nodes.handles.append(handle := LocalNode(self._node))
        await self._node.start(handle.hand_over(sockets.of_worker(0))())
        await self._held.enter_async_context(plane.control_socket)
        async with plane.lock:
            await plane.open()
            await self._admin.follow()
        await plane.on_serving()

    def _on_fault(self, error: BaseException) -> None:
        log.error("the server is broken, and stops", exc_info=error)
        self._fault = self._fault or error
        self._begin_stop()

    async def _stop_and_wait(self) -> None:
        if self._started:
            self._check_loop()
            self._begin_stop()
            await self.wait_stopped()

    def _begin_stop(self) -> None:
        def stopped(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._on_fault(error)
            self._stopped.set()

        if not self._stopping:
            self._stopping = asyncio.create_task(self._stop(), name="stop")
            self._stopping.add_done_callback(stopped)

    async def _stop(self) -> None:
        """Stops the server, and returns when no task, timer, thread or socket is left."""
        plane = self._plane
        plane.stop_accepting()
        await self._node.drain()
        await self._node.finished()
        async with self._held:
            await plane.tasks.finished()
            await asyncio.gather(plane.history.close(), self._admin.close())
            async with plane.lock:
                plane.sockets.close()
                await in_thread(lambda: plane.dnstap.close(DNSTAP_SECONDS))
            await self._requests.finished()
        await plane.control_socket.disconnect()
        for _ in range(CLOSING_TURNS):
            await asyncio.sleep(0)

    def _check_started(self) -> None:
        if not self._started:
            raise RuntimeError("the server has not been started")

    def _check_loop(self) -> None:
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("the server runs on another event loop; use asyncio.run_coroutine_threadsafe")

    def _check_serving(self) -> None:
        self._check_started()
        self._check_loop()
        if self._stopping:
            raise RuntimeError("the server has been stopped")


class _UsersProgram(Host):
    def reconfigured(self, config: Config) -> None:
        log_records.follow(self, config.clients)


def _source_of(config: ConfigLike) -> ConfigSource:
    """Checks the configuration at once. A file is read again at each reload. Raises ConfigError."""
    if isinstance(config, Config):
        return ConfigSource(None, lambda: config)
    if isinstance(config, Mapping):
        return _source_of(_parse(Document(None, dict(config))))
    path = Path(config).absolute()
    source = ConfigSource(path, lambda: _parse(Document(path)))
    source.read()
    return source


def _with_state_dir(source: ConfigSource, running: Config) -> ConfigSource:
    """Wraps a source so that a configuration that names no state directory keeps the one in use."""

    def read() -> Config:
        config = source.read()
        given = "state_dir" in config.model_fields_set
        return config if given else config.model_copy(update={"state_dir": state_dir})

    state_dir = running.state_dir
    return source._replace(read=read)


def _parse(document: Document) -> Config:
    document.include()
    config = parse(document, may_not_listen=True)
    where = f"{document.path}: " if document.path else ""
    if config.workers != 1:
        raise ConfigError(f"{where}workers: a Server is one worker; for more, run `sheetbend serve`")
    if config.user:
        raise ConfigError(f"{where}user: a Server does not change the user of your program; remove the key")
    return config
