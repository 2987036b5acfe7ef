"""Starting the servers, each pinned to its core."""

import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import configs
from sheetbend.bench.plan import Target
from sheetbend.bench.server import (
    LOOPBACK,
    PROGRAM,
    RunningServer,
    free_endpoints,
    free_port,
    running_server,
    sheetbend_config,
)
from sheetbend.bench.upstream import Upstream
from transports.endpoint import Endpoint


class Peer(NamedTuple):
    title: str
    package: str
    command: tuple[str, ...]
    """The configuration file's path follows."""
    config: Callable[[Path, configs.Ports, int], str]


PEERS = {
    "unbound": Peer("Unbound", "unbound", ("unbound", "-d", "-c"), configs.unbound),
    "kresd": Peer("Knot Resolver", "knot-resolver", ("kresd", "-n", "-c"), configs.kresd),
    "dnsdist": Peer("dnsdist", "dnsdist", ("dnsdist", "--supervised", "--disable-syslog", "-C"), configs.dnsdist),
}
TITLES = {"sheetbend": "sheetbend"} | {name: peer.title for name, peer in PEERS.items()}


@dataclass(frozen=True)
class Server:
    name: str
    endpoints: dict[str, Endpoint]
    process: RunningServer
    upstream: Upstream
    folder: Path

    def target(self, scheme: str) -> Target:
        """Unverified, since that costs only the client, which would then send less."""
        return Target(self.endpoints[scheme], LOOPBACK, insecure=True, timeout=3)


@asynccontextmanager
async def start(
    name: str, upstream: Upstream, cores: Sequence[int], workers: int = 1, cache_size: int | None = None
) -> AsyncIterator[Server]:
    """`workers` and `cache_size` are for sheetbend only."""
    endpoints = free_endpoints(["udp", "tls", "https", *([] if name in PEERS else ["quic", "h3"])])
    endpoints["tcp"] = replace(endpoints["udp"], scheme="tcp")
    with tempfile.TemporaryDirectory(prefix=f"compare-{name}-", ignore_cleanup_errors=True) as path:
        folder = Path(path)
        configs.write_certificate(folder)
        if peer := PEERS.get(name):
            command = peer.command
            text = peer.config(folder, {scheme: where.port for scheme, where in endpoints.items()}, upstream.port)
        else:
            command = (*PROGRAM, "serve", "--config")
            text = sheetbend_config(endpoints.values(), upstream.port, workers)
            text += f'[tls]\ncert = "cert.pem"\nkey = "key.pem"\n[admin]\nlisten = "{LOOPBACK}:{free_port()}"\n'
            text += f"[cache]\nsize = {cache_size}\n" if cache_size else ""
        (folder / "config").write_text(text)
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command, str(folder / "config")]
        async with running_server(pinned, folder, endpoints["tcp"]) as process:
            yield Server(name, endpoints, process, upstream, folder)
