"""What the second release stored still opens whole."""

import asyncio
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import sheetbend
from sheetbend.base import durable
from sheetbend.config import store_file
from sheetbend.config.load import load
from sheetbend.console.timeline import Timeline
from sheetbend.console.token import read_token
from sheetbend.control.health.judgement import ServerHealth
from sheetbend.control.history.search import HistoryFilter, search
from sheetbend.control.tls.acme.job import Job
from sheetbend.control.tls.acme.quota import Quota
from sheetbend.control.tls.acme.renewer import Renewer
from sheetbend.node.wiring.environment import Environment
from sheetbend.policy.own_rules import RulesInForce
from tests.sheetbend.test_released_state import NoUpstream

DATA = Path(__file__).parents[1] / "data" / "state-0.2.0"
FACTS = json.loads((DATA / "facts.json").read_text())
THEN = SimpleNamespace(time=lambda: FACTS["saved_at"] + 10, monotonic=lambda: 0)


@pytest.fixture
def folder(tmp_path):
    """The copies have new times, so no list is due for a download."""
    return shutil.copytree(DATA, tmp_path / "copy", copy_function=shutil.copyfile)


async def test_a_server_has_the_cache_the_list_the_rules_the_client_the_certificate_and_the_history(
    folder, monkeypatch
):
    then = Environment(clock=THEN.time, dial=None, exchanges_with=lambda *_: lambda _: NoUpstream())
    monkeypatch.setattr("sheetbend.node.upstream_requests.SYSTEM", then)
    monkeypatch.setattr(Renewer, "_attempt", lambda _: asyncio.Event().wait())  # its authority is gone
    async with sheetbend.Server(folder / "sheetbend.toml") as server:
        await server._plane.rules.resume()
        for name, answered in {"a": True, "good.tracker": True, "ads": False, "games": False}.items():
            assert bool((await server.resolve(f"{name}.example.com")).answer) == answered
        seen = await server.stats()
        assert [(each.name, len(each.id)) for each in server._plane.config.clients] == [("phone", 16)]
    assert (seen["certificate_names"], seen["resolutions"], seen["problems"]) == (["dns.example.net"], 0, [])
    rows = search(folder / "state", HistoryFilter(), 100)
    assert len(rows) == 9 and all(
        new.items() >= old.items() for new, old in zip(rows[4:], FACTS["history"], strict=True)
    )
    assert not durable.recently_set_aside(folder / "state")
    for path in DATA.glob("state/**/*.pem"):
        assert (folder / path.relative_to(DATA)).read_bytes() == path.read_bytes()


async def test_a_start_without_keep_leaves_the_history_as_it_is(folder):
    async with sheetbend.Server({"listen": [], "state_dir": folder / "state"}) as server:
        await server._plane.history.write()
    assert len(search(folder / "state", HistoryFilter(), 100)) == len(FACTS["history"]) == 5


def test_the_token_the_pause_the_charts_and_the_authoritys_wait(folder, monkeypatch):
    state = folder / "state"
    for module in ("console.timeline", "control.tls.acme.quota"):
        monkeypatch.setattr(f"sheetbend.{module}.time", THEN)
    assert read_token(state) == (DATA / "state" / "admin-token").read_text()
    assert RulesInForce.at(store_file.read(state), THEN.time()).is_paused("")
    buckets = Timeline(state, ServerHealth(())).document("week")["buckets"]
    assert [sum(each[field] for each in buckets) for field in ("queries", "blocked")] == [5, 2]
    seconds, failure = Quota(Job.of(load(folder / "sheetbend.toml")).file.parent, ["other.example.net"]).held()
    assert 7100 < seconds < 7200 and "rateLimited" in failure
