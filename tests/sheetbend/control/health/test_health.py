import asyncio
import logging
import os
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import dns.message
import dns.rcode
import pytest
from cryptography import x509

import sheetbend
from sheetbend.base.errors import UserError
from sheetbend.control.health.conditions import CONDITIONS
from sheetbend.control.health.judgement import ServerHealth
from sheetbend.control.tls.problems import expiry
from tests.support.programs import PATIENCE, free_port, wait_until
from tests.support.server import Server
from tests.support.service import stats
from tests.support.upstream import Upstream, standard_reply


def forwarding(*upstreams, **keys):
    zone = {"zone": ".", "upstreams": [each.url for each in upstreams], "dnssec": False}
    return {"listen": [], "forward": [zone], **keys}


def declining(rcode):
    def reply(query):
        response = dns.message.make_response(query, recursion_available=True)
        response.set_rcode(rcode)
        return response

    return reply


async def ask_until(server, condition):
    """Asks new names of one domain, without waiting for them, until the stats meet the condition."""
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as asking:
        while not condition(seen := await server.stats()):
            asking.create_task(server.resolve(f"{os.urandom(4).hex()}.example.com"))
            await asyncio.sleep(0.2)
    return seen


def states(seen):
    return [each["state"] for each in seen["upstreams"]]


@pytest.mark.parametrize(
    ("reply", "state"),
    [(lambda _: None, "down"), (declining(dns.rcode.REFUSED), "refusing"), (declining(dns.rcode.SERVFAIL), "refusing")],
)
async def test_an_outage_is_failing_until_it_ends(upstream, reply, state, caplog):
    caplog.set_level(logging.INFO, "sheetbend")
    async with sheetbend.Server(forwarding(upstream, limits={"resolution_time": 2})) as server:
        seen = await server.stats()
        assert (seen["health"], seen["problems"], states(seen)) == ("ok", [], ["unknown"])
        upstream.reply = reply
        seen = await ask_until(server, lambda seen: seen["health"] == "failing" and states(seen) == [state])
        assert "no upstream works" in seen["problems"][0]
        assert "`sheetbend portal`" in seen["problems"][0]
        assert upstream.url in seen["problems"][1]
        assert "example.com" not in str(seen)
        upstream.reply = standard_reply
        await ask_until(server, lambda seen: seen["health"] == "ok" and states(seen) == ["up"])
    assert "health is failing" in caplog.text
    assert "health is ok" in caplog.text


async def test_one_bad_upstream_of_two_only_degrades(upstream):
    upstream.reply = declining(dns.rcode.REFUSED)
    with Upstream() as spare:
        async with sheetbend.Server(forwarding(upstream, spare)) as server:
            seen = await ask_until(server, lambda seen: states(seen) == ["refusing", "up"])
    assert (seen["health"], len(seen["problems"])) == ("degraded", 1)


async def test_a_broken_domain_is_no_problem_and_its_cached_failure_is_no_hit(upstream):
    fail = declining(dns.rcode.SERVFAIL)
    upstream.reply = lambda query: (fail if "broken" in str(query.question[0].name) else standard_reply)(query)
    async with sheetbend.Server(forwarding(upstream)) as server:
        await server.resolve("example.com")
        for number in range(30):
            assert (await server.resolve(f"{number % 10}.broken.com")).rcode() == dns.rcode.SERVFAIL
        seen = await server.stats()
    assert (seen["health"], seen["cache_hits"], seen["answers_by_verdict"]["failed"]) == ("ok", 0, 30)


async def test_lists_and_a_failed_reload(tmp_path, upstream):
    (tmp_path / "ads").write_text("ads.example.com\n")
    (tmp_path / "page").write_text("<html>\n")
    url = f"https://127.0.0.1:{free_port()}/secret-account/list"

    def config(*lists):
        return forwarding(upstream, local={"blocklists": [str(tmp_path / "ads"), *map(str, lists)]})

    async with sheetbend.Server(config(tmp_path / "page", url)) as server:
        await server.resolve("ads.example.com")
        seen = await ask_until(server, lambda seen: "cannot be downloaded" in str(seen["problems"]))
        assert [(each["rules"], each["hits"]) for each in seen["lists"]] == [(1, 1), (0, 0), (0, 0)]
        assert seen["health"] == "degraded"
        assert sorted("no usable rule" in text for text in seen["problems"]) == [False, True]
        assert "secret" not in str(seen)
        await server.reload(config())
        assert (await server.stats())["health"] == "ok"
        with pytest.raises(UserError):
            await server.reload(config(tmp_path / "missing"))
        assert "reload failed" in (await server.stats())["problems"][0]
        await server.reload(config())
        assert (await server.stats())["health"] == "ok"


def test_a_replaced_worker_and_the_drain(tmp_path, upstream):
    with Server(tmp_path, upstream.url) as server:
        os.kill(stats(server)["worker_pids"][0], signal.SIGKILL)
        wait_until(lambda: "was replaced" in server.log)
        wait_until(lambda: stats(server)["workers"])
    assert "health is degraded: The server is stopping" in server.log


@pytest.mark.parametrize(
    ("life", "left", "failing"),
    [(90, 15, []), (90, 13, [False]), (6, 2.5, []), (6, 1.5, [False]), (1, 0.9, [False]), (90, -1, [True])],
)
def test_a_certificate_near_its_end(life, left, failing):
    now = datetime.now(UTC)
    end = now + timedelta(days=left)
    certificate = SimpleNamespace(
        subject=x509.Name([]), not_valid_before_utc=end - timedelta(days=life), not_valid_after_utc=end
    )
    assert [problem.failing for problem in expiry(certificate, now)] == failing


@pytest.mark.parametrize(
    ("answers", "failures", "state", "words"),
    [
        (0, {("unreachable", "1"): 1}, "failing", "may block port 53; try --forward"),
        (0, {("untrusted", "1"): 1}, "failing", "DNSSEC"),
        (0, {("bogus", str(n)): 1 for n in range(6)}, "failing", "DNSSEC"),
        (0, {("bogus", str(n)): 1 for n in range(3)}, "ok", ""),
        (0, {("failed", str(n)): 1 for n in range(3)}, "failing", "do not resolve"),
        (0, {("failed", "1"): 100}, "ok", ""),
        (10, {("failed", str(n)): 2 for n in range(5)}, "degraded", "often fail"),
        (100, {("failed", str(n)): 1 for n in range(5)}, "ok", ""),
    ],
)
def test_what_failed_resolutions_mean_and_that_it_passes(answers, failures, state, words):
    health, metrics, answered = (
        ServerHealth(CONDITIONS),
        Counter({("workers",): 1}),
        ("resolution_outcomes", ".", "answered"),
    )
    for second in range(10):
        health.judge(metrics.copy(), second)
        metrics.update({answered: answers} | {("failed_domains", ".", *key): n for key, n in failures.items()})
    assert health.state == state
    assert words in "".join(health.problems)
    for second in range(10, 20):
        metrics[answered] += 5
        health.judge(metrics.copy(), second)
    assert health.state == "ok"
