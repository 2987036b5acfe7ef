import subprocess
import sys
from itertools import islice

import dns.message
import pytest

from sheetbend.bench.measure import Measurement
from sheetbend.bench.page import render_page
from sheetbend.bench.plan import Ending, Plan, Target
from sheetbend.bench.questions import make_query, question_stream
from sheetbend.bench.report import build_report
from sheetbend.bench.tally import Histogram, Tally
from sheetbend.bench.terminal import print_report
from sheetbend.bench.usage import ProcessTree
from transports.endpoint import parse_server


def plan_for(url="https://127.0.0.1", **options):
    return Plan("churn", Target(parse_server(url), "127.0.0.1"), (make_query("a.example"),), 1, 5, 1, **options)


def test_percentiles_are_within_one_percent():
    histogram = Histogram()
    assert histogram.milliseconds(50) is None
    for milliseconds in range(1, 1001):
        histogram.record(milliseconds / 1000)
    assert [histogram.milliseconds(rank) for rank in (1, 50, 99, 100)] == pytest.approx([10, 500, 990, 1000], rel=0.01)


def test_tallies_add_counts_and_keep_the_longest_time():
    total = Tally()
    for seconds in (2, 1):
        part = Tally(resumed=1, seconds=seconds)
        part.lost[Ending.WAIT] = 3
        part.answer.record(seconds)
        total.add(part)
    assert (total.resumed, total.seconds, total.lost.total()) == (2, 2, 6)
    assert total.answer.milliseconds(50) == 1000


def test_processes_share_the_sessions():
    assert [plan_for(processes=3).share(process) for process in range(3)] == [2, 2, 1]


def test_new_names_never_repeat_and_have_their_share():
    plan = plan_for(fresh=0.25, processes=2)
    new = [query for process in (0, 1) for query, fresh in islice(question_stream(plan, process), 100) if fresh]
    assert len({dns.message.from_wire(query).question[0].name for query in new}) == 50


def test_text_from_outside_stays_text_even_in_an_empty_report(capsys):
    tally = Tally(seconds=1)
    tally.failed["[/bold]<script>"] = 1
    report = build_report(Measurement(plan_for("https://127.0.0.1/<script>"), tally, []))
    assert "<script>" not in render_page(report)
    print_report(report)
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
