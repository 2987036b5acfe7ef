"""From a configuration to a running supervisor: all that happens once, in the order that privileges demand."""

import asyncio
import gc
import os
import signal
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from sheetbend import state
from sheetbend.config.blame import blaming
from sheetbend.config.schema import Config
from sheetbend.daemon import systemd
from sheetbend.daemon.supervisor import Origin, Supervisor
from sheetbend.logs.handler import Log
from sheetbend.server.running import RunningConfig
from sheetbend.server.sockets import Sockets
from sheetbend.server.startup import review
from sheetbend.tls import certificates
from transports.server.tls import ServerTls


def serve(path: Path | None, read: Callable[[], Config]) -> None:
    """`read` gives the configuration, now and at each reload. Raises UserError."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came to us ignored, no child's end could be seen
    passed = systemd.passed_sockets()
    config = read()
    workers = worker_count(config)
    unbound = Sockets(workers, passed)
    config = config.model_copy(update={"listen": unbound.listeners_for(config)})
    state.raise_descriptor_limit()
    limits: Counter[str] = Counter()
    log = Log(config.log, limits)
    try:
        with blaming(path, config):
            given, components = review(config)
        sockets = unbound.rebound(config)
        with state.enter(config.state_dir, state.find_user(config.user)):
            running = RunningConfig(components, ServerTls(given or certificates.own(config)))
            del components

            async def supervise() -> None:
                await Supervisor(Origin(path, read, log, limits), running, sockets, workers).run()

            # Not asyncio.run, which would wait for leftover tasks when the time to exit is up.
            asyncio.new_event_loop().run_until_complete(supervise())
    finally:
        log.finish()
        gc.freeze()  # spares the exit a last collection


def worker_count(config: Config) -> int:
    if config.workers != "auto":
        return config.workers
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
