"""A node: the listeners, gate, core and caches that serve on one event loop."""

import asyncio
import socket
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import dns.name

from boundary.gate import Gate
from boundary.pauses import postponed
from boundary.waiting import Alarm
from resolver.config import CoreConfig
from resolver.core import Core
from resolver.resolutions import SharedCache
from resolver.stages.policy import ITSELF
from sheetbend.base import durable
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.threads import in_thread
from sheetbend.node.cache.caches import Caches, import_shared_cache
from sheetbend.node.counters import metrics_of_components, metrics_of_core
from sheetbend.node.descriptors import share_descriptors
from sheetbend.node.devices import DeviceWatch, Sightings
from sheetbend.node.explanation import ExplainRequest, explain
from sheetbend.node.host import Host
from sheetbend.node.listeners import Listeners
from sheetbend.node.local_session import LocalSession, make_query
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components, build_components
from sheetbend.node.wiring.middleware import Layers
from sheetbend.node.wiring.specs import Specs
from sheetbend.observe.metrics import Metrics, counters_only
from sheetbend.observe.outcomes import Outcomes
from sheetbend.observe.query_log import QueryLog
from sheetbend.observe.records import Records
from sheetbend.policy.own_rules import RulesInForce
from transports.endpoint import BindAddress, Endpoint
from transports.server.credentials import Challenges, Credentials
from transports.server.frontend import Frontend
from transports.server.lan import Lan
from transports.server.listen import import_listeners

# Seconds after a drain begins. The supervisor kills what is left at 7.5, and has exited by 8.
ANSWERED_BY = 6.3
DRAINED_BY = 6.8
SAVED_BY = 7.2

MIDDLEWARE_CLEANUP = 1
"""The seconds in which a middleware that has outlasted the drain may clean up after it is cancelled."""

ListeningSockets = dict[Endpoint, socket.socket]


class Report(NamedTuple):
    """What the control plane knows of a node."""

    metrics: Metrics
    addresses: set[BindAddress]
    """Where the node holds a socket."""


class Outputs(NamedTuple):
    """Where a node sends what it has to tell."""

    record: Callable[[Records], None]
    """Takes what is for dnstap and the history."""
    broken: Callable[[BaseException], None]
    """One of the node's own tasks has failed, so it cannot be trusted and must not go on."""
    report: Callable[[], None] = lambda: None
    """The control plane should have a new `Report` now."""


class Node:
    """Serves queries, in a worker, an embedded server or the simulator. Make it on the loop that it will use."""

    def __init__(self, running: RunningConfig, layers: Layers, host: Host, outputs: Outputs, slot: int = 0) -> None:
        """`layers` must be prepared for the configuration's middleware. `slot` is the number among the workers."""
        self.running, self._layers, self._host, self._outputs = running, layers, host, outputs
        self.stopping = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._prepared: Components | None = None
        self._replaced: Metrics = Counter()
        """What the parts that reloads have replaced had counted."""
        components = running.components
        self.gate = gate = Gate(components.config.session, components.config.limits)
        gate.ledger.limits = components.limits
        gate.lan = Lan()
        self._frontend = Frontend(gate=gate, tls=running.tls, secret=components.secret, workers=running.workers)
        self._devices = DeviceWatch(gate.queries.put_nowait, lambda: self.core.forget_clients(), components.limits)
        self._devices.configure(components.specs.roster)
        self.core = Core(
            gate.queries, components.limits, self._core_config(components, None), components.environment.clock
        )
        self._caches = Caches(
            self.core, components, self._core_config, running.flushes, self.spawn, slot, running.workers
        )
        self._outcomes = Outcomes()
        self.core.resolutions.observer = self._outcomes.count
        self._query_log = QueryLog(outputs.record, gate.ledger)
        self._listeners = Listeners(self._frontend)
        self.local_session = LocalSession(gate)
        self._core_task = self.spawn(self.core.run(), "core")

    async def start(self, sockets: ListeningSockets) -> None:
        """Loads the saved cache, and serves on the sockets, which it takes over."""
        self._configure()
        await self._caches.load()
        await self._listeners.change_to(sockets)

    async def drain(self) -> None:
        """Stops accepting, delivers the answers that are owed, and saves the cache. Call it once."""
        self.stopping = True
        loop = asyncio.get_running_loop()
        began = loop.time()
        drained_by = began if self._core_task.done() else began + DRAINED_BY  # without a core no answer will come
        last_call = Alarm(began + ANSWERED_BY, self.core.release_all)
        self._devices.close()
        await self._listeners.close()
        await self.gate.shut_down(drained_by)
        last_call.disarm()
        self.core.stop()
        await asyncio.wait([self._core_task], timeout=max(0, postponed(drained_by) - loop.time()))
        self.core.release_all()  # a middleware that has kept its `call_next` starts nothing more
        self.running.components.forwarders.close()
        self._query_log.flush()
        await self._caches.close(postponed(began + DRAINED_BY) + SAVED_BY - DRAINED_BY)

    async def finished(self) -> None:
        """After `drain`, waits for the resolutions that have outlasted it, since those are never cancelled."""
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.running.components.resolver.tasks.finished()
        if overdue := [task for task in self.core.middleware.tasks if task.cancel()]:  # their queries were answered
            await asyncio.wait(overdue, timeout=MIDDLEWARE_CLEANUP)

    def spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """Starts a task whose failure breaks the node."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def report(self) -> Report:
        metrics = metrics_of_core(self.gate, self.core)
        metrics.update(metrics_of_components(self.running.components))
        metrics.update(self._outcomes.metrics())
        metrics.update(self._replaced)
        metrics["unwritten_files",] = len(durable.unwritten(self.running.components.config.state_dir))
        if self._caches.shared:
            metrics["shared_cache_up",] = int(self._caches.shared.up)
        return Report(metrics, self._listeners.addresses())

    def troubles(self) -> object:
        """Returns a value that changes whenever a report would show something that cannot wait, such as a failure.

        It costs far less than a report. Whatever a condition of the health reads must show here.
        """
        components, shared = self.running.components, self._caches.shared
        upstreams = [health for each in components.forwarders.values() for health in each.health()]
        return (
            sum(components.limits.values()),
            self._outcomes.failed,
            sum(self.core.middleware.failures.values()),
            [(each.up, each.failures, each.refusals, each.declining) for each in upstreams],
            components.resolver.clock_error,
            len(durable.unwritten(components.config.state_dir)),
            shared and shared.up,
            self._listeners.addresses(),
        )

    # The orders of the control plane, which gives them through `sheetbend.control.nodes.Nodes`. They may come from
    # another process, so their arguments and results must be picklable.

    async def prepare(self, specs: Specs, built: Components | None = None) -> None:
        """Does all of a reload that can fail, beside the running configuration. Raises ConfigError.

        `built` has the components of `specs`, if the control plane has built them in this process.
        """

        def build() -> Components:
            import_listeners(specs.config.listen)
            import_shared_cache(specs.config.cache)
            new = built or build_components(specs, self.running.components)
            _ = new.local.groups  # they are built at their first use
            return new

        try:
            with self._host.computing():
                self._prepared = await in_thread(build)
            self._layers.prepare(specs.middleware)
        except UserError:
            raise
        except Exception as error:  # nothing in use was touched
            raise ConfigError(repr(error)) from error

    def discard(self) -> None:
        """Lets go of what was prepared."""
        self._prepared = None

    async def commit(self, take_sockets: Callable[[], ListeningSockets]) -> None:
        """Swaps in what was prepared."""
        new, self._prepared = self._prepared, None
        assert new
        await self.apply(new, take_sockets())

    async def use_rules(self, in_force: RulesInForce) -> None:
        """Puts the user's own rules and pauses in force."""
        new = self.running.components.with_rules(in_force)
        with self._host.computing():
            await in_thread(lambda: new.local.groups)  # thousands of rules would make a long turn of the loop
        self.running.components = new
        await self._caches.apply(new)

    def use_certificates(self, certificates: Sequence[Credentials]) -> None:
        self.running.tls.renew(*certificates)

    async def answer_challenges(self, challenges: Challenges) -> None:
        self.running.tls.challenges = challenges

    async def flush(self, top: dns.name.Name, at: int) -> int:
        """Removes the answers at and below a name, and returns their number. `at` is the time of the order."""
        return await self._caches.flush(top, at)

    async def lookup(self, name: dns.name.Name) -> dict[str, list[str]]:
        """Describes each cached answer for the name."""
        return await self._caches.describe(name)

    async def explain(self, request: ExplainRequest) -> list[str]:
        """Answers a question, and returns the lines that say why it answered so."""
        components = self.running.components
        return await explain(request, self.core, components.config, components.local, resolves=True)

    async def resolve(self, name: str, rdtype: str) -> bytes:
        """Resolves a name that the control plane needs, past the lists and `allow`. The reply is empty if it cannot."""
        with suppress(ValueError, RuntimeError):  # it is no name, or the node has stopped
            if not self.stopping:
                return await self.local_session.ask(
                    make_query(name, rdtype).to_wire(), "127.0.0.1", "sheetbend", ITSELF
                )
        return b""

    async def sightings(self) -> Sightings:
        """Returns the addresses that have asked since the last call."""
        return self._devices.take_sightings()

    async def catch_up(self) -> None:
        """Sends the records that are waiting, and a new report."""
        self._query_log.flush()
        self._outputs.report()

    # Changing the configuration.

    async def apply(self, new: Components, sockets: ListeningSockets) -> None:
        """Puts new components in force, and takes over the sockets. It cannot fail."""
        old, self.running.components = self.running.components, new
        new.resolver.tasks = old.resolver.tasks  # so that `finished` waits for a replaced resolver's work too
        self._replaced.update(counters_only(metrics_of_components(old)))
        self._replaced.subtract(counters_only(metrics_of_components(new)))  # a part that stays goes on counting
        self._host.reconfigured(new.config)
        self._configure()
        await self._caches.apply(new)
        await self._listeners.change_to(sockets)
        old.forwarders.close(keep=new.forwarders)
        self._outputs.report()

    def _core_config(self, components: Components, shared: SharedCache | None) -> CoreConfig:
        config = components.core_config(shared)
        roster, (sockets, _) = components.specs.roster, share_descriptors(components.config)
        return replace(
            config,
            identify=lambda client: roster.locate(config.identify(client), self._devices.mac_of),
            defer=self._devices.defer,
            middleware=self._layers.use(components.specs.middleware),
            network_of=self.gate.client_key,
            sockets=sockets,
        )

    def _configure(self) -> None:
        components, gate, frontend = self.running.components, self.gate, self._frontend
        config = components.config
        gate.times = config.session
        # One address of a proxy stands for many clients.
        gate.limits = config.limits.model_copy(update={"exempt": config.limits.exempt + config.proxy.headers_from})
        _, gate.descriptors = share_descriptors(config)
        frontend.limits, frontend.proxy = config.limits, config.proxy
        frontend.doh_groups = frozenset(components.local.doh_groups)
        roster = components.specs.roster
        self._devices.configure(roster)
        gate.name_of = (lambda client: roster.identify(client).name) if roster.by_id or roster.by_key else None
        frontend.client_ids, self.running.tls.asks_for_certificate = frozenset(roster.by_id), bool(roster.by_key)
        self.running.tls.tickets.shared = components.specs.ticket_secret
        frontend.h3_port = next((listener.port for listener in config.listen if listener.scheme == "h3"), 0)
        self.core.observer = roster.masking(self._query_log.configure(config, components.resolver.route))
        self._outcomes.validating = config.dnssec.enabled

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._outputs.broken(error)
