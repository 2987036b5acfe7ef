"""Timed rules, services, pauses, and the server's verdicts on them."""

import asyncio
import time
from datetime import datetime

import pytest

from resolver.wire.names import host_name
from sheetbend.config.services import SERVICES
from sheetbend.config.stored import OwnRule, Pause
from sheetbend.control.settings import store
from tests.support.programs import PATIENCE
from tests.support.settings_api import household

KID = "10.1.0.30"
LOCAL = {
    "groups": [{"name": "kids", "networks": ["10.1.0.0/16"], "safe_search": True}],
    "records": ["nas.lan A 10.0.0.5"],
}


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("between", "moments"),
    [
        ("21:00-7:00", {"2027-01-04T20:59:59+01": 0, "2027-01-04T21:00+01": 1, "2027-01-05T00:00+01": 1}),
        ("21:00-07:00", {"2027-01-05T06:59:59+01": 1, "2027-01-05T07:00+01": 0}),
        ("21:00-07:00", {"2027-03-27T21:00+01": 1, "2027-03-28T06:59+02": 1, "2027-03-28T07:00+02": 0}),
        ("21:00-07:00", {"2027-10-30T20:59+02": 0, "2027-10-31T06:59+01": 1, "2027-10-31T07:00+01": 0}),
        ("02:30-04:00", {"2027-03-28T01:59+01": 0, "2027-03-28T03:00+02": 1}),  # 02:30 is skipped that night
        ("02:00-03:00", {"2027-10-31T02:30+02": 1, "2027-10-31T02:30+01": 1, "2027-10-31T03:00+01": 0}),
        ("18:00-24:00", {"2027-01-04T23:59+01": 1, "2027-01-05T00:00+01": 0}),
    ],
)
def test_daily_times_follow_the_wall_clock(berlin, between, moments):
    rule = OwnRule(name="a.example", action="block", between=between)
    assert {moment: rule.holds(at(moment)) for moment in moments} == moments


def test_a_clock_that_is_set_back_stretches_no_rule_and_no_pause():
    rule, pause = OwnRule(name="a", action="allow", time=10**6, until=10**6 + 300), Pause(began=10**6, ends=10**6 + 300)
    for timed in rule, pause:
        assert [timed.holds(now) for now in (10**6 - 5, 10**6 + 299, 10**6 + 300, 5)] == [1, 1, 0, 0]


async def test_cached_names_follow_the_clock_through_sleeps_and_restarts(tmp_path, upstream, berlin, monkeypatch):
    now = at("2027-01-04T20:00+01")
    monkeypatch.setattr(store, "wall_clock", lambda: now)
    monkeypatch.setattr(store, "LOOK_SECONDS", 0.01)

    async def until_blocked(wanted):
        async with asyncio.timeout(PATIENCE):
            while await home.blocks("www.tiktok.com", KID) != wanted:  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    async with household(tmp_path, upstream, local=LOCAL) as home:
        assert not await home.blocks("www.tiktok.com", KID)
        reply = await home.post("block", service="TikTok", group="kids", between="21:00-07:00")
        assert reply["message"] == "blocked TikTok for the group kids daily from 21:00 to 07:00"
        assert (reply["effective"], reply["notes"]) == (False, ["the rule holds from 21:00 to 07:00, so not just now"])
        now = at("2027-01-04T23:00+01")  # as after a sleep, in which the loop's own clock stood still
        await until_blocked(True)
        assert await home.blocks("x.tiktokcdn.com", KID) and not await home.blocks("www.tiktok.com")
        reply = await home.post("allow", service="tiktok", group="kids", **{"for": "30m"})
        assert reply["effective"] and reply["message"].endswith("until 2027-01-04 23:30:00 CET")
        assert not await home.blocks("www.tiktok.com", KID)
        assert upstream.asked["www.tiktok.com."] == 1
    async with household(tmp_path, upstream, local=LOCAL) as home:
        assert not await home.blocks("www.tiktok.com", KID)
        now += 1800
        await until_blocked(True)
        assert list(await home.show("rules")) == ["service:tiktok/kids/21:00-07:00"]
        assert await home.call("GET", "clock") == {"time": now, "zone": "CET", "utc_offset": 3600}
    now = at("2027-01-05T07:00+01")
    async with household(tmp_path, upstream, local=LOCAL) as home:
        assert not await home.blocks("www.tiktok.com", KID)


async def test_the_reply_says_when_another_rule_still_wins(tmp_path, upstream):
    async with household(tmp_path, upstream, local=LOCAL) as home:
        await home.post("block", name="shop.example", group="kids")
        reply = await home.post("allow", name="www.shop.example", client=KID)
        assert await home.blocks("www.shop.example", KID)
        assert (reply["effective"], reply["verdict"]["own_rule"]) == (False, "shop.example/kids")
        assert reply["notes"] == [
            "www.shop.example is still blocked for the group kids, "
            "by your rule to block shop.example for the group kids"
        ]
        assert (await home.post("allow", name="www.shop.example", group="kids"))["effective"]
        assert "is still allowed for the group kids" in (await home.post("block", name="www.shop.example"))["notes"][0]
        assert "safe_search" in (await home.post("allow", name="www.bing.com"))["notes"][0]
        assert "answered here" in (await home.post("block", name="nas.lan"))["notes"][0]
        assert "--service" in (await home.post("block", name="youtube"))["notes"][0]
        await home.post("allow", name="b.example", **{"for": "1h"})
        assert (await home.post("block", name="b.example"))["effective"] and await home.blocks("b.example")

        await home.post("pause", seconds=600)
        assert (await home.post("block", name="c.example"))["notes"] == ["c.example is not blocked: blocking is paused"]
        await home.post("resume", group="kids")
        assert await home.blocks("c.example", KID) and not await home.blocks("c.example")
        assert (await home.show("groups"))["kids"]["paused_until"] is None
        await home.post("pause", seconds=600)
        assert not await home.blocks("c.example", KID)


async def test_verdicts_on_old_rows_follow_the_rules_and_groups_of_now(tmp_path, upstream):
    (tmp_path / "ads").write_text("||ads.example^\n||typed.example^$dnstype=TXT")
    async with household(tmp_path, upstream, local=LOCAL | {"blocklists": [tmp_path / "ads"]}) as home:
        await home.post("allow", name="ok.ads.example")
        await home.post("block", service="roblox", group="kids")
        await home.add("devices", name="phone", id=True, group="kids")
        rows = [
            ({"name": "x.ads.example.", "client": "10.0.0.1"}, "blocked"),
            ({"name": "ok.ads.example.", "verdict": "blocked"}, "allowed"),
            ({"name": "shop.example.", "alias": "t.ads.example."}, "blocked"),
            ({"name": "typed.example.", "type": "TXT"}, "blocked"),
            ({"name": "typed.example.", "type": "A", "client": None}, "open"),
            ({"name": "ads.example/x.example."}, "open"),
            ({"name": "", "type": None}, "open"),
            ({"name": "a..b"}, "open"),
            ({"name": "nas.lan."}, "local"),
            ({"name": "www.bing.com.", "client": KID}, "rewritten"),
            ({"name": "roblox.com.", "client": "10.0.0.1", "group": "kids", "transport": "udp"}, "open"),
            ({"name": "roblox.com.", "client": "198.51.100.1", "client_name": "phone"}, "blocked"),
        ]
        verdicts = await home.call("POST", "verdicts", [row for row, _ in rows])
        assert [each["verdict"] for each in verdicts] == [verdict for _, verdict in rows]
        assert verdicts[0]["reason"] == f"by ||ads.example^ in {tmp_path}/ads: line 1"
        assert (verdicts[-1]["own_rule"], verdicts[-1]["group"]) == ("service:roblox/kids", "kids")
        assert not upstream.asked
        for route, body, query, cause in [
            ("verdicts", [{"name": "a"}] * 1001, {}, "at most 1000"),
            ("verdicts", [{"name": 5}], {}, "must be a text"),
            ("block", None, {"name": "a.example", "between": "25:00-07:00"}, "two times of day"),
            ("block", None, {"name": "a.example", "between": "07:00-7:00"}, "the same"),
            ("block", None, {"name": "a.example", "for": "0"}, "more than 0"),
            ("block", None, {"name": "a.example", "for": "nan"}, "more than 0"),
            ("block", None, {"name": "a.example", "group": "cats"}, "no group 'cats'"),
            ("block", None, {"name": "a.example", "client": "me"}, "not an IP address"),
            ("block", None, {"service": "myspace"}, "there are: discord"),
            ("block", None, {}, "either a name or a service"),
        ]:
            assert cause in await home.refusal("POST", route, body, **query)


def test_no_domain_of_the_catalogue_is_malformed_or_in_two_services():
    domains = [domain for service in SERVICES.values() for domain in service.domains]
    assert all(map(host_name, domains)) and len(set(domains)) == len(domains)
    assert not [(one, other) for one in domains for other in domains if one.endswith(f".{other}")]
    assert {service.category for service in SERVICES.values()} >= {"video", "games", "social"}
