"""The page-wait benchmark: that it notices bad answers, and that sheetbend keeps its limits in it."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import dns.flags
import dns.message
import pytest

from benchmarks.pages import report
from benchmarks.pages.tally import Traffic, figures, query_for
from benchmarks.pages.virtual import EPOCH, Run, Wire
from benchmarks.pages.visits import Lookup
from benchmarks.pages.world import Host, Shape, World
from tests.support.core import rrset
from tests.support.programs import need

SMALL = Shape(seconds=30, pages=60, sites=12, third_parties=6, providers=4, content_networks=2, signed=0.3)


@pytest.mark.parametrize(
    ("asked", "data", "flags", "fault"),
    [
        (10.9, "192.0.2.1", 0, None),
        (11.1, "192.0.2.1", 0, "expired"),
        (1, "192.0.2.2", 0, "wrong"),
        (1, "192.0.2.1", dns.flags.AD, "wrong"),
        (1, "192.0.2.1", 2, "failed"),
    ],
)
def test_bad_answers_are_counted(asked, data, flags, fault):
    reply = dns.message.make_response(dns.message.from_wire(query_for("a.com.", "A")))
    reply.answer, reply.flags = [rrset(f"a.com. 10 A {data}")], dns.flags.QR | flags
    visits = SimpleNamespace(
        waits=[0.1, 0.3], lateness=[0], lookups=[Lookup("a.com.", "A", asked, asked, reply.to_wire())]
    )
    found = figures(visits, Traffic(replies=[(0, reply.to_wire())]), {"a.com.": Host("192.0.2.1", None, False)})
    assert [each for each in ("failed", "wrong", "expired") if found[each]] == [fault] * bool(fault)
    assert found["mean_ms"] == pytest.approx(200)


@pytest.mark.parametrize("mode", report.MODES)
def test_guessing_shortens_the_wait_with_no_bad_answer_and_under_twice_the_queries(mode):
    world = World(7, SMALL, EPOCH)
    guessing, plain = (Run(world, 7, settings).figures(mode) for settings in ("", "[cache]\nprefetch = false"))
    assert guessing["mean_ms"] < plain["mean_ms"]
    assert guessing["queries"] < 2 * plain["queries"]
    assert guessing["answers"] > 500
    assert guessing["failed"] == guessing["wrong"] == guessing["expired"] == 0


def test_no_answer_is_bad_in_a_world_with_every_kind_of_trouble(monkeypatch):
    world, met = World(7, replace(SMALL, broken=1.0), EPOCH), set()
    dial = Wire.__init__
    monkeypatch.setattr(Wire, "__init__", lambda *args: met.add(args[2]) or dial(*args))
    found = Run(world, 7).figures("recursion")
    assert found["failed"] == found["wrong"] == found["expired"] == 0
    stale_glue, expired, moved = (
        {world.servers[address] for address in addresses}
        for addresses in (
            [str(rrset[0]) for (host, _), rrset in world.zones[1].rrsets.items() if host[:2] == (b"a", b"dns7")],
            world._lagging.values(),
            world._closing.values(),
        )
    )
    assert met & stale_glue and met & expired and met & moved and met & {server.later for server in moved}


def test_a_short_real_run_can_be_published(tmp_path):
    for program, package in (("nsd", "nsd"), ("unbound", "unbound"), ("ip", "iproute2"), ("unshare", "util-linux")):
        need(program, package)
    command = [sys.executable, "-m", "benchmarks.pages", "--seconds", "1", "--resolvers", "sheetbend"]
    command += ["--modes", "forwarding"]
    run = subprocess.run([*command, "--json", tmp_path / "run.json"], capture_output=True, text=True, cwd=report.ROOT)
    if "needs user and network namespaces" in run.stderr:
        pytest.skip("this system allows no user and network namespaces")
    assert run.returncode == 0, run.stderr
    results = json.loads((tmp_path / "run.json").read_text())
    found = results["modes"]["forwarding"]["sheetbend"]
    assert found["mean_ms"] > 25 and found["queries"] and not found["wrong"]
    (tmp_path / "docs").mkdir()
    for page in ("README.md", "docs/benchmarks.md"):
        (tmp_path / page).write_text((report.ROOT / page).read_text())
    report.publish(results, tmp_path)
    assert report.headline(results) in (tmp_path / "README.md").read_text()
    assert report.render(results) in (tmp_path / "docs/benchmarks.md").read_text()
