"""Starting the servers, each pinned to its core."""

import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import configs
from sheetbend.bench.plan import Target
from sheetbend.bench.questions import cached_names
from sheetbend.bench.server import LOOPBACK, PROGRAM, RunningServer, free_endpoints, running_server
from sheetbend.bench.upstream import Upstream
from transports.endpoint import Endpoint


class Program(NamedTuple):
    name: str
    title: str
    command: tuple[str, ...]
    options: tuple[str, ...] = ("serve", "--config")
    """The configuration file's path follows."""
    config: Callable[[Path, configs.Ports, configs.Source], str] = configs.sheetbend
    package: str = ""
    """A peer's, in Debian."""
    recursive: bool = True


SHEETBEND = Program("sheetbend", "sheetbend", PROGRAM)
PLAIN = Program("plain", "sheetbend, plain Python", ("env", "SHEETBEND_PLAIN=1", *PROGRAM))
PEERS = {
    "unbound": Program("unbound", "Unbound", ("unbound",), ("-d", "-c"), configs.unbound, "unbound"),
    "kresd": Program("kresd", "Knot Resolver", ("kresd",), ("-n", "-c"), configs.kresd, "knot-resolver"),
    "dnsdist": Program(
        "dnsdist",
        "dnsdist",
        ("dnsdist",),
        ("--supervised", "--disable-syslog", "-C"),
        configs.dnsdist,
        "dnsdist",
        False,
    ),
}


@dataclass
class Server:
    name: str
    endpoints: dict[str, Endpoint]
    process: RunningServer
    upstream: Upstream
    folder: Path
    last_pass: float = 0
    """When it last finished going through the shuffled names."""

    def target(self, scheme: str) -> Target:
        """Unverified, since that costs only the client, which would then send less."""
        return Target(self.endpoints[scheme], LOOPBACK, insecure=True, timeout=3)


@asynccontextmanager
async def start(
    program: Program,
    upstream: Upstream,
    cores: Sequence[int],
    root: configs.Root | None = None,
    workers: int = 1,
    cache_size: int | None = None,
) -> AsyncIterator[Server]:
    """With `root` it resolves from there, if it can. `workers` and `cache_size` are for sheetbend only."""
    endpoints = free_endpoints(["udp", "tls", "https", *([] if program.package else ["quic", "h3"])])
    endpoints["tcp"] = replace(endpoints["udp"], scheme="tcp")
    with tempfile.TemporaryDirectory(prefix="compare-", ignore_cleanup_errors=True) as path:
        folder = Path(path)
        configs.write_certificate(folder)
        if root:
            configs.write_root(folder, root)
        ports = {scheme: where.port for scheme, where in endpoints.items()}
        text = program.config(folder, ports, root if root and program.recursive else upstream.port)
        if not program.package:
            text = f"workers = {workers}\n{text}" + (f"[cache]\nsize = {cache_size}\n" if cache_size else "")
        (folder / "config").write_text(text)
        pin = ("taskset", "--cpu-list", ",".join(map(str, cores)))
        command = [*pin, *program.command, *program.options, str(folder / "config")]
        async with running_server(command, folder, endpoints["tcp"], *cached_names(1)) as process:
            yield Server(program.name, endpoints, process, upstream, folder)
