"""A worker: a child process with one node, and the supervisor's handle on it."""

import asyncio
import gc
import logging
import os
import signal
import socket
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

from sheetbend.base.channel import Channel
from sheetbend.base.errors import ConfigError
from sheetbend.base.memory import release_memory
from sheetbend.base.ticks import next_tick
from sheetbend.config.schema import MOST_LISTENERS
from sheetbend.control.plane import ControlPlane
from sheetbend.daemon.fork import ForkedChild
from sheetbend.daemon.host import OwnProcess, collect_garbage_seldom
from sheetbend.node.counters import ReportSchedule
from sheetbend.node.node import ListeningSockets, Node, Outputs, Report
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.middleware import Layers
from sheetbend.observe import dnstap
from sheetbend.observe.log import Log
from sheetbend.observe.records import Records
from transports.endpoint import Endpoint
from transports.server.listen import import_listeners

log = logging.getLogger(__name__)

T = TypeVar("T")

HEARTBEAT_SECONDS = 1
"""The time between the bytes by which a worker shows that its event loop turns. The supervisor looks as often."""
UNRESPONSIVE_AFTER = 2
"""Seconds of silence, beyond which a worker no longer counts as serving."""
START_SECONDS = 60
"""The time that a starting worker has beyond the watchdog's, for loading the cache."""
RELEASE_BEATS, RELEASE_QUERIES = 10, 2000
"""Free memory goes back to the system after so many heartbeats and queries, or the heap would keep its largest size."""
BUSY_RESOLUTIONS = 256


class WorkerHandle:
    """The supervisor's end: a `NodeHandle` that passes each order on to the node in the child."""

    def __init__(self, slot: int, plane: ControlPlane, on_serving: Callable[[], None]) -> None:
        """Forks the worker. Raises OSError."""
        self.slot, self._plane, self._on_serving = slot, plane, on_serving
        running, sockets = plane.running, plane.sockets.of_worker(slot)
        self.report, self.reported_at = Report(Counter(), set()), 0.0
        self.serving = False
        self.fault: ConfigError | None = None
        """Why the worker could not start."""
        self._silence = 0
        """The seconds since the last sign of life. They are counted in ticks, so a laptop's sleep adds only one."""
        self._socket_line, theirs = socket.socketpair()
        """Takes listening sockets to the worker, and brings its heartbeats back."""
        with theirs:
            self._their_line = theirs.fileno()
            work, keep = partial(_run_worker, slot, running, sockets, theirs), [theirs, *sockets.values()]
            self.child = ForkedChild(work, keep, running.components.config.log, running.components.limits)
        self.pid = self.child.pid

    @property
    def responsive(self) -> bool:
        return self.serving and self._silence <= UNRESPONSIVE_AFTER

    async def connect(self) -> None:
        self.channel = await Channel.over(self.child.line)

    def take_pulse(self) -> None:
        """Reads the heartbeats since the last tick, and kills a silent worker, as stuck code cannot be interrupted."""
        self._silence, watchdog = self._silence + HEARTBEAT_SECONDS, self._plane.config.watchdog
        with suppress(OSError):
            if self._socket_line.recv(4096, socket.MSG_DONTWAIT):  # nothing waits for them, so they wake no process
                self._silence = 0
        if self._silence > watchdog + (0 if self.serving else START_SECONDS):
            log.error("worker %d has stood still for %g s; killing it", self.pid, watchdog)
            self._silence, self.serving = 0, False
            self.child.signal(signal.SIGKILL)

    def close(self) -> None:
        self._socket_line.close()

    def call(self, order: Callable[..., Awaitable[T]], /, *args: Any, **_: Any) -> Awaitable[T]:
        return self.channel.call(order, *args)

    def notify(self, order: Callable[..., None], /, *args: Any, **_: Any) -> None:
        self.channel.notify(order, *args)

    def hand_over(self, sockets: ListeningSockets) -> Callable[[], ListeningSockets]:
        with suppress(ConnectionError):
            socket.send_fds(self._socket_line, [b"."], [sock.fileno() for sock in sockets.values()])
        return partial(_receive_sockets, self._their_line, list(sockets))

    # The worker's calls.

    def take_report(self, report: Report) -> None:
        """Takes a report, which shows that the worker's event loop turns. The first one says that it serves."""
        self.report, self.reported_at, self._silence = report, time.monotonic(), 0
        self.serving = True
        self._on_serving()

    def take_records(self, records: Records) -> None:
        self._plane.record(records)

    def take_fault(self, error: ConfigError) -> None:
        self.fault = error


def _receive_sockets(line: int, listeners: list[Endpoint]) -> ListeningSockets:
    with socket.socket(fileno=os.dup(line)) as sock:
        _, descriptors, *_ = socket.recv_fds(sock, 1, MOST_LISTENERS)
    return {endpoint: socket.socket(fileno=fd) for endpoint, fd in zip(listeners, descriptors, strict=True)}


def _run_worker(
    slot: int, running: RunningConfig, sockets: ListeningSockets, pulse: socket.socket, line: socket.socket, output: Log
) -> None:
    import uvloop  # after the fork: the supervisor has no use for what serves

    async def main() -> None:
        channel, layers = await Channel.over(line), Layers()
        import_listeners(sockets)
        try:
            layers.prepare(running.components.specs.middleware)
        except ConfigError as error:
            channel.notify(WorkerHandle.take_fault, error)
        else:
            await _Worker(channel, running, layers, output, slot).run(sockets, pulse)
        with suppress(OSError):
            await channel.sent()

    uvloop.new_event_loop().run_until_complete(main())


class _Worker:
    """Runs the node in the child. It waits for no resolution after the drain, since the process ends."""

    def __init__(self, channel: Channel, running: RunningConfig, layers: Layers, output: Log, slot: int) -> None:
        self._channel = channel
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._node = Node(running, layers, OwnProcess(output), Outputs(self._record, self._end, self._report), slot)

    async def run(self, sockets: ListeningSockets, pulse: socket.socket) -> None:
        """Serves until SIGTERM, and returns when all is delivered. Raises as soon as any part of the node does."""
        node, stop = self._node, asyncio.Event()
        gc.freeze()  # a collection would spend most of its time on the modules that were imported since the fork
        await node.start(sockets)
        self._schedule = ReportSchedule(node.troubles())
        release_memory()
        collect_garbage_seldom(lambda: len(node.core.resolutions) > BUSY_RESOLUTIONS)
        node.spawn(self._obey(), "the supervisor's orders")
        node.spawn(self._beat(pulse), "heartbeat")
        node.spawn(self._drain_after(stop), "stop")
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        await self._ended

    async def _obey(self) -> None:
        await self._channel.serve(self._node, self._node.spawn)
        os._exit(1)  # the supervisor is dead, and its successor needs the ports

    async def _beat(self, pulse: socket.socket) -> None:
        node, ledger = self._node, self._node.gate.ledger
        self._report()
        released_after = 0
        for beat in count():
            await next_tick(HEARTBEAT_SECONDS)
            with suppress(OSError):  # the supervisor is stopped or dead
                pulse.send(b".", socket.MSG_DONTWAIT)
            node.gate.rounds.catch_up()  # so that what has been acknowledged is not pending
            if self._schedule.is_due(node.troubles(), ledger.accepted, ledger.pending):
                self._report()
                node.running.tls.tickets.current()
            if beat % RELEASE_BEATS == 0 and ledger.accepted > released_after + RELEASE_QUERIES:
                released_after = ledger.accepted
                release_memory()

    async def _drain_after(self, stop: asyncio.Event) -> None:
        await stop.wait()
        await self._node.drain()
        self._report()
        self._end()

    def _end(self, error: BaseException | None = None) -> None:
        """Ends the worker. With an error there is no drain, so that the supervisor replaces it at once."""
        if not self._ended.done():
            self._ended.set_exception(error) if error else self._ended.set_result(None)

    def _report(self) -> None:
        self._channel.notify(WorkerHandle.take_report, self._node.report())
        self._schedule.note_report(self._node.gate.ledger.pending)

    def _record(self, records: Records) -> None:
        if self._channel.unsent > dnstap.BUFFER_BYTES:
            self._node.running.components.limits[records.limit] += records.queries
        else:
            self._channel.notify(WorkerHandle.take_records, records)
