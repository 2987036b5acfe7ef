"""Starts the supervisor from a configuration."""

import asyncio
import gc
import os
import signal
from collections import Counter
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from sheetbend.config.load import load_file
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import announced
from sheetbend.control.plane import ControlPlane
from sheetbend.control.reloader import ConfigSource
from sheetbend.control.sockets import Sockets
from sheetbend.control.startup import acquire
from sheetbend.daemon import systemd
from sheetbend.daemon.host import OwnProcess, raise_descriptor_limit
from sheetbend.daemon.supervisor import Supervisor
from sheetbend.observe.log import Log
from transports.server.listen import import_listeners


def serve(path: Path | None, flags: dict[str, Any]) -> None:
    """Runs the service until a signal stops it. The flags of `load_file` apply now and at each reload."""
    source = ConfigSource(path, partial(load_file, path, **flags), flags)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came to us ignored, no child's end could be seen
    passed = systemd.passed_sockets()
    config = source.read()
    if (workers := worker_count(config)) > 1:  # they share what is imported before the fork
        import_module("uvloop")
        import_listeners(config.listen)
    raise_descriptor_limit()
    log = Log(config.log, Counter())
    Log.conceal(config.clients)  # until the settings store has been read
    try:
        with ExitStack() as held:
            held.enter_context(announced(config.state_dir, path))
            running, sockets = acquire(path, config, Sockets(workers, passed), held)
            Log.conceal(running.components.config.clients)

            async def supervise() -> None:
                plane = ControlPlane(source, running, sockets, OwnProcess(log))
                await Supervisor(plane).run(show_token=flags["console"])

            # Not asyncio.run, which would wait for leftover tasks when the time to exit is up.
            asyncio.new_event_loop().run_until_complete(supervise())
    finally:
        log.finish()
        gc.freeze()  # spares the exit a last collection


def worker_count(config: Config) -> int:
    if config.workers != "auto":
        return config.workers
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
