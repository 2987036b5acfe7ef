"""The search for the highest rate that a server holds under a latency limit."""

import math
from dataclasses import replace
from typing import NamedTuple

from sheetbend.bench.measure import Bench, Measurement
from sheetbend.bench.tally import BUSY
from sheetbend.bench.verdict import lost_after_close

CLOSE_ENOUGH = 1.1
"""The search ends when the rate that failed is within this factor of the rate that held."""
FEWEST = 10
"""The fewest sessions or queries in a step. No lower rate is tried."""
TRIES = 2
"""A rate fails only if it does so this often, lest one stall of the machine end the search."""
CLIENT = "the client"


class RampStep(NamedTuple):
    rate: float
    p99_ms: float | None
    """The 99th percentile of answers or, for churn, of handshakes if that is higher."""
    fault: str | None
    """Why the rate did not hold."""


class Ramp:
    """Doubles the rate until it fails, and then halves the gap."""

    result: Measurement
    """The measurement of the highest rate that held or, if none did, of the lowest."""

    def __init__(self, rate: float, limit: float) -> None:
        self.next_rate: float | None = rate
        self.limit = limit
        """The limit on the 99th percentile, in milliseconds."""
        self.steps: list[RampStep] = []
        self.held: float | None = None
        self.limited_by: str | None = None
        self._failed = math.inf

    def record(self, result: Measurement) -> None:
        step = self._judge(result)
        self.steps.append(step)
        if not step.fault or not self.held:
            self.result = result
        if result.failure:
            self.result.failure, self.limited_by, self.next_rate = result.failure, "the server stopped", None
            return
        if not step.fault:
            self.held = step.rate
        elif sum(other.rate == step.rate for other in self.steps) < TRIES:
            return
        else:
            self._failed = step.rate
            self.limited_by = CLIENT if result.tally.busy >= BUSY else step.fault
        if not self.held:
            self.next_rate = _rounded(step.rate / 2) if step.rate / 2 * result.plan.seconds >= FEWEST else None
        elif self._failed > CLOSE_ENOUGH * self.held:
            self.next_rate = _rounded(min(2 * self.held, math.sqrt(self.held * self._failed)))
        else:
            self.next_rate = None

    def _judge(self, result: Measurement) -> RampStep:
        plan, tally = result.plan, result.tally
        assert plan.rate
        timed = (tally.answer, tally.handshake) if plan.kind == "churn" else (tally.answer,)
        p99 = max(filter(None, (histogram.milliseconds(99) for histogram in timed)), default=None)
        faults = {
            "failed sessions": tally.failed,
            "lost answers": tally.lost.total() > lost_after_close(result),
            "late answers": tally.late,
            "error responses": tally.errors,
            "truncated answers": tally.truncated,
            "latency": tally.missed or p99 is None or p99 > self.limit,
        }
        return RampStep(plan.rate, p99, next((name for name, found in faults.items() if found), None))


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


async def climb(bench: Bench, limit: float) -> list[Ramp]:
    """Finds each server's highest rate. The servers take turns at each step."""
    ramps = [Ramp(subject.plan.rate or FEWEST, limit) for subject in bench.subjects]
    round_ = 0
    while any(ramp.next_rate for ramp in ramps):
        for index in bench.order(round_):
            if rate := ramps[index].next_rate:
                plan = replace(bench.subjects[index].plan, rate=rate)
                ramps[index].record(await bench.turn(index, plan, Measurement(plan)))
        round_ += 1
    return ramps
