"""A worker process: a gate, a core and the listeners, under the supervisor's orders."""

import asyncio
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import uvloop

from boundary.gate import Gate
from resolver.core import Core
from sheetbend.admin.collect import metrics_of_components, metrics_of_core
from sheetbend.admin.metrics import Metrics, counters_only
from sheetbend.cache.caches import Caches
from sheetbend.config.schema import MOST_LISTENERS
from sheetbend.daemon.channel import Channel
from sheetbend.daemon.child import accept_sigterm
from sheetbend.daemon.messages import Commit, Discard, Flush, Heartbeat, Lookup, Order, Prepare, Renew, Reply, Report
from sheetbend.errors import UserError
from sheetbend.logs.handler import Log
from sheetbend.logs.queries import Tap
from sheetbend.server.listeners import Listeners
from sheetbend.server.running import RunningConfig
from sheetbend.state import session_descriptors
from sheetbend.threads import in_thread
from sheetbend.tls.credentials import from_pem
from sheetbend.wiring.components import Components, assemble
from transports.endpoint import Endpoint
from transports.server.frontend import Frontend

BEAT_SECONDS = 0.5

# Seconds after SIGTERM. The supervisor kills what is left at 7.5, and has exited by 8.
ANSWERED_BY = 6.3
DRAINED_BY = 6.8
SAVED_BY = 7.2


@dataclass(frozen=True)
class WorkerArgs:
    slot: int
    running: RunningConfig
    sockets: dict[Endpoint, socket.socket]
    fd_channel: socket.socket
    """Where the sockets of a Commit arrive."""


def run_worker(args: WorkerArgs, line: socket.socket, log: Log) -> None:
    async def main() -> None:
        await Worker(args, await Channel.over(line), log).run()

    uvloop.new_event_loop().run_until_complete(main())


class Worker:
    def __init__(self, args: WorkerArgs, channel: Channel, log: Log) -> None:
        self._args = args
        self._running = running = args.running
        components = running.components
        self._prepared: Components | None = None
        self._channel = channel
        self._log = log
        self._gate = Gate(components.config.session, components.config.limits)
        self._gate.ledger.limits = components.limits
        self._frontend = Frontend(gate=self._gate, tls=running.tls, secret=components.secret)
        self._core = Core(self._gate.queries, components.limits, components.setup(None), time.time)
        self._caches = Caches(self._core, components, args.slot, running.flushes)
        self._tap = Tap(channel, components.limits)
        self._listeners = Listeners(self._frontend)
        self._earlier: Metrics = Counter()
        """What the parts that reloads have replaced had counted."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Returns after SIGTERM, when all is delivered. Raises as soon as any part of the worker does."""
        self._caches.load()
        self._configure()
        await self._listeners.change_to(self._args.sockets)
        core = self._start(self._core.run())
        for work in (self._obey(), self._beat(), self._caches.save_periodically()):
            self._start(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: self._start(self._shut_down(core)))
        accept_sigterm()
        await self._outcome

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def reap(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            error = asyncio.InvalidStateError("a task was cancelled") if task.cancelled() else task.exception()
            if error and not self._outcome.done():
                self._outcome.set_exception(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(reap)
        return task

    def _configure(self) -> None:
        config, gate, frontend = self._running.components.config, self._gate, self._frontend
        gate.times = config.session
        # One address of a proxy stands for many clients.
        gate.limits = config.limits.model_copy(update={"exempt": config.limits.exempt + config.proxy.headers_from})
        gate.descriptors = session_descriptors(config.limits.resolutions, len(config.listen))
        frontend.limits, frontend.proxy = config.limits, config.proxy
        frontend.doh_groups = frozenset(self._running.components.local.doh_groups)
        frontend.h3_port = next((listener.port for listener in config.listen if listener.scheme == "h3"), 0)
        self._log.configure(config.log)
        self._core.observer = self._tap.observer(config.log)

    async def _shut_down(self, core: asyncio.Task[None]) -> None:
        if self._stopping:
            return
        self._stopping = True
        loop = asyncio.get_running_loop()
        began = loop.time()
        loop.call_at(began + ANSWERED_BY, self._core.resolutions.release_all)
        await self._listeners.change_to({})
        await self._gate.shut_down(began + DRAINED_BY)
        self._core.stop()
        await asyncio.wait([core], timeout=max(0, began + DRAINED_BY - loop.time()))
        self._running.components.forwarders.close()
        self._tap.flush()
        self._report()
        await self._caches.save(began + SAVED_BY)
        with suppress(OSError):
            await self._channel.sent()
        self._outcome.set_result(None)

    async def _beat(self) -> None:
        while True:
            self._report()
            await asyncio.sleep(BEAT_SECONDS)

    def _report(self) -> None:
        metrics = metrics_of_core(self._gate, self._core)
        metrics.update(metrics_of_components(self._running.components))
        metrics.update(self._earlier)
        if self._caches.shared:
            metrics["shared_cache_up",] = int(self._caches.shared.up)
        self._channel.send(Heartbeat(metrics, self._listeners.addresses()))

    async def _obey(self) -> None:
        async def answer(serial: int, order: Order) -> None:
            self._channel.send(Reply(serial, await self._carry_out(order)))

        while message := await self._channel.receive():
            self._start(answer(*message))
        os._exit(1)  # the supervisor is dead, and its successor needs the ports

    async def _carry_out(self, order: Order) -> object:
        match order:
            case Prepare():
                return await self._prepare(order)
            case Commit(listeners):
                await self._commit(listeners)
            case Discard():
                self._prepared = None
            case Renew(pem):
                self._running.tls.renew(from_pem(pem, pem))
            case Flush(name, at):
                return await self._caches.flush(name, at)
            case Lookup(name):
                return await self._caches.describe(name)
            case Report():
                self._report()
        return None

    async def _prepare(self, order: Prepare) -> str | None:
        old = self._running.components
        try:
            self._prepared = await in_thread(lambda: assemble(order.config, order.certificate_names, old.secret, old))
        except Exception as error:  # nothing in use was touched
            return str(error) if isinstance(error, UserError) else repr(error)
        return None

    async def _commit(self, listeners: list[Endpoint]) -> None:
        _, descriptors, *_ = socket.recv_fds(self._args.fd_channel, 1, MOST_LISTENERS)
        sockets = {endpoint: socket.socket(fileno=fd) for endpoint, fd in zip(listeners, descriptors, strict=True)}
        old, new, self._prepared = self._running.components, self._prepared, None
        assert new
        self._earlier.update(counters_only(metrics_of_components(old)))
        self._earlier.subtract(counters_only(metrics_of_components(new)))  # a forwarder that stays goes on counting
        self._running.swap(new, old_in_use_for=old.config.limits.resolution_time)
        self._configure()
        await self._caches.apply(new)
        await self._listeners.change_to(sockets)
        old.forwarders.close(keep=new.forwarders)
        self._report()
