"""A worker process: a `Server` under the supervisor's orders."""

import asyncio
import os
import signal
import socket
from contextlib import suppress

import uvloop

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.schema import MOST_LISTENERS
from sheetbend.control.tls.credentials import from_pem
from sheetbend.control.tls.keeper import Renew
from sheetbend.daemon.channel import Channel
from sheetbend.daemon.child import accept_sigterm
from sheetbend.daemon.interpreter import (
    collect_garbage_after,
    collect_garbage_seldom,
    release_memory,
    short_switch_interval,
)
from sheetbend.daemon.messages import (
    Addresses,
    Commit,
    Discard,
    Flush,
    Heartbeat,
    Lookup,
    Order,
    Prepare,
    Reply,
    Report,
    WorkerArgs,
)
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.wiring.components import Components, build_components
from sheetbend.node.wiring.specs import Specs
from sheetbend.observe import dnstap
from sheetbend.observe.log import Log
from sheetbend.observe.records import Records
from sheetbend.policy.steering import Steering
from sheetbend.server import Resources, Server
from transports.endpoint import Endpoint
from transports.server.credentials import Challenges
from transports.server.listen import import_listeners

HEARTBEAT_SECONDS = 0.5
BUSY_RESOLUTIONS = 256


def run_worker(args: WorkerArgs, line: socket.socket, log: Log) -> None:
    async def main() -> None:
        await Worker(args, await Channel.over(line), log).run()

    uvloop.new_event_loop().run_until_complete(main())


class Worker(Server):
    def __init__(self, args: WorkerArgs, channel: Channel, log: Log) -> None:
        super().__init__(args.running.components.config)
        self._args = args
        self._channel = channel
        self._log = log
        self._prepared: Components | None = None

    async def run(self) -> None:
        """Returns after SIGTERM, when all is delivered. Raises as soon as any part of the worker does."""
        import_listeners(self._args.sockets)
        try:
            self._layers.prepare(self._args.running.components.specs.middleware)
        except ConfigError as error:
            self._channel.send(error)
            await self._channel.sent()
            return
        await self.start()
        release_memory()
        collect_garbage_seldom(lambda: len(self._core.resolutions) > BUSY_RESOLUTIONS)
        self._spawn(self._obey(), "the supervisor's orders")
        self._spawn(self._beat(), "heartbeat")
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._begin_stop)
        accept_sigterm()
        await self.wait_stopped()

    async def _acquire(self) -> Resources:
        return Resources(self._args.running, self._args.sockets, self._send_records, self._args.slot)

    async def _release(self) -> None:
        """Waits for no resolution, since the process ends."""
        self._report()
        with suppress(OSError):
            await self._channel.sent()

    def _on_fault(self, error: BaseException) -> None:
        """Ends the process at once, without a drain, so that the supervisor replaces it."""
        self._fault = self._fault or error
        self._stopped.set()

    def _send_records(self, records: Records) -> None:
        if self._channel.unsent > dnstap.BUFFER_BYTES:
            self._running.components.limits[records.limit] += records.queries
        else:
            self._channel.send(records)

    async def _beat(self) -> None:
        while True:
            self._report()
            self._running.tls.tickets.current()
            await asyncio.sleep(HEARTBEAT_SECONDS)

    def _report(self) -> None:
        self._channel.send(Heartbeat(self._metrics(), self._listeners.addresses()))

    async def _obey(self) -> None:
        async def answer(serial: int, order: Order) -> None:
            self._channel.send(Reply(serial, await self._carry_out(order)))

        while message := await self._channel.receive():
            self._spawn(answer(*message), "an order")
        os._exit(1)  # the supervisor is dead, and its successor needs the ports

    async def _carry_out(self, order: Order) -> object:
        match order:
            case Prepare(specs):
                return await self._prepare(specs)
            case Commit(listeners):
                await self._commit(listeners)
            case Discard():
                self._prepared = None
            case Renew() | Challenges():
                self._change_tls(order)
            case Addresses(host):
                return await self._addresses(host)
            case Flush(name, at):
                return await self._caches.flush(name, at)
            case Lookup(name):
                return await self._caches.describe(name)
            case ExplainRequest():
                return await self._explanation(order)
            case Steering():
                await self._steer(order)
            case Report():
                self._query_log.flush()
                self._report()
        return None

    def _change_tls(self, order: Renew | Challenges) -> None:
        if isinstance(order, Renew):
            self._running.tls.renew(*(from_pem(pem, pem) for pem in order.pems))
        else:
            self._running.tls.challenges = order

    async def _explanation(self, request: ExplainRequest) -> list[str] | UserError:
        try:
            return await self._explain(request)
        except UserError as error:
            return error

    async def _prepare(self, specs: Specs) -> str | None:
        try:
            with short_switch_interval():
                await in_thread(lambda: import_listeners(specs.config.listen))
                self._prepared = await in_thread(lambda: build_components(specs, self._running.components))
            self._layers.prepare(specs.middleware)
        except Exception as error:  # nothing in use was touched
            return str(error) if isinstance(error, UserError) else repr(error)
        return None

    async def _commit(self, listeners: list[Endpoint]) -> None:
        _, descriptors, *_ = socket.recv_fds(self._args.fd_channel, 1, MOST_LISTENERS)
        sockets = {endpoint: socket.socket(fileno=fd) for endpoint, fd in zip(listeners, descriptors, strict=True)}
        new, self._prepared = self._prepared, None
        assert new
        collect_garbage_after(self._running.components.config.limits.resolution_time + 1)
        self._log.configure(new.config.log)
        await self._apply(new, sockets)
        self._report()
