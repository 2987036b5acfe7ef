"""The same Internet and pages in virtual time, for sheetbend alone. A run takes a few seconds, and needs no peer."""

import argparse
import asyncio
import tempfile
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

import dns.message

from benchmarks.configs import sheetbend, write_certificate
from benchmarks.pages.faults import spoil
from benchmarks.pages.lane import resolver_setup
from benchmarks.pages.report import MODES
from benchmarks.pages.tally import Figures, Traffic, figures, query_for
from benchmarks.pages.visits import Visits
from benchmarks.pages.world import SHAPES, UPSTREAM_IDLE, UPSTREAM_ROUND_TRIP, Level, NameServer, World
from boundary.exchange import Accept, Cause, Failure, Outcome, UdpRequest
from boundary.items import Answer, Batch, Client
from resolver.core import Core
from sheetbend.config.load import load
from sheetbend.node.wiring.components import build_components
from sheetbend.node.wiring.environment import Environment
from sheetbend.node.wiring.specs import read_specs
from tests.support import virtual
from tests.support.hierarchy.authority import respond
from transports.client.connection import IN_FLIGHT, ConnectionOwner, UpstreamConnection
from transports.client.multiplex import Multiplexer

EPOCH = 1_800_000_000
CLIENT = Client("127.0.0.1", "tcp")
LIKE_A_PUBLIC_RESOLVER = "[cache]\nprefetch = false\n[limits]\nqueries_per_second = 0\n"


class Authorities:
    """Answers from the world's zones. Each reply is made once, since dnspython is slow."""

    def __init__(self, world: World) -> None:
        self._zones = {level: {zone.origin: zone for zone in zones} for level, zones in world.levels.items()}
        self._reply = cache(self._make_reply)

    def reply(self, level: Level, query: bytes) -> bytes:
        return query[:2] + self._reply(level, query[2:])

    def _make_reply(self, level: Level, without_id: bytes) -> bytes:
        query, zones = dns.message.from_wire(b"\0\0" + without_id), self._zones[level]
        name = query.question[0].name
        above = (name.split(depth)[1] for depth in range(1, len(name) + 1))
        reply: dns.message.Message = respond([zones[origin] for origin in above if origin in zones], query)
        return reply.to_wire(max_size=65535, want_shuffle=False)[2:]


class Wire:
    """The exchange with one name server."""

    encrypted, capacity = False, 16384

    def __init__(
        self, reply: Callable[[bytes], bytes], server: NameServer, lost: Callable[[], bool], traffic: Traffic, tcp: bool
    ) -> None:
        self._reply = reply
        self._server, self._lost, self._traffic, self._tcp = server, lost, traffic, tcp

    def send(
        self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]
    ) -> UdpRequest | None:
        loop, waiting = asyncio.get_running_loop(), [done]

        def finish(outcome: Outcome) -> None:
            if waiting:
                if isinstance(outcome, bytes):
                    whole = self._reply(request) if self._server.fault == "no OPT" else outcome
                    self._traffic.replies.append((loop.time(), whole))
                waiting.pop()(outcome)

        def transmit() -> None:
            if waiting:
                self._traffic.queries += 1
                if (reply := spoil(self._server.fault, self._reply(request))) and (self._tcp or not self._lost()):
                    loop.call_later(self._server.round_trip * (1 + self._tcp), finish, reply)

        loop.call_at(deadline, finish, Failure(Cause.TIMEOUT))
        transmit()
        return None if self._tcp else virtual.Datagram(transmit)

    def close(self) -> None:
        """There is no connection."""


class Resolver:
    """sheetbend's core, built from a configuration file, and the one session through which it is asked."""

    gone = None

    def __init__(self, path: Path, environment: Environment) -> None:
        components = build_components(read_specs(load(path), ()), None, environment)
        self._queries: asyncio.Queue[Batch | None] = asyncio.Queue()
        self.core = Core(self._queries, components.limits, components.core_config(None), environment.clock)
        self.task = asyncio.create_task(self.core.run())

    def send(self, query: bytes, done: Callable[[bytes], object]) -> None:
        self._queries.put_nowait((self, [(done, query, CLIENT)]))

    def deliver(self, answers: list[Answer]) -> None:
        for done, answer, _ in answers:
            done(answer)

    async def ask(self, name: str, rdtype: str) -> bytes:
        answers: asyncio.Queue[bytes] = asyncio.Queue()
        self.send(query_for(name, rdtype), answers.put_nowait)
        return await answers.get()


class VirtualConnection(UpstreamConnection):
    """DoT to a distant resolver: two round trips to open, and closed by the far end when it is idle."""

    limit = IN_FLIGHT

    def __init__(self, upstream: Resolver, traffic: Traffic, owner: ConnectionOwner) -> None:
        super().__init__(owner)
        traffic.connections += 1
        self._upstream, self._traffic, self._keys = upstream, traffic, count()
        self._timer = self.loop.call_later(2 * UPSTREAM_ROUND_TRIP, self._opened)

    def transmit(self, wire: bytes) -> int:
        self._traffic.queries += 1
        key = next(self._keys)

        def reply_later(reply: bytes) -> None:
            self.loop.call_later(UPSTREAM_ROUND_TRIP / 2, self._arrived, key, reply)

        self.loop.call_later(UPSTREAM_ROUND_TRIP / 2, self._upstream.send, wire, reply_later)
        return key

    def abandon(self, key: int) -> None:
        """The reply is ignored when it comes."""

    def close(self) -> None:
        self._timer.cancel()
        self.ready = False

    def _opened(self) -> None:
        self._close_when_idle()
        self.established()

    def _arrived(self, key: int, reply: bytes) -> None:
        if self.ready:
            self._traffic.replies.append((self.loop.time(), reply))
            self._close_when_idle()
            self.replied(key, reply)

    def _close_when_idle(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(UPSTREAM_IDLE, self.ended, Failure(Cause.INTERRUPTED))


class Run:
    """`settings` are further tables for the configuration file."""

    def __init__(self, world: World, seed: int, settings: str = "") -> None:
        self._world, self._seed, self._settings = world, seed, settings
        self._authorities = Authorities(world)

    def figures(self, mode: str) -> Figures:
        with tempfile.TemporaryDirectory(prefix="page-waits-") as folder:
            found: Figures = virtual.run(self._measure(Path(folder), mode == "forwarding"))
        return found

    async def _measure(self, folder: Path, forwarding: bool) -> Figures:
        world, traffic = self._world, Traffic()
        (folder / "root.hints").write_text(world.hints)
        (folder / "anchors.zone").write_text(f"{world.anchor}\n")
        write_certificate(folder)
        (folder / "ours").write_text(sheetbend(resolver_setup(folder, folder, forwarding)) + self._settings)
        (folder / "upstream").write_text(sheetbend(resolver_setup(folder, folder, False)) + LIKE_A_PUBLIC_RESOLVER)
        upstream = Resolver(folder / "upstream", self._environment(Traffic(), distant=False))
        connect = partial(VirtualConnection, upstream, traffic)
        ours = Resolver(
            folder / "ours",
            self._environment(traffic, exchanges_with=lambda *_: lambda _: Multiplexer(connect, encrypted=True)),
        )
        visits = Visits(ours.ask, world.shape.pause)
        await visits.load(world.pages)
        for resolver in (ours, upstream):
            resolver.core.stop()
            await resolver.task
        return figures(visits, traffic, world.hosts)

    def _environment(self, traffic: Traffic, distant: bool = True, **more: Any) -> Environment:
        world, random, loop = self._world, Random(self._seed), asyncio.get_running_loop()

        def lost() -> bool:
            return distant and random.random() < world.shape.loss

        def dial(address: str, port: int, *, stream: bool = False) -> Wire:
            server = world.servers[address] if distant else world.servers[address].at_hand()._replace(round_trip=0.0001)
            server = server.later if server.later and loop.time() >= world.shape.seconds / 2 else server
            return Wire(partial(self._authorities.reply, server.level), server, lost, traffic, stream)

        return Environment(lambda: EPOCH + loop.time(), Random(self._seed), dial, **more)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages.virtual", description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["standard"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--settings", default="", help="further tables of the configuration, as TOML")
    args = parser.parse_args()
    for shape in args.shapes:
        for seed in args.seeds:
            run = Run(World(seed, SHAPES[shape], EPOCH), seed, args.settings)
            for mode in args.modes:
                found = " ".join(f"{key}={value:.{key.endswith('ms'):d}f}" for key, value in run.figures(mode).items())
                print(f"{shape} seed={seed} {mode}: {found}", flush=True)


if __name__ == "__main__":
    main()
