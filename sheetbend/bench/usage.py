"""What processes cost: CPU, memory and descriptors."""

import re
import resource
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from sheetbend.bench.plan import Destination


class Usage(NamedTuple):
    cpu: float
    """The seconds of user and system time."""
    memory: int
    """Bytes. On Linux it is the proportional set size (PSS), in which a page that processes share counts once."""
    descriptors: int


class ProcessTree:
    """A server and its workers. Some servers are several processes side by side, each started on its own."""

    def __init__(self, *pids: int) -> None:
        self._roots = [psutil.Process(pid) for pid in pids]
        self.program = program_name(self._roots[0].name(), self._roots[0].cmdline())
        self._cpu: dict[psutil.Process, float] = {}  # keeps a worker's time after it ends, so the sum never falls

    @property
    def alive(self) -> bool:
        return any(map(_is_alive, self._roots))

    def members(self) -> list[psutil.Process]:
        members = []
        for root in filter(_is_alive, self._roots):
            with suppress(psutil.Error):
                members += [root, *root.children(recursive=True)]
        if (bench := psutil.Process()) in members:  # the server started the benchmark
            return list(set(members) - {bench, *bench.children(recursive=True)})
        return members

    def cpu(self) -> float:
        for process in self.members():
            with suppress(psutil.Error, OSError):
                self._cpu[process] = _cpu_seconds(process)
        return sum(self._cpu.values())

    def usage(self) -> Usage:
        memory = descriptors = 0
        for process in self.members():
            with suppress(psutil.Error, OSError):
                memory += process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss
                descriptors += process.num_fds()
        return Usage(self.cpu(), memory, descriptors)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def program_name(name: str, command: Sequence[str]) -> str:
    """Returns the name that people know a process by. For Python that is the script's or the module's."""
    if not re.fullmatch(r"(?i)python[\d.]*", name):
        return name
    words = (word for before, word in pairwise(command) if not word.startswith("-") and before not in ("-W", "-X"))
    return name if "-c" in command[:3] else Path(next(words, name)).name


def _cpu_seconds(process: psutil.Process) -> float:
    if sys.platform == "linux":
        # The clock that clock_getcpuclockid(3) returns. It counts nanoseconds, where /proc counts 10 ms ticks.
        return time.clock_gettime(~process.pid << 3 | 2)
    times = process.cpu_times()
    return times.user + times.system


def raise_descriptor_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def busy_seconds() -> float:
    """Returns how long this process has run or, where Linux tells, waited for a core."""
    try:
        waited = int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        waited = 0
    return time.process_time() + waited


def find_server(target: Destination) -> ProcessTree | None:
    """Returns the processes behind a loopback address, if we may see them."""
    if not ip_address(target.address).is_loopback:
        return None
    kind = "udp" if target.endpoint.over_udp else "tcp"
    bound = {(host, target.endpoint.port) for host in (target.address, "0.0.0.0", "::")}
    holders = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            sockets = process.net_connections(kind) if process.pid != 1 else []  # init holds activated sockets
            if any(socket.laddr in bound and not socket.raddr for socket in sockets):
                holders.append(process)
    try:
        holders.sort(key=psutil.Process.create_time)
        siblings = (each for each in holders if each.name() == holders[0].name())
        roots = [each for each in siblings if set(holders).isdisjoint(each.parents())]
        return ProcessTree(*(each.pid for each in roots)) if roots else None
    except psutil.Error:
        return None
