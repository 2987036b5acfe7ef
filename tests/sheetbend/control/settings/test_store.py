"""A change is saved, can be undone, and does nothing more when it is repeated."""

import asyncio
import json

import pytest

import sheetbend
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.config import store_file
from sheetbend.config.load import load
from sheetbend.config.stored import KINDS, MOST, Device, Group, Stored
from sheetbend.control.settings.offline import edit_stopped
from tests.support.settings_api import household

KID = "10.0.0.30"


async def test_each_change_is_on_disk_at_once_happens_once_and_can_be_undone(tmp_path, upstream):
    steps = [
        ("POST", "groups", {"name": "kids"}, {}),
        ("POST", "devices", {"name": "tablet", "addresses": [KID], "group": "kids", "id": True}, {}),
        ("POST", "names", {"name": "nas.home.arpa", "value": "10.0.0.5"}, {}),
        ("POST", "forwards", {"zone": "lan", "upstreams": [upstream.url]}, {}),
        ("POST", "lists", {"url": "https://127.0.0.1:1/ads", "enabled": False, "groups": ["kids"]}, {}),
        ("POST", "block", None, {"name": "a.example", "group": "kids"}),
        ("POST", "allow", None, {"name": "a.example", "group": "kids"}),
        ("POST", "block", None, {"name": "b.example", "for": "1h"}),
        ("POST", "pause", None, {"seconds": "600"}),
        ("POST", "resume", None, {"group": "kids"}),
        ("PATCH", "devices", {"name": "pad", "id": True}, {"key": "tablet"}),
        ("PATCH", "groups", {"name": "young"}, {"key": "kids"}),
        ("DELETE", "rules", None, {"key": "a.example/young"}),
        ("DELETE", "groups", None, {"key": "young"}),
        ("DELETE", "devices", None, {"key": "pad"}),
    ]
    async with household(tmp_path, upstream) as home:
        earlier = []
        for method, route, body, query in steps:
            earlier.append((home.store.stored.but(changes=()), home.store.config, home.store.in_force))
            twice = await asyncio.gather(*(home.call(method, route, body, **query) for _ in range(2)))
            assert {reply["change"] for reply in twice} == {len(earlier), None}, (route, query)
            assert all(reply["saved"] for reply in twice)
            assert store_file.read(tmp_path / "state") == home.store.stored
        assert "a later change" in await home.refusal("POST", "revert", change=5)
    async with household(tmp_path, upstream) as home:
        store = home.store
        for number, (stored, config, in_force) in reversed(list(enumerate(earlier, 1))):
            await asyncio.gather(store.revert(number), store.revert(number))
            assert (store.stored.but(changes=()), store.in_force) == (stored, in_force)
            assert [getattr(store.config, key) for key in ("clients", "local", "forward")] == [
                getattr(config, key) for key in ("clients", "local", "forward")
            ]
        assert all(change["reverted"] for change in await store.changes())
        with pytest.raises(UserError, match="no change that can be undone"):
            await store.revert()


async def test_the_number_zero_does_not_stand_for_the_newest_change(tmp_path, upstream):
    async with household(tmp_path, upstream) as home:
        await home.add("groups", name="kids")
        with pytest.raises(UserError, match="no change 0 that can be undone"):
            await home.store.revert(0)
        assert home.store.stored.groups


async def test_the_file_is_shown_as_such_and_wins_at_a_reload(tmp_path, upstream):
    (tmp_path / "ads").write_text("ads.example")
    local = {
        "groups": [{"name": "kids", "networks": ["10.1.0.0/16"]}],
        "records": ["NAS.lan. 300 IN A 10.0.0.5"],
        "blocklists": [tmp_path / "ads"],
    }
    clients = [{"name": "phone", "id": "k7x2m9qd4w", "mac": ["02-00-00-00-00-AA"]}]
    async with household(tmp_path, upstream, local=local, clients=clients) as home:
        keys = {"groups": "kids", "devices": "phone", "names": "nas.lan A 10.0.0.5", "forwards": "."}
        for kind, key in (keys | {"lists": str(tmp_path / "ads")}).items():
            shown = await home.show(kind)
            assert shown[key]["source"] == "file" and "k7x2m9qd4w" not in json.dumps(shown)
            assert "in the configuration file" in await home.refusal("DELETE", kind, key=key)
            assert "in the configuration file" in await home.refusal("PATCH", kind, {}, key=key)
        assert "in the configuration file" in await home.refusal("POST", "forwards", {"upstreams": [upstream.url]})
        taken = {"name": "other", "mac": "0200.0000.00aa"}
        assert "phone has 02:00:00:00:00:aa already" in await home.refusal("POST", "devices", taken)

        await home.add("devices", name="tablet", addresses=[KID], group="kids")
        await home.add("devices", name="tv", addresses=["10.0.0.31"])
        await home.post("block", name="games.example", group="kids")
        await home.server.reload()
        assert await home.blocks("games.example", KID)
        plain = {"listen": [], "admin": {"listen": home.store.config.admin.listen.authority}}
        plain |= {"forward": [{"upstreams": [upstream.url], "dnssec": False}]}
        await home.server.reload(plain | {"clients": [{"name": "tv", "addresses": ["10.0.0.32"]}]})
        problems = {(row["name"], row["source"]): row["problem"] for row in await home.call("GET", "devices")}
        assert "no group 'kids'" in problems["tablet", "store"] and "two clients" in problems["tv", "store"]
        assert [rule["in_force"] for rule in await home.call("GET", "rules")] == [False]
        await home.add("groups", name="kids")  # other changes go on, and this one mends two of the entries
        assert await home.blocks("games.example", KID)


async def test_a_damaged_store_is_set_aside_and_a_later_one_is_left_alone(tmp_path):
    (path := tmp_path / "settings.json").write_text('{"version": 1, "rules": [')
    async with sheetbend.Server({"listen": [], "state_dir": tmp_path}) as server:
        assert "are not in force" in (await server.stats())["problems"][0]
        assert (await server._plane.rules.add("block", "ads.example"))["saved"]
    assert (tmp_path / "settings.json.damaged").read_text() == '{"version": 1, "rules": ['
    path.write_text('{"version": 2}')
    with pytest.raises(ConfigError, match="needs a later sheetbend"):
        await sheetbend.Server({"listen": [], "state_dir": tmp_path}).start()
    assert path.read_text() == '{"version": 2}'


async def test_the_store_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setitem(MOST, "rules", 2)
    monkeypatch.setattr("sheetbend.control.settings.edits.KEPT_CHANGES", 3)
    async with household(tmp_path) as home:
        for action, name in ("block", "a"), ("block", "b"), ("allow", "a"), ("allow", "b"):
            await home.post(action, name=f"{name}.example")
        assert "at most 2 rules" in await home.refusal("POST", "block", name="c.example")
        assert [change["number"] for change in await home.call("GET", "changes")] == [4, 3, 2]
        assert "larger than" in await home.refusal("POST", "groups", {"name": "a" * 2**20})
    assert MOST.keys() == KINDS.keys()


async def test_a_stopped_servers_store_gets_the_same_checks(tmp_path):
    (path := tmp_path / "sheetbend.toml").write_text('state_dir = "state"\nlisten = ["udp://127.0.0.1:0"]')
    tablet = Device(name="tablet", addresses=[KID], group="kids")
    with pytest.raises(UserError, match="no group 'kids'"):
        edit_stopped(load(path), lambda _: Stored(devices=[tablet]), "added")
    edit_stopped(load(path), lambda _: Stored(devices=[tablet], groups=[Group(name="kids")]), "added")
    assert [(each.name, each.group) for each in load(path).clients] == [("tablet", "kids")]
    async with sheetbend.Server(path):
        with pytest.raises(UserError, match="a server is using"):
            edit_stopped(load(path), lambda _: Stored(), "emptied")


async def test_replacing_all_entries_can_be_undone_and_brings_in_no_path(tmp_path):
    async with household(tmp_path) as home:
        await home.add("groups", name="kids")
        with pytest.raises(UserError, match="names a certificate file"):
            await home.store.replace(Stored(devices=[Device(name="a", cert=str(tmp_path / "secret"))]), "restored")
        reply = await home.store.replace(Stored(groups=[Group(name="guests")]), "restored")
        assert list(await home.show("groups")) == ["guests"]
        await home.post("revert", change=reply["change"])
        assert list(await home.show("groups")) == ["kids"]
