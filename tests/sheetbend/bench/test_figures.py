import subprocess
import sys
from itertools import islice

import dns.message
import pytest

from sheetbend.bench.measure import Measurement
from sheetbend.bench.page import render_page
from sheetbend.bench.plan import ClientEnding, Destination, LoadPlan
from sheetbend.bench.questions import make_query, question_stream
from sheetbend.bench.ramp import Ramp
from sheetbend.bench.report import build_report, describe_run
from sheetbend.bench.tally import Histogram, LoadCounts, timeline_step, working_time
from sheetbend.bench.terminal import print_reports
from sheetbend.bench.usage import ProcessTree
from transports.endpoint import parse_server


def plan_for(url="https://127.0.0.1", **options):
    return LoadPlan(
        "churn", Destination(parse_server(url), "127.0.0.1"), (make_query("a.example"),), 1, 5, 1, **options
    )


def test_percentiles_are_within_one_percent():
    histogram = Histogram()
    assert histogram.milliseconds(50) is None
    for milliseconds in range(1, 1001):
        histogram.record(milliseconds / 1000)
    assert [histogram.milliseconds(rank) for rank in (1, 50, 99, 100)] == pytest.approx([10, 500, 990, 1000], rel=0.01)


def test_tallies_add_counts_and_keep_the_longest_time():
    total = LoadCounts()
    for seconds in (2, 1):
        part = LoadCounts(resumed=1, seconds=seconds)
        part.lost[ClientEnding.WAIT] = 3
        part.answer.record(seconds)
        total.add(part)
    assert (total.resumed, total.seconds, total.lost.total()) == (2, 2, 6)
    assert total.answer.milliseconds(50) == 1000


@pytest.mark.parametrize(
    ("finished", "overdue", "rate"),
    [
        (1499, [], 499.67),
        (1499, [10], 499.67),
        (300, [3 + number / 100 for number in range(1, 301)], 100),  # twice what the server can do
        (0, [6] * 30, 5),
    ],
)
def test_a_backlog_lowers_the_rate_and_a_straggler_does_not(finished, overdue, rate):
    assert (finished + len(overdue)) / working_time(3, finished, overdue) == pytest.approx(rate, abs=0.01)


@pytest.mark.parametrize(("seconds", "step"), [(0.1, 0.1), (0.4, 0.2), (3, 0.25), (60, 3)])
def test_the_timeline_has_no_partial_step(seconds, step):
    assert timeline_step(seconds) == step


def ramp_of(first, capacity, fault, busy=0):
    ramp = Ramp(first, limit=50)
    while rate := ramp.next_rate:
        tally = LoadCounts(seconds=1, busy=busy)
        tally.answer.record(0.1 if rate > capacity and fault == "latency" else 0.01)
        if rate > capacity and fault != "latency":
            counts = {"lost answers": tally.lost, "failed sessions": tally.failed, "error responses": tally.answered}
            counts[fault][0] = 1
        ramp.record(Measurement(plan_for(rate=rate), tally))
    return ramp


@pytest.mark.parametrize("fault", ["latency", "lost answers", "failed sessions", "error responses"])
@pytest.mark.parametrize("capacity", [17, 100, 777, 123_456])
def test_a_ramp_comes_within_a_tenth_of_the_capacity_from_either_side(capacity, fault):
    ramp = ramp_of(100, capacity, fault)
    assert capacity / 1.1 <= ramp.held <= capacity
    assert (ramp.result.plan.rate, ramp.limited_by) == (ramp.held, fault)


def test_a_ramp_blames_a_busy_client():
    assert ramp_of(100, 500, "latency", busy=1).limited_by == "the client"


def test_processes_share_the_sessions():
    assert [plan_for(processes=3).share(process) for process in range(3)] == [2, 2, 1]


def test_new_names_never_repeat_and_have_their_share():
    plan = plan_for(fresh=0.25, processes=2)
    new = [query for process in (0, 1) for query, fresh in islice(question_stream(plan, process), 100) if fresh]
    assert len({dns.message.from_wire(query).question[0].name for query in new}) == 50


def test_text_from_outside_stays_text_even_in_an_empty_report(capsys):
    tally = LoadCounts(seconds=1)
    tally.failed["[/bold]<script>"] = 1
    report = build_report(Measurement(plan_for("https://127.0.0.1/<script>"), tally)) | describe_run(["<script>"])
    for reports in ([report], [report, report]):
        assert "<script>" not in render_page(reports)
        print_reports(reports)
        assert "[/bold]<script>" in capsys.readouterr().out


def test_cpu_is_summed_over_children():
    child = "import time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\ninput()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    with subprocess.Popen([sys.executable, "-c", parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        usage = ProcessTree(process.pid).usage()
        process.communicate(b"\n")
    assert usage.cpu >= 0.3
    assert usage.descriptors >= 6
