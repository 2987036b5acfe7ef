"""One resolver with its own copy of the Internet, in a network namespace that the caller has made.

It prints a line once its servers are up, begins when it reads one, and ends by printing its figures as JSON.
"""

import asyncio
import gc
import json
import pickle
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from random import Random
from typing import NamedTuple, get_args

from benchmarks.configs import Setup, nsd_zones
from benchmarks.pages.relay import Backend, Relay
from benchmarks.pages.tally import Figures, Traffic, figures, query_for
from benchmarks.pages.visits import Visits
from benchmarks.pages.world import (
    NETWORK,
    UPSTREAM,
    UPSTREAM_IDLE,
    UPSTREAM_ROUND_TRIP,
    Host,
    Level,
    NameServer,
    Page,
    Shape,
)
from benchmarks.servers import NSD, PDNS_RECURSOR, PEERS, SHEETBEND, plain_listeners, serving
from sheetbend.bench.questions import LOOPBACK
from transports.endpoint import parse_server

RESOLVERS = {each.name: each for each in (SHEETBEND, PEERS["unbound"], PEERS["kresd"], PDNS_RECURSOR)}
PORT, UPSTREAM_PORT = 8053, 8054


def resolver_setup(folder: Path, shared: Path, forwarding: bool) -> Setup:
    """Returns a resolver's setup, with validation and its own prefetching. `shared` has the world's files."""
    setup = Setup(folder, plain_listeners(LOOPBACK, PORT), hints=shared / "root.hints", anchors=shared / "anchors.zone")
    if forwarding:
        setup = setup._replace(upstreams=[parse_server(f"tls://{UPSTREAM}#localhost")], ca_file=shared / "cert.pem")
    return setup._replace(prefetch=True)


class Plan(NamedTuple):
    """What a lane needs of the world, beside the zone files."""

    seed: int
    shape: Shape
    servers: dict[str, NameServer]
    hosts: dict[str, Host]
    pages: list[Page]


class Lane:
    def __init__(self, shared: Path, name: str, mode: str, stack: AsyncExitStack) -> None:
        self._shared, self._name, self._forwarding, self._stack = shared, name, mode == "forwarding", stack
        self._folder = shared / f"{name}-{mode}"
        self._plan: Plan = pickle.loads((shared / "plan").read_bytes())
        self._traffic = Traffic()

    async def run(self) -> Figures:
        plan = self._plan
        relay = await self._start_internet()
        setup = resolver_setup(self._folder / "resolver", self._shared, self._forwarding)
        server = await self._stack.enter_async_context(serving(RESOLVERS[self._name], setup))
        resolver = Backend(PORT)
        visits = Visits(lambda name, rdtype: resolver.ask(query_for(name, rdtype)), plan.shape.pause)
        for host in plan.hosts:
            for rdtype in ("A", "AAAA", "HTTPS"):
                query_for(host, rdtype)
        gc.freeze()
        print("ready", flush=True)
        if not await asyncio.to_thread(sys.stdin.readline):
            raise SystemExit(1)
        relay.halfway = asyncio.get_running_loop().time() + plan.shape.seconds / 2
        before = server.tree.usage().cpu
        await visits.load(plan.pages)
        cpu = server.tree.usage().cpu - before
        return figures(visits, self._traffic, plan.hosts) | {"cpu_seconds": cpu}

    async def _start_internet(self) -> Relay:
        """An upstream is the only server at a distance. It reaches the name servers at once, as if it knew all."""
        plan = self._plan
        measured = Relay(self._traffic, plan.shape.loss, Random(plan.seed))
        relay = Relay(Traffic(), 0, Random()) if self._forwarding else measured
        levels = [level for level in get_args(Level) if (self._shared / level).exists()]
        backends = {level: await self._start_nsd(level, port) for port, level in enumerate(levels, 5300)}
        for address, server in plan.servers.items():
            await relay.serve_name_server(address, server.at_hand() if self._forwarding else server, backends)
        if self._forwarding:
            # As a public resolver does, the upstream caches, and counts its TTLs down.
            setup = resolver_setup(self._folder / "upstream", self._shared, forwarding=False)
            setup = setup._replace(listen=plain_listeners(LOOPBACK, UPSTREAM_PORT), prefetch=False, sessions=200)
            await self._stack.enter_async_context(serving(PEERS["unbound"], setup))
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.load_cert_chain(self._shared / "cert.pem", self._shared / "key.pem")
            await measured.serve_stream(UPSTREAM, 853, UPSTREAM_ROUND_TRIP, UPSTREAM_PORT, tls, UPSTREAM_IDLE)
        return measured

    async def _start_nsd(self, level: Level, port: int) -> Backend:
        """One NSD stands for all the servers of a level, so it must follow no alias into another zone."""
        files = sorted((self._shared / level).iterdir())
        zones = f"server: confine-to-zone: yes\n{nsd_zones(files)}"
        setup = Setup(self._folder / level, plain_listeners(LOOPBACK, port), more=zones)
        await self._stack.enter_async_context(serving(NSD, setup, name=files[0].name.removesuffix("zone")))
        return Backend(port)


async def main(shared: str, name: str, mode: str) -> None:
    async with AsyncExitStack() as stack:
        print(json.dumps(await Lane(Path(shared), name, mode, stack).run()), flush=True)


if __name__ == "__main__":
    subprocess.run(
        ["ip", "-batch", "-"], input=f"link set lo up\nroute add local {NETWORK} dev lo", text=True, check=True
    )
    asyncio.run(main(*sys.argv[1:]))
