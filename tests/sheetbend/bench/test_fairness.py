"""A report says what happened, and blames a server for nothing that the standards allow."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import dns.rcode
import psutil
import pytest

from sheetbend.bench.audit import CacheAudit, audit_resolutions
from sheetbend.bench.churn import ChurnDriver
from sheetbend.bench.load import LoadDriver
from sheetbend.bench.measure import Measurement
from sheetbend.bench.page import render_page
from sheetbend.bench.plan import ClientEnding, Destination, LoadPlan
from sheetbend.bench.questions import make_query, new_query
from sheetbend.bench.ramp import Ramp
from sheetbend.bench.report import build_report, describe_run
from sheetbend.bench.subjects import Subject
from sheetbend.bench.tally import LoadCounts
from sheetbend.bench.terminal import print_reports
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.bench.usage import find_server, program_name
from tests.support.careless import Careless
from tests.support.programs import PATIENCE, free_port, need, running, wait_until
from tests.support.server import SHEETBEND
from transports.endpoint import parse_server
from transports.framing import frame

QUESTIONS = (make_query("example.com"),)
NOWHERE = Destination(parse_server("tls://127.0.0.1:1"), "127.0.0.1")
WAIT, HALF_CLOSE, CLOSE_NOTIFY, *_, SLOW_READER = ClientEnding


def measurement(name="peer", endings=(WAIT, HALF_CLOSE, CLOSE_NOTIFY), **counts):
    tally = LoadCounts(seconds=1)
    for ending in endings:
        tally.sessions[ending], tally.answered[ending] = 10, 30
    tally.rcodes[0] = tally.answered.total()
    tally.answer.record(0.01)
    for field, values in counts.items():
        getattr(tally, field).update(values)
    return Measurement(LoadPlan("churn", NOWHERE, QUESTIONS, 1, 1, 3, endings=endings, name=name), tally)


def report_of(result):
    return build_report(result) | describe_run(["sheetbend", "bench"])


async def run(plan):
    driver = (ChurnDriver if plan.kind == "churn" else LoadDriver)(plan, 0)
    await driver.prepare()
    return report_of(Measurement(plan, await driver.run()))


def test_a_connection_that_a_server_leaves_open_to_the_upstream_causes_no_traceback(caplog):
    """dnsdist keeps its TCP connections to the upstream, so they are still open when the benchmark ends."""

    async def ask_and_stay(server):
        async with BuiltinUpstream().serving() as upstream:
            await asyncio.get_running_loop().sock_connect(server, ("127.0.0.1", upstream.port))
            server.send(frame(QUESTIONS[0]))
            assert upstream.address in await asyncio.get_running_loop().sock_recv(server, 512)
            assert len(asyncio.all_tasks()) == 1

    with socket.socket() as server:
        server.setblocking(False)
        asyncio.run(ask_and_stay(server))
    assert not caplog.records


def test_a_server_that_dies_heads_the_report(tmp_path):
    command = [*SHEETBEND, "bench", "churn", "--seconds", "1.5", "--rate", "20", "--json", "--html", tmp_path / "page"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:

        def children():
            return {" ".join(child.cmdline()): child for child in psutil.Process(process.pid).children()}

        wait_until(lambda: any("bench.worker" in line for line in children()), "a client process")
        (server,) = (child for line, child in children().items() if " serve --config " in line)
        for member in (server, *server.children()):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        output, complaint = process.communicate(timeout=PATIENCE)
    text = json.loads(output)["verdict"]["text"]
    assert text.startswith("sheetbend at tls://127.0.0.1:")
    assert "stopped during the run: its process ended" in text
    assert (process.returncode, complaint) == (1, f"sheetbend: {text}\n")
    assert f'</h1>\n<p class="failed">{text}</p>' in (tmp_path / "page").read_text()


async def test_a_server_elsewhere_is_found_to_have_stopped_or_to_hang():
    server = Careless(drops=True)
    async with server.listening() as target:
        plan = LoadPlan("churn", target, QUESTIONS, 1, 1, 1)
        assert await Subject(plan).failure(suspect=True) == ""
        server.delay = 60
        assert "timed out" in await Subject(replace(plan, target=replace(target, timeout=0.05))).failure(suspect=True)
        server.listener.close()
        assert await Subject(plan).failure(suspect=True) == "it no longer answers (connection refused)"


def test_a_server_that_stops_ends_its_ramp_and_comes_first(capsys):
    ramp, held, stopped = Ramp(100, limit=50), measurement("b"), measurement("b")
    held.plan, stopped.plan = replace(held.plan, rate=100), replace(stopped.plan, rate=200)
    stopped.failure = "its process ended"
    ramp.record(held)
    ramp.record(stopped)
    assert (ramp.next_rate, ramp.held) == (None, 100)
    print_reports([report_of(measurement("a")), report_of(ramp.result)])
    assert capsys.readouterr().out.splitlines()[1].startswith("b stopped during the run")


async def test_resolutions_that_cannot_be_checked_are_not_lost():
    async with BuiltinUpstream().serving() as upstream:
        tally = LoadCounts()
        tally.fresh.append((WAIT, query := new_query()))
        upstream.datagram_received(query, ("127.0.0.1", free_port()))
        audit = await audit_resolutions(tally, upstream, replace(NOWHERE, insecure=True))
    assert audit == CacheAudit(failure="connection refused")


@pytest.mark.parametrize("kind", ["churn", "load"])
async def test_an_answer_after_the_timeout_is_late_and_not_lost(kind):
    async with Careless(delay=0.4).listening() as target:
        report = await run(LoadPlan(kind, replace(target, timeout=0.3, late_wait=60), QUESTIONS, 0.05, 2, 1, rate=40))
    assert (report["answers"], report["answers_late"], report["answers_lost"], report["errors"]) == (2, 2, 0, {})
    assert report["answer_ms"]["p1"] >= 390
    assert report["verdict"]["level"] == "flawed"


@pytest.mark.parametrize(
    ("counts", "level", "said"),
    [
        ({}, "clean", "peer lost no answer."),
        ({"lost": {HALF_CLOSE: 2, CLOSE_NOTIFY: 1}}, "allowed", "3 answers after the client's close, which RFC 7766"),
        ({"lost": {HALF_CLOSE: 2, WAIT: 1}}, "lost", "It lost 1 answer. It dropped 2 answers after"),
        ({"failed": {"connection refused": 4}}, "flawed", "4 sessions did not open"),
        ({"late": {WAIT: 1}}, "flawed", "1 answer came late"),
        ({"answered": {WAIT: 2}, "rcodes": {dns.rcode.SERVFAIL: 2}}, "flawed", "2 answers had an error code"),
    ],
)
def test_only_a_flawless_run_is_green_and_only_a_real_loss_is_red(counts, level, said, capsys):
    report = report_of(measurement(**counts))
    assert report["verdict"]["level"] == level
    for reports in ([report], [report, report_of(measurement("other"))]):
        print_reports(reports)
        assert said in capsys.readouterr().out
        page = render_page(reports)
        assert f'<p class="{level}">' in page
        assert ('class="lost"' in page) == (level == "lost" or "failed" in counts or "late" in counts)


@pytest.mark.parametrize(("ending", "fault"), [(HALF_CLOSE, None), (CLOSE_NOTIFY, None), (WAIT, "lost answers")])
def test_a_ramp_fails_no_rate_for_what_the_standards_allow(ending, fault):
    ramp, result = Ramp(100, limit=50), measurement(lost={ending: 3})
    result.plan = replace(result.plan, rate=100)
    ramp.record(result)
    assert ramp.steps[0].fault == fault


def test_a_server_that_drops_answers_is_said_to_gain_sessions_by_it():
    assert "raises the sessions a second" in str(report_of(measurement(lost={HALF_CLOSE: 3}))["warnings"])
    assert not report_of(measurement())["warnings"]


def test_a_truncated_answer_is_no_clean_one():
    driver = LoadDriver(plan := LoadPlan("load", NOWHERE, QUESTIONS, 1, 1, 1, rate=100), 0)
    asked = SimpleNamespace(due=time.monotonic(), sent=time.monotonic())
    for flags in (b"\x80\0", b"\x82\0"):
        driver.count(WAIT, asked, bytes(2) + flags + bytes(8))
    driver.tally.sessions[WAIT] = driver.tally.seconds = 1
    report = report_of(result := Measurement(plan, driver.tally))
    assert (report["answers_truncated"], report["verdict"]["level"]) == (1, "flawed")
    (ramp := Ramp(100, limit=10**6)).record(result)
    assert ramp.steps[0].fault == "truncated answers"


def test_a_server_that_never_answered_is_not_said_to_have_stopped():
    result = measurement(endings=())
    result.failure = "it no longer answers (timed out)"
    assert "gave no answer at all" in report_of(result)["verdict"]["text"]


def test_processes_that_share_a_port_are_one_server(tmp_path):
    port = free_port()
    script = f"import socket, time; s = socket.create_server(('127.0.0.1', {port}), reuse_port=True); print(flush=1)"
    command = [sys.executable, "-c", f"{script}; time.sleep(60)"]
    with running(command, tmp_path / "one") as older:
        wait_until((tmp_path / "one").read_text)
        with running(command, tmp_path / "other") as younger:
            wait_until((tmp_path / "other").read_text)
            tree = find_server(Destination(parse_server(f"tcp://127.0.0.1:{port}"), "127.0.0.1"))
            assert {each.pid for each in tree.members()} == {older.pid, younger.pid}
            older.kill()
            older.wait()
            assert tree.alive
    assert not tree.alive


def test_a_resolution_that_was_not_cached_is_no_defect():
    result = measurement()
    result.resolutions = CacheAudit()
    result.resolutions.started[HALF_CLOSE] = result.resolutions.lost[HALF_CLOSE] = 2
    assert (report := report_of(result))["verdict"]["level"] == "allowed"
    assert 'class="lost"' not in render_page([report])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("unbound -d -c unbound.conf", "unbound"),
        ("python3 /home/me/.local/bin/sheetbend serve", "sheetbend"),
        ("python3.13 -P -X dev -m sheetbend serve", "sheetbend"),
        ("python -u /srv/resolver.py -c resolver.conf", "resolver.py"),
        ("python3 -c pass", "python3"),
    ],
)
def test_a_python_program_goes_by_its_own_name(command, name):
    assert program_name(command.split()[0], command.split()) == name


@pytest.mark.parametrize("lingers", [False, True])
async def test_a_slow_reader_loses_what_a_server_that_closes_at_once_had_not_sent(lingers):
    async with Careless(answers_per_session=100, lingers=lingers).listening() as target:
        report = await run(LoadPlan("churn", target, QUESTIONS, 0.01, 1, 1, 1, (SLOW_READER,), pause=1))
    assert report["queries"] == 100
    assert (report["answers_lost"] == 0) == lingers
    assert not any("slow reader" in warning for warning in report["warnings"])


async def test_a_slow_reader_s_pause_is_not_held_against_the_server_and_may_be_too_short():
    async with Careless().listening() as target:
        plan = LoadPlan("churn", replace(target, timeout=0.5), QUESTIONS, 0.01, 1, 1, 1, (SLOW_READER,), pause=0.6)
        report = await run(replace(plan, target=replace(plan.target, late_wait=60)))
    assert report["answers"] == 100
    assert report["answer_ms"]["p1"] < 500
    assert any("--pause must outlast its idle timeout" in warning for warning in report["warnings"])


def test_the_page_fits_a_phone_and_has_a_dark_mode():
    from playwright.sync_api import sync_playwright

    name = "dnsdist at https://dns.example.net:8443/dns-query/with-a-long-path"
    reports = [report_of(measurement(f"{name}{n}", lost={HALF_CLOSE: n, WAIT: n // 2})) for n in range(3)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium", "chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme="dark")
        page.set_content(render_page(reports))
        overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert page.eval_on_selector_all("html, .table", overflowing) == 0
        texts = "all => [...new Set(all.map(each => getComputedStyle(each)[each.ownerSVGElement ? 'fill' : 'color']))]"
        assert page.eval_on_selector_all("p, td, dd, text", texts) == ["rgb(255, 255, 255)"]
        assert page.eval_on_selector("svg rect", "each => getComputedStyle(each).fill") == "rgb(18, 18, 18)"
