import json
import plistlib
import re
import time
from base64 import urlsafe_b64encode
from collections import Counter
from types import SimpleNamespace
from urllib.parse import urlencode

import dns.rcode
import pytest

from sheetbend.config import host_network
from sheetbend.config.fields import parse_url
from sheetbend.config.load import load
from sheetbend.console import upstreams
from sheetbend.console.api import Api
from sheetbend.console.connecting import _key
from sheetbend.console.timeline import Timeline
from sheetbend.control.devices.target import SetupTarget
from sheetbend.control.health.judgement import ServerHealth
from tests.support.programs import free_port, running, wait_until
from tests.support.server import SHEETBEND, Server
from tests.support.service import command, fetch
from tests.support.settings_api import household
from tests.support.upstream import Upstream, address_of

OPEN = ("/", "/stats.json", "/metrics", "/timeline.json", "/sessions.json", "/healthz", "/readyz")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Started with --console. Its middleware tells which modules the worker has."""
    folder, port = tmp_path_factory.mktemp("api"), free_port()
    (folder / "probe.py").write_text(
        "import pathlib, sys\nasync def probe(request, call_next):\n"
        f"    pathlib.Path({str(folder / 'modules')!r}).write_text(' '.join(sys.modules))\n"
        "    return await call_next(request)\n"
    )
    tables = f"[admin]\nlisten = '127.0.0.1:{port}'\n[[middleware]]\ncall = 'probe.py:probe'\nzones = ['localhost']"
    with Upstream() as upstream:
        server = Server(folder, upstream.url, ("udp", "https"), tables=tables)
        server.config.write_text(
            server.config.read_text().replace(server.url("https"), server.url("https") + "/s3cret")
        )
        with running([*SHEETBEND, "serve", "--config", server.config, "--console"], folder / "log"):
            server.token = wait_until(lambda: re.search(rf"http://127.0.0.1:{port}/#token=(\w+)", server.log))[1]
            server.admin = port
            yield server
        assert "Traceback" not in server.log


def api(server, path, method="GET", **given):
    status, text = fetch(
        server.admin, f"/api/{path}?{urlencode(given)}", method, Authorization=f"Bearer {server.token}"
    )
    return status, json.loads(text)


def test_the_flag_gives_a_day_of_history_and_keeps_the_framework_from_the_workers(server):
    assert api(server, "frame")[1]["keep"] == 86400
    assert str(load(None, console=True).admin.listen) == "http://127.0.0.1:8080"
    server.ask("localhost")
    in_the_worker = set((server.folder / "modules").read_text().split())
    assert not {"starlette", "uvicorn", "sheetbend.console.listener"} & in_the_worker


def test_names_need_the_token_and_the_open_routes_show_none(server):
    server.ask("private.example.com")
    status, rows = api(server, "history", name="PRIVATE")
    assert (status, [row["name"] for row in rows]) == (200, ["private.example.com."])
    assert rows == json.loads(server.command("history", "--json", "--name", "private").stdout)
    assert ["private.example.com.", 1] in api(server, "top", span="day")[1]["names"]
    api(server, "block", "POST", name="private.example.com")
    for path in OPEN:
        status, text = fetch(server.admin, path)
        assert status == 200
        assert not re.search(f"private|s3cret|{server.token}", text), path
    api(server, "undo", "POST")


@pytest.mark.parametrize("pasted", ["nas.home.arpa?x=1", "nas.home.arpa#top", "https://me@nas.home.arpa/a.arpa"])
def test_a_pasted_link_is_tried_as_its_host(server, pasted):
    assert api(server, "explain", "POST", name=pasted)[1]["row"]["name"] == "nas.home.arpa."


def test_every_route_is_guarded(server):
    class Anything:
        def __getattr__(self, _):
            return self

    routes = [key.split()[::-1] for key in Api(Anything(), None).handlers()]
    right = {"Authorization": f"Bearer {server.token}"}
    for path, method in [*routes, ("/unknown", "GET")]:
        for headers, status in (
            ({}, 401),
            ({"Authorization": "Bearer"}, 401),
            ({"Authorization": f"Bearer {server.token[:-1]}\xe9"}, 401),
            ({"Cookie": f"token={server.token}"}, 401),
            (right | {"Origin": "http://evil.example"}, 403),
            (right | {"Origin": "http://127.0.0.1:1"}, 403),
            (right | {"Origin": "null"}, 403),
            (right | {"Sec-Fetch-Site": "cross-site"}, 403),
            (right | {"Host": "evil.example"}, 403),
        ):
            assert fetch(server.admin, f"/api{path}?token={server.token}", method, **headers)[0] == status
    assert {fetch(server.admin, path)[0] for path in ("//api/history", "/%61pi/history", "/x/../api/history")} <= {
        401,
        404,
    }
    assert fetch(server.admin, "/api/pause?seconds=5", **right)[0] == 405
    assert fetch(server.admin, "/api/rules", Origin=f"http://127.0.0.1:{server.admin}", **right) == (200, "[]")


def test_steering_explaining_and_erasing(server):
    assert api(server, "block", "POST", name="steered.example.com")[0] == 200
    assert server.ask("steered.example.com").rcode() == dns.rcode.NXDOMAIN
    assert "blocked" in api(server, "explain", "POST", name="steered.example.com")[1]["paragraphs"][0]["text"]
    api(server, "pause", "POST", seconds=600)
    assert server.ask("steered.example.com").answer
    api(server, "resume", "POST")
    api(server, "undo", "POST", name="steered.example.com")
    assert api(server, "rules") == (200, [])
    traced = api(server, "trace", "POST", name="steered.example.com")[1]
    assert (traced["rcode"], len(traced["answer"]), bool(traced["steps"])) == ("NOERROR", 1, True)
    assert api(server, "history", "DELETE")[0] == 200
    assert api(server, "history") == (200, [])


@pytest.mark.parametrize(
    ("path", "method", "given"),
    [
        *(("history", "GET", {key: "9" * 5000}) for key in ("limit", "before", "name", "since", "verdict")),
        ("history", "GET", {"limit": 0}),
        ("timeline", "GET", {"span": "year"}),
        ("pause", "POST", {"seconds": "soon"}),
        ("block", "POST", {"name": "<b>'%"}),
        ("explain", "POST", {"name": "a..b"}),
        ("explain", "POST", {"name": "example.com", "client": "nobody"}),
        ("trace", "POST", {"name": "example.com", "type": "AXFR"}),
        ("setup", "GET", {"kind": "apple", "address": "here"}),
        ("setup", "GET", {"kind": "android"}),
    ],
)
def test_bad_input_gets_a_sentence(server, path, method, given):
    status, body = api(server, path, method, **given)
    assert (status, list(body)) == (400, ["error"])


def test_a_device_gets_what_setup_prints_and_downloads_without_the_token(server):
    _, recipe = api(server, "setup", kind="apple")
    assert recipe["text"] == server.command("setup", "apple").stdout
    profile, authority = (fetch(server.admin, f"/{link}")[1] for link in recipe["downloads"].values())
    assert plistlib.loads(profile.encode())["PayloadType"] == "Configuration"
    assert authority.strip() == server.ca_file.read_text().strip()
    assert recipe["image"] is None  # no phone could follow a link to loopback
    assert api(server, "setup", kind="firefox")[1]["image"].startswith("data:image/svg+xml")
    subject, signature = recipe["downloads"]["sheetbend.mobileconfig"].split("/")[1].split(".")
    expired = _key(SetupTarget(load(server.config)), int(time.time()) - 1, server.token)
    later = urlsafe_b64encode(json.dumps([2**40, "", ""]).encode()).decode()
    for key in ("guess", subject, f"{subject}.{signature[::-1]}", f"{later}.{signature}", expired, "%C3%A9.x"):
        assert fetch(server.admin, f"/download/{key}/sheetbend.mobileconfig")[0] == 404
    assert fetch(server.admin, f"/download/{subject}.{signature}/ca-key.pem")[0] == 404


def test_removing_the_token_and_reloading_changes_it(server):
    file = server.folder / "state" / "admin-token"
    assert (file.read_text(), file.stat().st_mode & 0o777) == (server.token, 0o600)
    file.unlink()
    command(server, "reload")
    assert api(server, "rules")[0] == 401
    server.token = file.read_text()
    assert api(server, "rules")[0] == 200


async def test_the_timeline_has_a_gap_where_no_server_ran(tmp_path, monkeypatch):
    for now, blocked in (1000, 3), (1600, 5):
        health = ServerHealth(())
        timeline = Timeline(tmp_path, health)
        health.judge(Counter({("answers", "blocked"): blocked, ("answers", "cached"): 10}), 0)
        monkeypatch.setattr("sheetbend.console.timeline.time.time", lambda now=now: now)
        buckets = timeline.document("hour")["buckets"]
        await timeline.save()
    assert [(each["start"], each["queries"], each["blocked"]) for each in buckets] == [(990, 13, 3), (1590, 15, 5)]
    (tmp_path / "timeline.json").write_text('{"version": 1, "hour": [')
    assert len(Timeline(tmp_path, health).document("week")["buckets"]) == 1


async def test_the_timeline_notes_a_stop_and_a_sleep_that_are_shorter_than_a_bucket(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetbend.console.timeline.time.time", lambda: now)
    for moments in (1020, 1022), (1025, 1027, 1035, 1037):
        now = moments[0]
        timeline = Timeline(tmp_path, ServerHealth(()))
        for now in moments:
            timeline.sample(now)
        await timeline.save()
    assert timeline.document("hour")["gaps"] == [(1022, 1025), (1027, 1035)]


async def test_an_upstream_that_has_not_answered_lately_is_not_shown_as_up():
    async def stats():
        return {"upstreams": [{"zone": ".", "upstream": name, "state": "up"} for name in ("first", "spare")]}

    health = ServerHealth(())
    for now, first, spare in (0, 0, 0), (1, 0, 1), (20, 1, 1):
        answers = {("upstream_answers", ".", "first"): first, ("upstream_answers", ".", "spare"): spare}
        health.judge(Counter(answers), now)
    rows = await upstreams.states(SimpleNamespace(health=health, status=SimpleNamespace(stats=stats)))
    assert [row["state"] for row in rows] == ["up", "idle"]


@pytest.mark.parametrize("route", ["probe", "trace"])
async def test_the_upstream_system_is_tried_at_the_networks_resolver(tmp_path, upstream, monkeypatch, route):
    monkeypatch.setattr(host_network, "system_resolvers", lambda _: (parse_url(upstream.url),))
    async with household(tmp_path, forward=[{"upstreams": ["system"], "dnssec": False}]) as home:
        reply = await home.post(route, name="site.example")
        if route == "probe":
            (listed,) = await home.call("GET", "upstreams")
            assert [(row["upstream"], row["state"]) for row in reply] == [(listed["upstream"], "up")]
        else:
            assert [record["data"] for record in reply["answer"]] == [address_of("site.example")]
