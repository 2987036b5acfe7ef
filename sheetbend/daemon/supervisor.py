"""The first process. It serves no query: it runs the control plane, keeps the workers, and takes the signals."""

import asyncio
import logging
import os
import signal
from contextlib import suppress

from boundary.tasks import Tasks
from sheetbend.base.errors import UserError
from sheetbend.base.memory import release_memory
from sheetbend.base.ticks import next_tick
from sheetbend.config.blame import blaming
from sheetbend.console.admin_port import AdminPort
from sheetbend.control.plane import ControlPlane
from sheetbend.daemon import systemd
from sheetbend.daemon.banner import banner
from sheetbend.daemon.fork import SIGNALS
from sheetbend.daemon.pool import Pool
from sheetbend.daemon.worker import HEARTBEAT_SECONDS
from sheetbend.observe.log import always
from sheetbend.observe.metrics import as_document

log = logging.getLogger(__name__)

KILL_AFTER = 7.5
"""Seconds from the stop signal until the workers that are left are killed."""


class Supervisor:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._admin = AdminPort(plane)
        self._pool = Pool(plane)
        self._tasks = Tasks()
        self._reload_wanted = False
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, show_token: bool) -> None:
        """Serves until SIGTERM or SIGINT, and returns when the workers have ended. Raises UserError."""
        loop, plane = asyncio.get_running_loop(), self._plane
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        async with plane.control_socket:
            try:
                await self._serve(show_token)
            finally:
                systemd.notify("STOPPING=1")
                plane.stop_accepting()
                self._pool.signal(signal.SIGTERM)
                killed_at = loop.time() + KILL_AFTER
                await self._pool.ended(KILL_AFTER)
                closing = asyncio.gather(plane.history.close(), self._admin.close())
                await asyncio.wait([closing], timeout=max(0.1, killed_at - loop.time()))
                plane.dnstap.close(patience=0.1)
        totals = as_document(plane.nodes.metrics())
        outcomes = (totals[f"queries_{outcome}"] for outcome in ("accepted", "answered", "undeliverable"))
        log.info("stopped; queries: %d accepted, %d answered, %d undeliverable", *outcomes)

    async def _serve(self, show_token: bool) -> None:
        plane = self._plane
        async with plane.lock:
            await plane.open()
            started = self._pool.start()
            await asyncio.sleep(0)  # the forks are now next in line for the lock, so the workers lack the web framework
        async with plane.lock:
            await self._admin.follow()
        self._tasks.spawn(self._run_watchdog(), "the watchdog")
        await asyncio.wait([started, self._stop], return_when=asyncio.FIRST_COMPLETED)
        if not plane.stopping:
            with blaming(plane.reloader.source.path, plane.config):
                started.result()
            await plane.on_serving()
            release_memory()
            always.info("%s", banner(plane.config, plane.running.workers, self._admin.token if show_token else ""))
            systemd.notify("READY=1")
            await self._stop

    def _on_hangup(self) -> None:
        async def reload() -> None:
            async with self._plane.changing:  # until it is our turn, further signals ask for nothing new
                self._reload_wanted = False
            with suppress(UserError):  # it has been logged
                await self._plane.reloader.reload()

        if not self._reload_wanted:
            self._reload_wanted = True
            self._tasks.spawn(reload(), "reload")

    def _on_stop(self) -> None:
        if self._stop.done():
            self._pool.signal(signal.SIGKILL)
        else:
            self._plane.host.stopping = True
            self._stop.set_result(None)
            log.info("stopping: delivering the answers that are owed; a second signal exits at once")

    async def _run_watchdog(self) -> None:
        while True:
            await next_tick(HEARTBEAT_SECONDS)
            for worker in self._pool.workers:
                worker.take_pulse()
            if "WATCHDOG_USEC" in os.environ:
                systemd.notify("WATCHDOG=1")
