"""The benchmark sees losses where there are some, and only there."""

import asyncio
import errno
import ssl
import time
from dataclasses import replace

import dns.message
import dns.rcode
import pytest

from benchmarks.configs import write_certificate
from sheetbend.bench.audit import audit_resolutions
from sheetbend.bench.churn import ChurnDriver
from sheetbend.bench.clients.dialer import CONNECTIONS
from sheetbend.bench.clients.session import UNLIMITED, BenchConnection
from sheetbend.bench.load import LoadDriver
from sheetbend.bench.measure import Measurement
from sheetbend.bench.plan import ENDINGS, ClientEnding, Destination, LoadPlan
from sheetbend.bench.questions import make_query
from sheetbend.bench.report import build_report
from sheetbend.bench.upstream import BuiltinUpstream
from tests.support import virtual
from tests.support.careless import Careless
from transports.endpoint import parse_server

QUESTIONS = (make_query("example.com"),)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """However slow the machine, all that a rate calls for is started, so the counts are exact."""
    monkeypatch.setattr("sheetbend.bench.driver.GRACE", 60)


def six_sessions(target, **options):
    return LoadPlan("churn", target, QUESTIONS, seconds=0.125, concurrency=6, queries=3, rate=48, **options)


async def report_of(plan, upstream=None):
    driver = (ChurnDriver if plan.kind == "churn" else LoadDriver)(plan, 0)
    await driver.prepare()
    tally = await driver.run()
    resolutions = upstream and await audit_resolutions(tally, upstream, plan.target)
    return build_report(Measurement(plan, tally, [], resolutions))


def column(report, key):
    return {ending: counts[key] for ending, counts in report["endings"].items()}


@pytest.mark.parametrize(("drops", "lost"), [(True, 6), (False, 0)])
async def test_answers_dropped_at_a_half_close_are_lost_and_those_after_an_abort_are_not(drops, lost):
    async with Careless(delay=0.4, drops=drops).listening() as target:
        report = await report_of(six_sessions(target, endings=ENDINGS["tcp"]))
    assert column(report, "answers_lost") == {"wait": 0, "half-close": lost, "abort": 0}
    assert column(report, "answers") == {"wait": 6, "half-close": 6 - lost, "abort": 0}
    assert column(report, "answers_abandoned") == {"wait": 0, "half-close": 0, "abort": 6}
    assert (report["sessions"], report["queries"], report["answers_lost"]) == (6, 18, lost)
    assert report["errors"] == ({"answer lost: closed by the server": 6} if drops else {})


async def test_the_standard_library_tls_server_loses_answers_at_both_closes(tmp_path):
    write_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    async with Careless(delay=0.4, drops=True).listening(context) as target:
        report = await report_of(six_sessions(target, endings=ENDINGS["tls"][:3]))
    assert column(report, "answers_lost") == {"wait": 0, "half-close": 6, "close_notify": 6}


@pytest.mark.parametrize(("drops", "lost"), [(True, 6), (False, 0)])
async def test_resolutions_that_end_with_their_session_are_lost(drops, lost):
    async with (
        BuiltinUpstream(1).serving() as upstream,
        Careless(drops=drops, upstream=upstream.port).listening() as target,
    ):
        report = await report_of(six_sessions(target, endings=ENDINGS["tcp"], fresh=1, patience=0.35), upstream)
    assert column(report, "resolutions_checked") == {"wait": 6, "half-close": 6, "abort": 6}
    assert column(report, "resolutions_lost") == {"wait": 0, "half-close": lost, "abort": lost}


async def test_an_answer_to_another_question_is_no_answer():
    def spoil(response):
        response.question = dns.message.make_query("example.org", "A").question

    async with Careless(spoil=spoil).listening() as target:
        report = await report_of(six_sessions(target))
    assert report["errors"] == {"answer lost: not an answer to the question": 18}


async def test_an_error_is_an_answer_with_a_warning():
    async with Careless(spoil=lambda response: response.set_rcode(dns.rcode.SERVFAIL)).listening() as target:
        report = await report_of(six_sessions(target))
    assert (report["answers_lost"], report["rcodes"]) == (0, {"SERVFAIL": 18})
    assert any("18 answers were errors" in warning for warning in report["warnings"])


@pytest.mark.parametrize("kind", ["churn", "load"])
async def test_silence_is_a_loss(kind):
    async with Careless(delay=60, drops=True).listening() as target:
        report = await report_of(LoadPlan(kind, replace(target, timeout=0.3), QUESTIONS, 0.05, 2, 1, rate=40))
    assert report["errors"] == {"answer lost: timed out": 2}


@pytest.mark.parametrize("kind", ["churn", "load"])
@pytest.mark.parametrize(("late", "usual"), [(60, 0.001), (20, 0.001), (1, 1)], ids=["lost", "a straggler", "far away"])
def test_the_wait_for_answers_is_not_in_the_rate(kind, late, usual, monkeypatch):
    """500 a second for 3 s, in virtual time, with clients that need no server."""

    class Instant(BenchConnection):
        sent, limit = 0, UNLIMITED

        def __init__(self, owner, peer):
            super().__init__(owner)
            self.loop.call_soon(self.established)

        def transmit(self, query):
            key = Instant.sent = Instant.sent + 1
            self.loop.call_later(late if key == 1400 else usual, self.replied, key, b"\0\0\x81" + query[3:])
            return key

        flush = close = abandon = lambda *_: None

    async def run():
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", asyncio.get_running_loop().time)
            return await report_of(LoadPlan(kind, target, QUESTIONS, 3, 600 if usual == 1 else 10, 1, rate=500))

    target = Destination(parse_server("udp://127.0.0.1:1"), "127.0.0.1", timeout=30)
    monkeypatch.setitem(CONNECTIONS, "udp", Instant)
    report = virtual.run(run())
    assert report["answers_lost"] == (late == 60)
    assert report["answers_per_second"] == pytest.approx(500, rel=0.01)


@pytest.mark.parametrize("kind", ["churn", "load"])
async def test_a_stall_shows_in_all_the_work_that_it_delayed(kind):
    """One at a time, only the first would be slow if latency counted from the send."""
    server = Careless()
    async with server.listening() as target:
        driver = (ChurnDriver if kind == "churn" else LoadDriver)(
            LoadPlan(kind, target, QUESTIONS, 0.125, 1, 1, rate=160), 0
        )
        await driver.prepare()
        server.stalled_until = time.monotonic() + 0.6
        tally = await driver.run()
    assert tally.answered.total() == 20
    assert tally.answer.milliseconds(1) > 300


async def test_a_rate_that_is_out_of_reach_ends_on_time_and_says_so(monkeypatch):
    monkeypatch.setattr("sheetbend.bench.driver.GRACE", 0.2)
    async with Careless(delay=0.05).listening() as target:
        report = await report_of(LoadPlan("churn", target, QUESTIONS, 0.25, 1, 1, rate=4_000_000))
    assert report["sessions"] + report["client"]["missed"] == 1_000_000
    assert any("rate was not reached" in warning for warning in report["warnings"])


async def test_load_replaces_a_session_that_the_server_ends():
    async with Careless(answers_per_session=2).listening() as target:
        report = await report_of(LoadPlan("load", target, QUESTIONS, 0.5, 1, 1, rate=16))
    assert report["queries"] == 8
    assert report["sessions"] >= 3


async def test_running_out_of_ports_is_named(monkeypatch):
    async def no_port(*_):
        raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    async with Careless().listening() as target:
        monkeypatch.setattr(asyncio.get_running_loop(), "create_connection", no_port)
        report = await report_of(six_sessions(target))
    assert (report["sessions"], report["errors"]) == (0, {"client out of ports": 6})
    assert any("ran out of ports 6 times" in warning for warning in report["warnings"])


async def test_a_busy_client_is_named(monkeypatch):
    monkeypatch.setattr("sheetbend.bench.driver.busy_seconds", time.monotonic)
    async with Careless().listening() as target:
        report = await report_of(six_sessions(target, endings=(ClientEnding.WAIT,)))
    assert report["client"]["bottleneck"]
    assert "The client was the bottleneck" in report["warnings"][0]
