"""Readying a server to be measured: one at a URL, or a sheetbend that the benchmark starts."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.bench.clients.base import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.measure import Subject, reach
from sheetbend.bench.plan import Destination, Plan
from sheetbend.bench.questions import LOOPBACK, ZONE, has_address, new_query
from sheetbend.bench.server import PROGRAM, free_endpoints, read_stats, running_server, sheetbend_config
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.bench.usage import find_server

PROBE_PAUSE = 0.5
"""Between tries, while a server may still think the upstream down: it was, until the benchmark began."""


async def given_server(plan: Plan, upstream: BuiltinUpstream | None) -> Subject:
    target = await reach(plan.target, new_query() if upstream else plan.questions[0])
    if upstream:
        try:
            await _check_forwarding(target, upstream)
            await Dialer(target).ask_all(plan.questions[:1000])
        except SessionError as error:
            raise UserError(f"cannot use {target.endpoint}: {error}") from None
    return Subject(replace(plan, target=target), find_server(target))


async def _check_forwarding(target: Destination, upstream: BuiltinUpstream) -> None:
    """A server that asks anybody else would pass the flood of new names on to them."""
    deadline, forwards = time.monotonic() + target.timeout, False
    while True:
        query = new_query()
        answer = (await Dialer(target).ask_all([query]))[query]
        if upstream.was_asked(query) and (isinstance(answer, str) or has_address(query, answer)):
            return
        forwards |= upstream.was_asked(query)
        if time.monotonic() + PROBE_PAUSE > deadline:
            break
        await asyncio.sleep(PROBE_PAUSE)
    if forwards:
        raise UserError(
            f"{target.endpoint} withholds the upstream's answers; turn off its DNSSEC validation for {ZONE}"
        )
    raise UserError(f"{target.endpoint} does not forward {ZONE} to the upstream on port {upstream.port}")


@asynccontextmanager
async def own_server(plan: Plan, upstream: BuiltinUpstream, workers: int) -> AsyncIterator[Subject]:
    """Of the plan's target, only the scheme and the timeout count."""
    endpoints = free_endpoints({"tcp", plan.target.endpoint.scheme})
    plain = Destination(endpoints["tcp"], LOOPBACK, timeout=plan.target.timeout)
    with tempfile.TemporaryDirectory(prefix="sheetbend-bench-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        config = folder / "sheetbend.toml"
        target = replace(plain, endpoint=endpoints[plan.target.endpoint.scheme], ca_file=folder / "state/ca.pem")
        config.write_text(sheetbend_config(endpoints.values(), upstream.endpoint, workers))
        async with running_server([*PROGRAM, "serve", "--config", str(config)], folder, plain.endpoint) as server:
            await reach(target, plan.questions[0])
            for _ in range(1 if workers == 1 else 5 * workers):  # each worker has its own cache
                await Dialer(plain).ask_all(plan.questions)
            yield Subject(replace(plan, target=target), server.tree, partial(_settled, config, target.timeout), workers)


async def _settled(config: Path, patience: float) -> dict[str, int]:
    """The server's counters, once its resolutions have ended."""
    deadline = time.monotonic() + patience
    while (counters := await read_stats(config))["resolutions_pending"] and time.monotonic() < deadline:
        pass
    return counters
