"""One server's turn at each kind of work, and what it cost that server."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import dns.flags

from benchmarks import traffic
from benchmarks.servers import Contender
from benchmarks.tools import UnsoundError, dnsperf, h2load, write_questions, write_urls
from benchmarks.traffic import FEW, SHUFFLED
from sheetbend.bench.churn import ChurnDriver
from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.load import LoadDriver
from sheetbend.bench.plan import LoadPlan
from sheetbend.bench.questions import ZONE, has_address, make_query

CONNECTIONS = 10
IN_FLIGHT = 100
HOUSEHOLD_RATE = 300
SETTLE_SECONDS = 0.02
MISSES_PER_SECOND = 3000
"""The new names for each second of a round."""


class Round(NamedTuple):
    server: Contender
    scheme: str
    number: int
    seconds: float


class Cost(NamedTuple):
    units: int
    cpu: float
    seconds: float
    forwarded: int
    """Queries that reached the upstream."""

    def without(self, set_up: "Cost") -> "Cost":
        if self.units <= set_up.units or self.cpu <= set_up.cpu:
            raise UnsoundError("the round was too short to outweigh its handshakes")
        return self._replace(units=self.units - set_up.units, cpu=self.cpu - set_up.cpu)


Measure = Callable[[Round], Awaitable[Cost]]


async def cost_of(server: Contender, work: Awaitable[int]) -> Cost:
    asked, cpu, began = server.upstream.lookups, server.process.tree.cpu(), time.monotonic()
    units = await work
    seconds = time.monotonic() - began
    await asyncio.sleep(SETTLE_SECONDS)  # the server has yet to close its side
    return Cost(units, server.process.tree.cpu() - cpu, seconds, server.upstream.lookups - asked)


async def warm(server: Contender, scheme: str, questions: Sequence[str]) -> None:
    """Gets the questions cached, and checks some answers. dnsdist caches by transport and by the query's bytes."""
    if not questions:
        return
    await ask_checked(server, scheme, FEW)
    if server.program.validates:
        await ask_validated(server, scheme, [f"validated.{ZONE}"])
    cache_key = (len(questions), questions[0], "" if server.program.validates else scheme)
    if questions is not FEW and cache_key not in server.warmed:
        server.warmed.add(cache_key)
        if server.program.validates:
            await send_all(server, "tls", questions)  # where no query is dropped
        elif scheme == "https":
            await _h2load(server, scheme, questions)
        elif await send_all(server, scheme, questions) < len(questions):
            await send_all(server, scheme, questions)
        server.last_pass = time.monotonic()


async def send_all(server: Contender, scheme: str, questions: Sequence[str], *options: object) -> int:
    """Asks each question once, outside any measurement, and returns the number of answers."""
    return await dnsperf(server.endpoints[scheme], write_questions(server.folder / "asked", questions), *options)


async def ask_checked(server: Contender, scheme: str, questions: Sequence[str]) -> None:
    """Asks the questions, each of which must get the upstream's address."""
    await _addresses(server, scheme, queries(tuple(questions)), at_once=50)


async def ask_validated(server: Contender, scheme: str, names: Sequence[str]) -> int:
    """Asks for the names one at a time. The server must say that it has validated each answer."""
    # The AD bit of a query asks for the AD bit of its answer (RFC 6840 §5.7).
    asked = [query[:3] + b"\x20" + query[4:] for query in map(make_query, names)]
    for answer in await _addresses(server, scheme, asked, at_once=1):
        if not int.from_bytes(answer[2:4]) & dns.flags.AD:
            raise UnsoundError(f"not a validated answer: {answer!r}")
    return len(asked)


async def _addresses(server: Contender, scheme: str, asked: Sequence[bytes], at_once: int) -> list[bytes]:
    try:
        results = await Dialer(server.target(scheme)).ask_all(asked, at_once)
    except SessionError as error:
        raise UnsoundError(str(error)) from None
    if wrong := [result for query, result in results.items() if not has_address(query, result)]:
        raise UnsoundError(f"a wrong answer: {wrong[0]!r}")
    return [result for result in results.values() if isinstance(result, bytes)]


@cache
def queries(questions: tuple[str, ...]) -> tuple[bytes, ...]:
    return tuple(make_query(*question.split()) for question in questions)


async def shuffled(turn: Round) -> Cost:
    return await _one_pass(turn.server, _dnsperf(turn.server, turn.scheme, SHUFFLED))


async def shuffled_doh(turn: Round) -> Cost:
    return await _one_pass(turn.server, _h2load(turn.server, turn.scheme, SHUFFLED))


async def household(turn: Round) -> Cost:
    questions = random.sample(SHUFFLED, min(len(SHUFFLED), 2 + round(HOUSEHOLD_RATE * turn.seconds)))
    work = _dnsperf(turn.server, turn.scheme, questions, "-Q", HOUSEHOLD_RATE, connections=1, in_flight=1)
    return await _one_pass(turn.server, work)


async def _one_pass(server: Contender, work: Awaitable[Cost]) -> Cost:
    """Begins a second after the last pass, so that no name is asked twice in a second."""
    await asyncio.sleep(max(0, server.last_pass + 1 - time.monotonic()))
    cost = await work
    server.last_pass = time.monotonic()
    return cost


async def zipf(turn: Round) -> Cost:
    return await _dnsperf(turn.server, turn.scheme, traffic.zipf(turn.number))


async def misses(turn: Round, zone: str = ZONE) -> Cost:
    names = itertools.islice(traffic.new_names(zone), max(1, round(MISSES_PER_SECOND * turn.seconds)))
    return await _dnsperf(turn.server, turn.scheme, [f"{name} A" for name in names])


async def cold(zones: Callable[[int], list[str]], turn: Round) -> Cost:
    """One lookup at a time, each in a zone that the resolver has not met."""
    await ask_validated(turn.server, turn.scheme, ["www.good.com"])  # for the keys of the root and of com.
    names = [f"www.{zone}" for zone in zones(turn.number)]
    return await cost_of(turn.server, ask_validated(turn.server, turn.scheme, names))


async def sessions(turn: Round, resume: bool = False, groups: str = "X25519") -> Cost:
    target = replace(turn.server.target(turn.scheme), groups=groups)
    plan = LoadPlan("churn", target, queries(FEW), turn.seconds, CONNECTIONS, 1, resume=resume)
    return await _drive(turn.server, ChurnDriver(plan, 0))


async def own_load(turn: Round) -> Cost:
    target, each = turn.server.target(turn.scheme), IN_FLIGHT // CONNECTIONS
    plan = LoadPlan("load", target, queries(tuple(SHUFFLED)), turn.seconds, CONNECTIONS, each)
    return await _one_pass(turn.server, _drive(turn.server, LoadDriver(plan, 0)))


async def _drive(server: Contender, driver: ChurnDriver | LoadDriver) -> Cost:
    async def work() -> int:
        tally = await driver.run()
        if tally.failed or tally.lost or set(tally.rcodes) != {0}:
            raise UnsoundError(f"errors {dict(tally.failed + tally.loss_causes)}, response codes {dict(tally.rcodes)}")
        if driver.plan.resume and tally.resumed < 0.98 * tally.sessions.total():
            raise UnsoundError(f"only {tally.resumed:,} of {tally.sessions.total():,} sessions were resumed")
        return tally.answered.total()

    await driver.prepare()
    await asyncio.sleep(SETTLE_SECONDS)  # the server has yet to finish the handshakes of a steady load
    return await cost_of(server, work())


async def _dnsperf(
    server: Contender,
    scheme: str,
    questions: Sequence[str],
    *options: object,
    connections: int = CONNECTIONS,
    in_flight: int = IN_FLIGHT,
) -> Cost:
    """Without the cost of handshakes."""
    options += ("-c", 1 if scheme == "udp" else connections, "-q", in_flight)
    cost = await cost_of(server, send_all(server, scheme, questions, *options))
    if scheme == "udp":
        return cost
    return cost.without(await cost_of(server, send_all(server, scheme, FEW[:connections], *options)))


async def _h2load(server: Contender, scheme: str, questions: Sequence[str]) -> Cost:
    """Without the cost of handshakes. Each connection has its own h2load, in which all would ask the same names."""

    async def send(asked: Sequence[str]) -> Cost:
        shares = [asked[number::CONNECTIONS] for number in range(CONNECTIONS)]
        runs = [
            h2load(
                write_urls(server.folder / f"urls{number}", server.endpoints[scheme], share),
                *("-n", len(share), "-m", IN_FLIGHT // CONNECTIONS),
            )
            for number, share in enumerate(shares)
        ]

        async def work() -> int:
            return sum(await asyncio.gather(*runs))

        return await cost_of(server, work())

    return (await send(questions)).without(await send(FEW[:CONNECTIONS]))
