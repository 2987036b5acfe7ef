"""The store takes over the `steering.json` and `clients.toml` that the second release wrote."""

import errno
import json
import shutil
import tomllib
from pathlib import Path

import pytest

from sheetbend.base import durable
from sheetbend.config import store_file

RELEASED = Path(__file__).parents[3] / "data" / "state-0.2.0" / "state"
OLD = ("steering.json", "clients.toml")


@pytest.fixture
def state(tmp_path):
    for name in OLD:
        shutil.copyfile(RELEASED / name, tmp_path / name)
    with durable.using(tmp_path):
        yield tmp_path


def test_nothing_is_lost_and_the_old_files_are_put_away(state):
    peeked = store_file.read(state)
    assert sorted(path.name for path in state.iterdir()) == sorted(OLD)
    assert store_file.take_over(state, None) == peeked == store_file.read(state)
    old = json.loads((RELEASED / OLD[0]).read_text())
    assert [rule.model_dump(include={"name", "action", "group", "time"}) for rule in peeked.rules] == old["rules"]
    assert [pause.model_dump(exclude={"resumed"}) for pause in peeked.pauses] == old["pauses"]
    clients = tomllib.loads((RELEASED / OLD[1]).read_text())["clients"]
    assert [device.model_dump(exclude_defaults=True) for device in peeked.devices] == clients
    assert {path.name for path in state.iterdir()} == {"settings.json", "steering.json.old", "clients.toml.old"}
    assert (state / "settings.json").stat().st_mode & 0o777 == 0o600


def test_keys_that_were_added_by_hand_stay(state):
    table = '[[clients]]\nname = "laptop"\ncert = "laptop.pem"\ngroup = "work"\nqueries_per_second = 0\n'
    (state / "clients.toml").write_bytes(b"\xef\xbb\xbf" + table.replace("\n", "\r\n").encode())
    (device,) = store_file.take_over(state, Path("/etc/dns/sheetbend.toml")).devices
    assert (device.cert, device.group, device.queries_per_second) == ("/etc/dns/laptop.pem", "work", 0)


@pytest.mark.parametrize(("name", "rules", "devices"), [(OLD[0], 0, 1), (OLD[1], 2, 0)])
def test_one_damaged_file_does_not_cost_the_other(state, name, rules, devices):
    (state / name).write_bytes(bytes(40))
    stored = store_file.take_over(state, None)
    assert (len(stored.rules), len(stored.devices)) == (rules, devices)
    assert durable.recently_set_aside(state) == [state / f"{name}.damaged"]


def test_on_a_full_disk_the_old_files_stay(state, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(durable, "replacing", full)
    assert store_file.take_over(state, None).devices
    assert sorted(path.name for path in state.iterdir()) == sorted(OLD)
