"""The servers to be measured: one at a URL, or a sheetbend that the benchmark starts."""

import asyncio
import socket
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.bench.clients.causes import OUT_OF_DESCRIPTORS, OUT_OF_PORTS, UNTRUSTED, SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.clients.http import BAD_STATUS
from sheetbend.bench.plan import ClientEnding, Destination, LoadPlan
from sheetbend.bench.questions import LOOPBACK, ZONE, has_address, new_query
from sheetbend.bench.server import PROGRAM, free_endpoints, running_server, sheetbend_config
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.bench.usage import ProcessTree, find_server
from sheetbend.control.control_socket import call

PROCESS_ENDED = "its process ended"
PROBE_PAUSE = 0.5
"""The seconds between tries. A server may still count the upstream as down, as it was until the benchmark began."""


@dataclass(frozen=True)
class Subject:
    """A server to measure."""

    plan: LoadPlan
    processes: ProcessTree | None = None
    """Its processes, if it is on this machine."""
    config: Path | None = None
    """Its configuration file, if the benchmark started it."""
    workers: int = 1

    async def failure(self, suspect: bool) -> str:
        """Says how the server has stopped, if it has. After a `suspect` round it is asked a question, to find out."""
        if self.processes and not self.processes.alive:
            return PROCESS_ENDED
        cause: bytes | str = b""
        for _ in range(2 if suspect else 0):
            cause = await Dialer(self.plan.target).ask(self.plan.questions[0])
            if isinstance(cause, bytes) or cause in (OUT_OF_PORTS, OUT_OF_DESCRIPTORS):
                return ""
        return f"it no longer answers ({cause!s})" if cause else ""

    async def counters(self) -> dict[str, int] | None:
        """Returns the counters of a server that the benchmark started, once it has no work pending."""
        deadline = time.monotonic() + self.plan.target.timeout
        while self.config:
            stats = await asyncio.to_thread(call, self.config, "stats")
            if not stats["resolutions_pending"] + stats["queries_pending"] or time.monotonic() > deadline:
                return {name: value for name, value in stats.items() if isinstance(value, int)}
            await asyncio.sleep(0.05)
        return None


async def given_server(plan: LoadPlan, upstream: BuiltinUpstream | None) -> Subject:
    target = await _reach(plan.target, new_query() if upstream else plan.questions[0])
    if upstream:
        try:
            await _check_forwarding(target, upstream)
            await Dialer(target).ask_all(plan.questions[:1000])
        except SessionError as error:
            raise UserError(f"cannot use {target.endpoint}: {error}") from None
    return Subject(replace(plan, target=target), find_server(target))


async def _reach(target: Destination, query: bytes) -> Destination:
    """Returns the target at the first of its host's addresses that takes a session. This gets `query` cached."""
    endpoint = target.endpoint
    try:
        found = await asyncio.get_running_loop().getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UserError(f"cannot find the address of {endpoint.host}") from None
    causes = []
    for address in dict.fromkeys(str(entry[4][0]) for entry in found):
        candidate = replace(target, address=address)
        try:
            result = (await Dialer(candidate).ask_all([query]))[query]
        except SessionError as error:
            causes.append(str(error))
            continue
        # A server that takes the session and loses the answer is there, and its losses are what we measure.
        if isinstance(result, bytes) or not (endpoint.scheme == "udp" or result.startswith(BAD_STATUS)):
            return candidate
        causes.append(result)
    if untrusted := [cause for cause in causes if cause.startswith(UNTRUSTED)]:
        raise UserError(
            f"{endpoint}: {untrusted[0]}; give --ca-file, the certificate's name as URL#name, or --insecure"
        )
    raise UserError(f"cannot use {endpoint}: {', '.join(dict.fromkeys(causes))}")


async def _check_forwarding(target: Destination, upstream: BuiltinUpstream) -> None:
    """Raises UserError unless the server forwards to our upstream. It must not pass the load on to anybody else."""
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
async def own_server(plan: LoadPlan, upstream: BuiltinUpstream, workers: int) -> AsyncIterator[Subject]:
    """Starts a sheetbend that listens with the plan's scheme. For slow readers it has a short idle timeout."""
    endpoints = free_endpoints({"tcp", plan.target.endpoint.scheme})
    plain = replace(plan.target, endpoint=endpoints["tcp"], address=LOOPBACK)
    with tempfile.TemporaryDirectory(prefix="sheetbend-bench-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        config = folder / "sheetbend.toml"
        target = replace(plain, endpoint=endpoints[plan.target.endpoint.scheme], ca_file=folder / "state/ca.pem")
        idle = f"[session]\nidle_timeout = {plan.pause / 3}\n" if ClientEnding.SLOW_READER in plan.endings else ""
        config.write_text(sheetbend_config(endpoints.values(), upstream.endpoint, workers) + idle)
        async with running_server([*PROGRAM, "serve", "--config", str(config)], folder, plain.endpoint) as server:
            await _reach(target, plan.questions[0])
            for _ in range(1 if workers == 1 else 5 * workers):  # each worker has its own cache
                await Dialer(plain).ask_all(plan.questions)
            yield Subject(replace(plan, target=target), server.tree, config, workers)
