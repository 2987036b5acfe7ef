import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from resolver.stages.blocking.tally import Tally
from resolver.wire.names import from_text
from sheetbend.policy.formats.lists import read_list
from sheetbend.policy.lists import compiled
from sheetbend.policy.local import build_local, local_inputs
from sheetbend.policy.table import RuleTable
from tests.support.local import SOA, configured

LISTS = 'blocklists = ["ads", "https://127.0.0.1/absent"]\nallowlists = ["allow"]\nrpz = ["policy"]\nhosts = ["hosts"]'
FILES = {
    "ads": "ads.example\n||tree.example^$important\n@@|ok.example|\njunk\na.example##.b\n",
    "allow": "*.fine.example\nads.example\n",
    "policy": SOA + "a.example A 10.0.0.1\na.example TYPE999 \\# 1 00\n24.0.2.0.192.rpz-ip CNAME rpz-drop.\n",
    "hosts": "10.0.0.2 nas.lan\n",
}
NAMES = [from_text(f"{label}.example") for label in ("ads", "tree", "ok", "fine", "a", "new", "none")]


@pytest.fixture
def config(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, compiled.__name__)
    (tmp_path / "state").mkdir()
    return configured(tmp_path, LISTS, FILES)


def compilations(caplog):
    return caplog.messages.count("compiled the lists")


def started(config):
    local = build_local(config, [])
    local.lists.store()
    return local


def contents(local):
    table = local.lists.table
    found = [(at, rule.origin.place(line), rule[1:]) for at, _, rule, line in table.find(NAMES)]
    return found, local.report(), table.prefix_lengths


def blocks(local, name):
    return bool(local.lists.table.find([from_text(name)]))


def stored(config):
    return [path.name for path in config.state_dir.rglob("*") if path.is_file()]


def test_a_restart_maps_the_same_rules_without_compiling(config, caplog):
    first = build_local(config, [])
    expected = contents(first)
    assert len(expected[0]) == 7
    assert not list(config.state_dir.iterdir())
    first.lists.store()
    second = started(config)
    assert contents(first) == contents(second) == expected
    assert first.lists.table.heads.readonly and second.lists.table.heads.readonly
    assert (compilations(caplog), stored(config)) == (1, ["rules.v1"])


def test_a_reload_that_changes_nothing_builds_nothing(config, tmp_path, caplog):
    old = started(config)
    assert build_local(configured(tmp_path, LISTS, FILES), [], old) is old  # the files are written anew
    assert old.inputs == local_inputs(config, [])
    new = build_local(configured(tmp_path, LISTS, {"hosts": "10.0.0.3 nas.lan\n"}), [], old)
    assert new is not old and new.lists is old.lists
    assert compilations(caplog) == 1


@pytest.mark.parametrize(
    ("local", "top", "names"),
    [
        ("ttl = 5", "", []),
        ("null_address = true", "", []),
        ("", "", ["dns.example.net"]),
        ("", 'listen = ["tls://127.0.0.1:853"]', []),
        ("", '[[stub]]\nzone = "test."\nservers = ["127.0.0.1"]', []),
    ],
)
def test_each_input_counts(config, tmp_path, local, top, names):
    old = started(config)
    assert build_local(configured(tmp_path, f"{LISTS}\n{local}", top=top), names, old) is not old


def test_the_default_ttl_reaches_the_records_of_a_policy_zone(config, tmp_path):
    old = started(configured(tmp_path, LISTS, {"policy": "a.example A 10.0.0.1\n"}))
    new = build_local(configured(tmp_path, f"{LISTS}\nttl = 5"), [], old)
    assert [hit.rule.action.ttl for hit in new.lists.table.find([from_text("a.example")])] == [5]


def test_an_edit_that_keeps_size_and_time(config, tmp_path):
    old, before = started(config), (tmp_path / "ads").stat()
    (tmp_path / "ads").write_text(FILES["ads"].replace("ads.", "new."))
    os.utime(tmp_path / "ads", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert blocks(build_local(config, []), "new.example")
    assert blocks(build_local(config, [], old), "new.example")
    assert blocks(old, "tree.example") and not blocks(old, "new.example")


def test_a_list_that_is_half_written_while_it_is_read_is_not_taken_for_the_whole(config, tmp_path, monkeypatch):
    new_table = compiled.new_table
    with monkeypatch.context() as patch:
        patch.setattr(compiled, "new_table", lambda paths: ((tmp_path / "ads").write_text(""), new_table(paths))[1])
        half = started(config)
    (tmp_path / "ads").write_text(FILES["ads"])
    assert not blocks(half, "tree.example")
    assert blocks(build_local(config, []), "tree.example")
    assert blocks(build_local(config, [], half), "tree.example")


def test_of_several_that_build_at_once_one_compiles(config, tmp_path, caplog):
    old = started(config)
    (tmp_path / "ads").write_text("".join(f"ads{number}.example\n" for number in range(5000)))
    with ThreadPoolExecutor(5) as pool:
        built = list(pool.map(lambda _: build_local(config, [], old), range(5)))
    assert compilations(caplog) == 2
    assert len({local.lists.mapped.st_ino for local in built}) == 1
    assert all(blocks(local, "ads4999.example") for local in built)


def test_no_damage_to_the_file_goes_unnoticed(config):
    expected = contents(started(config))
    file = config.state_dir / "compiled" / "rules.v1"
    whole = file.read_bytes()
    places = [*range(0, len(whole), 41), *range(len(whole) - 12, len(whole))]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in (*flipped, *(whole[:at] for at in places), whole + b"\0"):
        file.unlink()
        file.write_bytes(damaged)
        local = build_local(config, [])
        assert not local.lists.mapped
        assert contents(local) == expected
    local.lists.store()
    assert build_local(config, []).lists.mapped


def test_a_reload_replaces_a_file_that_was_cut_while_in_use(config):
    old = started(config)
    expected, file = contents(old), config.state_dir / "compiled" / "rules.v1"
    file.chmod(0o600)
    os.truncate(file, 100)
    new = build_local(config, [], old)
    assert new.lists.mapped and contents(new) == expected


def test_old_files_are_removed(config, tmp_path):
    old = started(config)
    for name in ("rules.v0", ".rules.v1.killed.tmp"):
        (config.state_dir / "compiled" / name).touch()
    old = build_local(configured(tmp_path, 'blocklists = ["ads"]'), [], old)
    assert stored(config) == ["rules.v1"]
    build_local(configured(tmp_path), [], old)
    assert stored(config) == []


@pytest.mark.parametrize("obstacle", [os.rmdir, lambda state: (state / "compiled").touch()])
def test_without_a_usable_state_directory_the_lists_stay_in_memory(config, tmp_path, caplog, obstacle):
    obstacle(config.state_dir)
    old = started(config)
    assert build_local(config, [], old) is old
    assert blocks(build_local(configured(tmp_path, LISTS, {"ads": "new.example"}), [], old), "new.example")
    assert "cannot write" in caplog.text


def test_a_list_from_a_pipe_is_read_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=("ads.example\n",), daemon=True).start()
    assert blocks(build_local(configured(tmp_path, 'blocklists = ["pipe"]'), []), "ads.example")


def longest_chain(table):
    def length(item):
        return item and 1 + length(table.next[item])

    return max(map(length, table.heads))


def test_names_that_collide_under_one_prime_do_not_under_ours(config, tmp_path):
    known = RuleTable(0).prime
    by_hash = {}
    for letters in product("abcdefghijklmnopqrstuvwxyz", repeat=3):
        name = "".join(letters) + ".example"
        by_hash.setdefault(int.from_bytes(b"\3%b\7example\0" % name[:3].encode()) % known % 101, []).append(name)
    names = max(by_hash.values(), key=len)[:100]
    exposed = RuleTable(1200)
    read_list([f"{name}\n" for name in names], Tally("blocklist", ""), exposed)
    assert longest_chain(exposed) == 100

    config = configured(tmp_path, 'blocklists = ["ads"]', {"ads": "".join(f"{name}\n" for name in names)})
    tables = [build_local(config, []).lists.table for _ in range(3)]
    assert [len(table.heads) for table in tables] == [101] * 3
    assert len({table.prime for table in tables}) > 1
    assert min(map(longest_chain, tables)) < 20


def test_the_table_grows_for_generated_names(tmp_path):
    local = build_local(configured(tmp_path, 'rpz = ["p"]', {"p": "$GENERATE 1-500 a$.example CNAME .\n"}), [])
    assert len(local.lists.table.heads) >= 250
    assert all(blocks(local, f"a{number}.example") for number in range(1, 501))
