import os
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks.compare import errors_in
from benchmarks.publish import BEGIN, ROOT, publish, render
from benchmarks.rows import NAMES, cost_of
from benchmarks.servers import PEERS, start
from benchmarks.tools import UnsoundError, dnsperf, h2load, write_names, write_urls
from sheetbend.bench.upstream import running_upstream
from tests.support.programs import need


def results(**rows):
    machine = {"cpu": "Any", "cores": 2, "memory_bytes": 2**30, "system": "Linux"}
    figures = {key: {name: {"cpu_us": cost} for name, cost in costs.items()} for key, costs in rows.items()}
    return {"rounds": 1, "seconds": 1, "machine": machine, "versions": {}, "rows": figures}


def test_each_target_is_judged_against_its_own_peer():
    text = render(results(doh={"sheetbend": 150, "unbound": 30, "kresd": 50, "dnsdist": 20}))
    assert "| 4x Knot Resolver: met, **3.00x** | 1x the best peer: not met, **7.50x** |" in text


def test_publishing_replaces_only_the_results(tmp_path):
    page = tmp_path / "benchmarks.md"
    shutil.copy(ROOT / "docs/benchmarks.md", page)
    manual = page.read_text().split(BEGIN)[0]
    publish(results(udp={"sheetbend": 11.1, "unbound": 10}), tmp_path)
    publish(results(udp={"sheetbend": 22.2, "unbound": 10}), tmp_path)
    assert page.read_text().startswith(manual)
    assert "| 22.2 |" in page.read_text()
    assert "| 11.1 |" not in page.read_text()
    assert "2.22x" in [text.text for text in ElementTree.parse(tmp_path / "benchmarks.svg").iter()]


def test_an_unsound_figure_is_found_and_not_shown_as_a_number():
    found = results(udp={"sheetbend": 1, "unbound": 1})
    found["rows"]["udp"]["unbound"] = {"error": "too few"}
    assert errors_in(found) == ["rows udp unbound: too few"]
    assert "| 1.0 | unsound |" in render(found)


@pytest.mark.parametrize("name", PEERS)
async def test_a_peer_caches_and_work_that_is_not_what_it_claims_is_refused(name, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")
    need(name, PEERS[name].package)
    need("dnsperf", "dnsperf")
    need("h2load", "nghttp2-client")
    async with running_upstream(0) as upstream, start(name, upstream, sorted(os.sched_getaffinity(0))) as server:
        udp, doh = server.endpoints["udp"], server.endpoints["https"]
        names = write_names(server.folder / "few", NAMES[1:21])
        with pytest.raises(UnsoundError, match="for 20 cache hits"):
            await cost_of(server, dnsperf(udp, names, "-n", 1))
        assert (await cost_of(server, dnsperf(udp, names, "-n", 1))).units == 20
        with pytest.raises(UnsoundError, match="for 20 cache misses"):
            await cost_of(server, dnsperf(udp, names, "-n", 1), hits=False)

        assert await h2load(write_urls(server.folder / "urls", doh, NAMES[:5]), "-n", 5) == 5
        with pytest.raises(UnsoundError):
            await h2load(write_urls(server.folder / "urls", replace(doh, path="/wrong"), NAMES[:5]), "-n", 5)
