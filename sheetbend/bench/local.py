"""The benchmark with no URL: a sheetbend of its own, in front of the slow built-in upstream."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.measure import Measurement, Progress, audit_resolutions, measure, reach
from sheetbend.bench.plan import Plan, Target
from sheetbend.bench.server import LOOPBACK, PROGRAM, free_endpoints, read_stats, running_server, sheetbend_config
from sheetbend.bench.upstream import running_upstream


async def measure_own_server(
    plan: Plan, delay: float, workers: int, progress: Progress, announce: Callable[[str], None]
) -> Measurement:
    """Of the plan's target, only the scheme and the timeout count."""
    endpoints = free_endpoints({"tcp", plan.target.endpoint.scheme})
    plain = Target(endpoints["tcp"], LOOPBACK, timeout=plan.target.timeout)
    with tempfile.TemporaryDirectory(prefix="sheetbend-bench-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        config = folder / "sheetbend.toml"
        target = replace(plain, endpoint=endpoints[plan.target.endpoint.scheme], ca_file=folder / "state/ca.pem")
        announce("starting a server")
        async with running_upstream(0) as upstream:
            config.write_text(sheetbend_config(endpoints.values(), upstream.port, workers))
            async with running_server([*PROGRAM, "serve", "--config", str(config)], folder, plain.endpoint) as server:
                await reach(target, plan.questions[0])
                for _ in range(1 if workers == 1 else 5 * workers):  # each worker has its own cache
                    await Dialer(plain).ask_all(plan.questions)
                upstream.delay = delay
                result = await measure(replace(plan, target=target), server.tree, progress)

                announce("checking the cache")
                deadline = time.monotonic() + target.timeout
                result.server_counters = await read_stats(config)
                while result.server_counters["resolutions_pending"] and time.monotonic() < deadline:
                    result.server_counters = await read_stats(config)
                result.resolutions = await audit_resolutions(result.tally, upstream, plain, workers)
    return result
