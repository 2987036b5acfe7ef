"""`sheetbend.Server`: a whole resolver on the running event loop. It knows no process, signal or terminal."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import dns.exception
import dns.message
import dns.name

from boundary.gate import Gate
from resolver.config import CoreConfig
from resolver.core import Core
from resolver.resolutions import SharedCache
from resolver.stages.middleware import Handler
from sheetbend.control.embedded import ConfigLike, EmbeddedControlPlane, source_of
from sheetbend.control.tls.selfmade import CA_FILE
from sheetbend.node.cache.caches import Caches
from sheetbend.node.counters import metrics_of_components, metrics_of_core
from sheetbend.node.descriptors import share_descriptors
from sheetbend.node.explanation import ExplainRequest, explain
from sheetbend.node.listeners import Listeners
from sheetbend.node.local_session import LocalSession, make_query, name_text
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components
from sheetbend.node.wiring.middleware import Layers, Middleware
from sheetbend.observe.metrics import Metrics, counters_only
from sheetbend.observe.outcomes import Outcomes
from sheetbend.observe.query_log import QueryLog
from sheetbend.observe.records import Records
from sheetbend.policy.steering import Steering
from transports.endpoint import Endpoint
from transports.server.frontend import Frontend
from transports.server.lan import Lan

log = logging.getLogger(__name__)

# Seconds after a stop begins. The supervisor kills what is left at 7.5, and has exited by 8.
ANSWERED_BY = 6.3
DRAINED_BY = 6.8
SAVED_BY = 7.2

MIDDLEWARE_CLEANUP = 1
"""Seconds for a middleware that is still running after all that."""


class Resources(NamedTuple):
    """What a server is started with."""

    running: RunningConfig
    sockets: dict[Endpoint, socket.socket]
    """Bound. The server takes them over."""
    record: Callable[[Records], None] = lambda _: None
    """Takes what is for dnstap and the history."""
    slot: int = 0
    """Its number among the workers."""


class Server:
    """A DNS resolver with its listeners, to be used in `async with`. docs/library.md is its manual.

    `config` is a mapping with the keys of the TOML file, or the path of such a file. A fault in it raises ConfigError.
    Queries pass through each of `middleware` in order, before those of `[[middleware]]`.
    A server runs once, and is used only from the event loop that started it.
    """

    def __init__(self, config: ConfigLike, *, middleware: Iterable[Handler | Middleware] = ()) -> None:
        self._source = source_of(config)
        self._layers = Layers(middleware)
        self._plane: EmbeddedControlPlane | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = asyncio.Lock()
        self._started = False
        self._stopping: asyncio.Task[None] | None = None
        self._stopped = asyncio.Event()
        self._fault: BaseException | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._replaced: Metrics = Counter()
        """What the parts that reloads have replaced had counted."""

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def urls(self) -> list[str]:
        """The listeners, in the order of `listen`, with their ports as bound."""
        self._check_started()
        return list(map(str, self._running.components.config.listen))

    @property
    def ca_file(self) -> Path | None:
        """The CA through which clients trust the self-made certificate. None if `[tls]` gives a certificate."""
        self._check_started()
        config = self._running.components.config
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
        return dns.message.from_wire(await self._local_session.ask(query.to_wire(), client))

    async def reload(self, config: ConfigLike | None = None) -> list[str]:
        """Changes to `config`, or reads the present configuration's files again. Sessions and queries go on.

        Returns a remark for each change that takes a restart. If it raises UserError, nothing has changed.
        """
        return await self._control_plane().reload(None if config is None else source_of(config))

    async def flush(self, name: str | dns.name.Name = ".") -> int:
        """Forgets the name, the names below it and the aliases that lead there. Returns the number of answers."""
        return await self._control_plane().flush(name_text(name))

    async def stats(self) -> dict[str, Any]:
        """The counters that `sheetbend stats --json` prints. They can still be read after the stop."""
        self._check_started()
        assert self._plane
        return await self._plane.status.stats()

    # The rest is not public. A worker and the simulator override the first three methods, and reload with `_apply`.

    async def _acquire(self) -> Resources:
        """Builds the configuration, binds its ports and locks its state directory."""
        self._plane = plane = await EmbeddedControlPlane.acquire(self._source, self._layers)
        return Resources(plane.running, plane.sockets(), plane.record)

    async def _release(self) -> None:
        """The last step of a stop. Resolutions are never cancelled, so it waits for those that outlast the drain."""
        if self._tasks:
            await asyncio.wait(self._tasks)
        if overdue := [task for task in self._core.middleware.tasks if task.cancel()]:  # their queries were answered
            await asyncio.wait(overdue, timeout=MIDDLEWARE_CLEANUP)
        if self._plane:
            await self._plane.close()

    def _on_fault(self, error: BaseException) -> None:
        """The core or another of our own tasks has failed, so the server cannot be trusted and must not limp on."""
        log.error("the server is broken, and stops", exc_info=error)
        self._fault = self._fault or error
        self._begin_stop()

    async def _start(self) -> None:
        self._running, sockets, record, slot = await self._acquire()
        components = self._running.components
        self._gate = gate = Gate(components.config.session, components.config.limits)
        gate.ledger.limits = components.limits
        gate.lan = Lan()
        self._frontend = Frontend(
            gate=gate, tls=self._running.tls, secret=components.secret, workers=self._running.workers
        )
        self._core = Core(
            gate.queries, components.limits, self._core_config(components, None), components.environment.clock
        )
        self._caches = Caches(self._core, components, self._core_config, slot, self._running.flushes, self._spawn)
        self._outcomes = Outcomes()
        self._core.resolutions.observer = self._outcomes.count
        self._query_log = QueryLog(record, gate.ledger)
        self._listeners = Listeners(self._frontend)
        self._local_session = LocalSession(gate)
        self._core_task = self._spawn(self._core.run(), "core")
        self._started = True
        self._configure()
        self._caches.load()
        await self._listeners.change_to(sockets)
        if self._plane:
            await self._plane.open(self)

    async def _apply(self, new: Components, sockets: dict[Endpoint, socket.socket]) -> None:
        """The swap of a reload. It cannot fail, and takes over the sockets."""
        old, self._running.components = self._running.components, new
        self._replaced.update(counters_only(metrics_of_components(old)))
        self._replaced.subtract(counters_only(metrics_of_components(new)))  # a part that stays goes on counting
        self._configure()
        await self._caches.apply(new)
        await self._listeners.change_to(sockets)
        old.forwarders.close(keep=new.forwarders)

    async def _steer(self, steering: Steering) -> None:
        self._running.components = self._running.components.steered(steering)
        await self._caches.apply(self._running.components)

    async def _explain(self, request: ExplainRequest) -> list[str]:
        components = self._running.components
        return await explain(request, self._core, components.config, components.local, resolves=True)

    async def _addresses(self, host: str) -> list[str]:
        with suppress(dns.exception.DNSException, RuntimeError):  # it is no name, or we are stopping
            return [] if self._stopping else await self._local_session.addresses(host)
        return []

    def _core_config(self, components: Components, shared: SharedCache | None) -> CoreConfig:
        config = components.core_config(shared)
        layers, sockets = self._layers.use(components.specs.middleware), share_descriptors(components.config).upstreams
        return replace(config, middleware=layers, network_of=self._gate.client_key, sockets=sockets)

    def _configure(self) -> None:
        components, gate, frontend = self._running.components, self._gate, self._frontend
        config = components.config
        gate.times = config.session
        # One address of a proxy stands for many clients.
        gate.limits = config.limits.model_copy(update={"exempt": config.limits.exempt + config.proxy.headers_from})
        gate.descriptors = share_descriptors(config).sessions
        frontend.limits, frontend.proxy = config.limits, config.proxy
        frontend.doh_groups = frozenset(components.local.doh_groups)
        roster = components.specs.roster
        gate.name_of = (lambda client: roster.identify(client).name) if config.clients else None
        frontend.client_ids, self._running.tls.asks_for_certificate = frozenset(roster.by_id), bool(roster.by_key)
        self._running.tls.tickets.shared = components.specs.ticket_secret
        frontend.h3_port = next((listener.port for listener in config.listen if listener.scheme == "h3"), 0)
        self._core.observer = roster.masking(self._query_log.configure(components))
        self._outcomes.validating = config.dnssec.enabled

    def _metrics(self) -> Metrics:
        metrics = metrics_of_core(self._gate, self._core)
        metrics.update(metrics_of_components(self._running.components))
        metrics.update(self._outcomes.metrics())
        metrics.update(self._replaced)
        if self._caches.shared:
            metrics["shared_cache_up",] = int(self._caches.shared.up)
        return metrics

    async def _stop_and_wait(self) -> None:
        if self._started:
            self._check_loop()
            self._begin_stop()
            await self.wait_stopped()

    def _begin_stop(self) -> None:
        def stopped(task: asyncio.Task[None]) -> None:
            self._note_fault(task)
            self._stopped.set()

        if not self._stopping:
            self._stopping = asyncio.create_task(self._stop(), name="stop")
            self._stopping.add_done_callback(stopped)

    async def _stop(self) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        drained_by = began if self._core_task.done() else began + DRAINED_BY  # without a core no answer will come
        last_call = loop.call_at(began + ANSWERED_BY, self._core.release_all)
        if self._plane:
            self._plane.stop_accepting()
        await self._listeners.close()
        await self._gate.shut_down(drained_by)
        last_call.cancel()
        self._core.stop()
        await asyncio.wait([self._core_task], timeout=max(0, drained_by - loop.time()))
        self._core.release_all()  # a middleware that has kept its `call_next` starts nothing more
        self._running.components.forwarders.close()
        self._query_log.flush()
        await self._caches.close(began + SAVED_BY)
        await self._release()

    def _spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """Starts a task whose failure breaks the server."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(self._note_fault)
        return task

    def _note_fault(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._on_fault(error)

    def _control_plane(self) -> EmbeddedControlPlane:
        self._check_serving()
        assert self._plane
        return self._plane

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
