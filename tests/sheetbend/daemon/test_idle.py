"""A server with little to do reports seldom, and misses nothing for that."""

import asyncio

import pytest

from sheetbend.base.ticks import next_tick
from sheetbend.node.counters import BUSY_QUERIES, ReportSchedule
from tests.support import virtual


@pytest.mark.parametrize(
    ("state_at", "expected"),
    [
        pytest.param(lambda beat: (0, beat, 0), [10, 20], id="light traffic"),
        pytest.param(lambda beat: (0, beat, beat == 4), [10, 20], id="a query that is soon answered"),
        pytest.param(lambda beat: (0, beat, beat < 9), [10, 20], id="another query at each heartbeat"),
        pytest.param(lambda beat: (beat >= 3, 0, 0), [3, 4, 5, 6, 7, 17], id="a failure"),
        pytest.param(lambda beat: (0, 1, 2 <= beat <= 4), [3, 4, 5, 15], id="a query that waits"),
        pytest.param(lambda beat: (0, BUSY_QUERIES * min(beat, 3), 0), [1, 2, 3, 13], id="heavy traffic"),
    ],
)
def test_a_worker_reports_at_once_only_what_cannot_wait(state_at, expected):
    schedule, reports = ReportSchedule(0), []
    for beat in range(1, 21):
        if schedule.is_due(*(state := state_at(beat))):
            schedule.note_report(state[2])
            reports.append(beat)
    assert reports == expected


@pytest.mark.parametrize("pending", [0, 1])
def test_a_report_that_was_asked_for_is_followed_up_if_queries_were_pending(pending):
    schedule = ReportSchedule(0)
    schedule.note_report(pending)
    assert [schedule.is_due(0, 1, 0), schedule.is_due(0, 1, 0)] == [bool(pending), False]


def test_periodic_tasks_wake_together_and_once_for_each_tick():
    async def ticks(delay, period):
        await asyncio.sleep(delay)
        times = []
        for _ in range(2):
            await next_tick(period)
            times.append(asyncio.get_running_loop().time())
        return times

    async def main():
        await next_tick(2)
        start = asyncio.get_running_loop().time()
        found = await asyncio.gather(ticks(0.3, 1), ticks(0.999, 1), ticks(0.7, 2))
        return [[round(each - start, 6) for each in times] for times in found]

    assert virtual.run(main()) == [[1, 2], [2, 3], [2, 4]]
