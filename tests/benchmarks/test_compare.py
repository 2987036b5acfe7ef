import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import traffic
from benchmarks.compare import check_versions, errors_in
from benchmarks.loads import ask_validated, cost_of
from benchmarks.profiling import summarize_stacks
from benchmarks.publish import BEGIN, ROOT, publish, render, without
from benchmarks.records import idle
from benchmarks.rows import ROWS, checked
from benchmarks.servers import PEERS, SHEETBEND, UNSHARE, Setting
from benchmarks.signed import UNSIGNED_ZONE, SignedUpstream
from benchmarks.tools import UnsoundError, dnsperf, h2load, write_questions, write_urls
from sheetbend.base.errors import UserError
from sheetbend.bench.questions import make_query
from sheetbend.bench.usage import raise_descriptor_limit
from tests.support.programs import need


def results(**rows):
    machine = {"cpu": "Any", "cores": 2, "memory_bytes": 2**30, "system": "Linux"}
    figures = {key: {name: {"cpu_us": cost} for name, cost in costs.items()} for key, costs in rows.items()}
    servers = {name: name for costs in rows.values() for name in costs}
    return {"rounds": 1, "seconds": 1, "machine": machine, "versions": {}, "servers": servers, "rows": figures}


def test_each_build_is_judged_against_the_peer_of_the_row():
    costs = {"sheetbend": 45, "plain": 90, "unbound": 50, "dnsdist": 25}
    text = render(results(doh=costs, miss=costs, h3=costs))
    assert "| 45.0 (1.80x, **missed**) | 90.0 (3.60x, **missed**) | 50.0 | 25.0 | 1x, 0.5x best |" in text
    assert "| Cached, DoH3 | 45.0 (1.80x) | 90.0 (3.60x) | 50.0 | 25.0 |  |" in text
    assert "| 45.0 (0.90x, goal met) | 90.0 (1.80x, met) | 50.0 | 25.0 | 2x, 1x Unbound |" in text


def test_only_endings_with_a_loss_have_a_row():
    def ending(lost):
        return {"answers": 30 - lost, "answers_lost": lost, "resolutions_checked": 30, "resolutions_lost": 0}

    endings = {"sheetbend": {"wait": ending(0), "half-close": ending(0)}}
    endings["unbound"] = {"wait": ending(0), "half-close": ending(3)}
    unaudited = {"resolutions_checked": None, "resolutions_lost": None}
    endings["sheetbend"]["slow-reader"], endings["unbound"]["slow-reader"] = (
        ending(0) | unaudited,
        ending(6) | unaudited,
    )
    losses = {name: {"tls": {"endings": each}} for name, each in endings.items()}
    text = render(results(udp={"sheetbend": 1, "unbound": 1}) | {"losses": losses})
    assert (
        "| --- |\n| DoT half-close | 0 | 10%, 0% |\n| DoT slow-reader | 0 | 20% |\n\nNothing was lost at the other 1 "
        in text
    )


def test_publishing_replaces_only_the_results_and_the_headline(tmp_path):
    (tmp_path / "docs").mkdir()
    page, readme = tmp_path / "docs/benchmarks.md", tmp_path / "README.md"
    shutil.copy(ROOT / "docs/benchmarks.md", page)
    shutil.copy(ROOT / "README.md", readme)
    manual, prose = (
        page.read_text().split(BEGIN)[0],
        [line for line in readme.read_text().splitlines() if not line.startswith("|")],
    )
    publish(results(udp={"sheetbend": 11.1, "unbound": 10}), tmp_path)
    publish(without(results(udp={"sheetbend": 22.2, "old": 33.3, "unbound": 10}), ["old"]), tmp_path)
    assert page.read_text().startswith(manual)
    assert "| Cached, UDP | 22.2 (2.22x, **missed**) | 10.0 |" in page.read_text()
    assert "| 11.1 " not in page.read_text()
    assert "2.22x" in [text.text for text in ElementTree.parse(page.with_suffix(".svg")).iter()]
    assert "| Work | sheetbend |\n| --- | --- |\n| Cached, UDP | 2.22x the best peer |\n\n" in readme.read_text()
    assert [line for line in readme.read_text().splitlines() if not line.startswith("|")] == prose


def test_an_unsound_figure_is_found_and_not_shown_as_a_number():
    found = results(udp={"sheetbend": 1, "unbound": 1})
    found["rows"]["udp"]["unbound"] = {"error": "too few"}
    assert errors_in(found) == ["rows udp unbound: too few"]
    assert "| 1.0 | unsound |" in render(found)


def test_old_peers_are_named_and_not_published(capsys):
    old, new = (PEERS["unbound"]._replace(version=version) for version in ("1.17.1", "1.100.0"))
    check_versions([SHEETBEND, new], publishing=True)
    check_versions([old], publishing=False)
    assert "Unbound 1.17.1 is out of date" in capsys.readouterr().err
    with pytest.raises(UserError, match="out of date"):
        check_versions([old], publishing=True)
    assert "| Unbound 1.26.2 |" in render(
        results(udp={"unbound": 1}) | {"servers": {"unbound": "Unbound"}, "versions": {"Unbound": "1.26.2"}}
    )


def test_a_peer_that_does_not_validate_runs_no_row_with_misses():
    left_out = {key for key, row in ROWS.items() if row.scheme == "udp" and not row.suits(PEERS["dnsdist"])}
    assert left_out == {"zipf-udp", "miss", "miss-unsigned", "cold"}
    assert [name for name, peer in PEERS.items() if ROWS["miss"].suits(peer, quick=True)] == ["unbound"]


def test_a_profile_counts_a_function_with_its_callees_and_alone():
    with_callees, alone = summarize_stacks("main;walk;walk 3\nmain 1\nmain;epoll_pwait (libc.so.6) 9\n").split("\n\n")
    assert with_callees.splitlines()[1:] == ["100.0%  main", " 75.0%  walk"]
    assert alone.splitlines()[1:] == [" 75.0%  walk", " 25.0%  main"]


async def test_sheetbend_validates_the_signed_upstream_and_its_idle_sessions_take_little_memory():
    need("taskset", "util-linux")
    raise_descriptor_limit()
    async with SignedUpstream().serving() as upstream:
        figures = await idle(Setting(upstream, sorted(os.sched_getaffinity(0))), count=400)
        more = await idle(Setting(upstream, sorted(os.sched_getaffinity(0))), count=1200)
    assert upstream.was_asked(make_query("bench.example", "DNSKEY"))
    assert 0 < more["sheetbend"]["bytes"] / 1200 <= min(100 * 1024, 1.5 * figures["sheetbend"]["bytes"] / 400)


def test_the_traffic_is_what_the_rows_say():
    assert len(set(traffic.SHUFFLED)) == 20_000
    first, second, popular = traffic.zipf(0), traffic.zipf(1), set(traffic.EVERY_POPULAR)
    new = [question for question in first + second if question not in popular]
    assert len(new) == len(set(new)) == 4000
    assert {question.split()[1] for question in new} == {"A", "AAAA", "HTTPS"}
    names = Counter(question.split()[0] for question in first)
    assert names[traffic.POPULAR[0]] / names[traffic.POPULAR[3]] == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("name", PEERS)
async def test_a_peer_caches_and_work_that_is_not_what_it_claims_is_refused(name, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    need(name, PEERS[name].package)
    need("dnsperf", "dnsperf")
    need("h2load", "nghttp2-client")
    cores = sorted(os.sched_getaffinity(0))
    async with SignedUpstream().serving() as upstream, Setting(upstream, cores).start(PEERS[name]) as server:
        udp, doh = server.endpoints["udp"], server.endpoints["https"]
        names = write_questions(server.folder / "few", traffic.EVERY_POPULAR[:21])
        with pytest.raises(UnsoundError, match="of 21 queries, and not 0"):
            checked(await cost_of(server, dnsperf(udp, names)), misses=0)
        assert checked(await cost_of(server, dnsperf(udp, names)), misses=0).units == 21
        with pytest.raises(UnsoundError, match="got 0 of 21 queries, and not 21"):
            checked(await cost_of(server, dnsperf(udp, names)), misses=1)

        if PEERS[name].validates:
            assert await ask_validated(server, "udp", ["signed.bench.example"]) == 1
        with pytest.raises(UnsoundError, match="not a validated answer"):
            await ask_validated(server, "udp", [f"www.{UNSIGNED_ZONE}"])

        few = traffic.FEW[:5]
        assert await h2load(write_urls(server.folder / "urls", doh, few), "-n", 5) == 5
        with pytest.raises(UnsoundError):
            await h2load(write_urls(server.folder / "urls", replace(doh, path="/wrong"), few), "-n", 5)


def test_cold_recursion_is_measured_from_outside_for_each_build(tmp_path):
    for program, package in {"nsd": "nsd", "unbound": "unbound", "dnsperf": "dnsperf", "ip": "iproute2"}.items():
        need(program, package)
    need("h2load", "nghttp2-client")
    if len(os.sched_getaffinity(0)) < 2 or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        pytest.skip("it needs two cores, and user and network namespaces")
    also = f"other={sys.executable} -m sheetbend"
    words = ["--rows", "cold", "--rounds", "1", "--servers", "unbound", "--also", also, "--json", tmp_path / "json"]
    done = subprocess.run([sys.executable, "-m", "benchmarks.compare", *words], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr
    figures = json.loads((tmp_path / "json").read_text())["rows"]["cold"]
    assert list(figures) == ["other", "unbound"]
    assert all(figure["cpu_us"] > 0 for figure in figures.values())
