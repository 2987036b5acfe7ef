import json
import random
from contextlib import closing
from itertools import product
from types import SimpleNamespace

import pytest

from resolver.wire.names import from_text
from resolver.wire.records import make_key
from sheetbend.base.errors import UserError
from sheetbend.commands import history
from sheetbend.control.history.schema import BLOCK, erase
from sheetbend.control.history.search import HistoryFilter, parse_filter, search, search_for, top
from sheetbend.control.history.store import HistoryStore
from sheetbend.observe.records import Context

SIZE = 4 * 2**20


@pytest.fixture
def store(tmp_path):
    with closing(HistoryStore(tmp_path / "history.sqlite")) as store:
        yield store


def add(store, rows):
    """Each row is a time, a name, a client and a verdict."""
    batch, keys = {}, {name: make_key(from_text(name), 1) for name in {row[1] for row in rows}}
    for time, name, client, verdict in rows:
        context = Context(*[None] * len(Context._fields))._replace(client=client, verdict=verdict)
        batch.setdefault(context, []).append((time, keys[name], 0.0))
    store.append(list(batch.items()), SIZE)


def test_a_search_in_parts_finds_what_a_whole_one_does(tmp_path, store):
    add(store, [(time, f"n{time % 3000}.example.", "Zoë's PHONE.lan", "cached") for time in range(1, 3 * BLOCK + 9)])
    for wanted, number in (
        (HistoryFilter("n7.", "ZOË'S phone"), 5),
        (HistoryFilter("absent"), 0),
        (HistoryFilter(client="*"), 0),
    ):
        parts = [search_for(0, tmp_path, wanted, 1)]
        while parts[-1].before:
            parts.append(search_for(0, tmp_path, wanted._replace(before=parts[-1].before), 1))
        rows = [row for part in parts for row in part.rows]
        assert (rows, len(rows)) == (search(tmp_path, wanted, 100), number) and len(parts) > 3


def test_a_search_finds_what_a_scan_would_also_after_old_rows_go(tmp_path, store):
    rng = random.Random(0)
    rows = [
        (
            time,
            f"n{int(rng.paretovariate(0.7))}.example.",
            f"c{int(rng.paretovariate(2))}",
            rng.choice(["cached", "blocked"]),
        )
        for time in range(1, 3 * BLOCK + 100)
    ]
    for at in range(0, len(rows), 3000):
        add(store, rows[at : at + 3000])
    for kept_from in (0, BLOCK + 50):
        store.expire(kept_from)
        for wanted in product(("", "n77", "absent"), ("", "c9"), ("", "blocked"), (0, 9000), (9100, 10**6)):
            name, client, verdict, since, until = wanted
            scan = [
                time
                for time, *row in reversed(rows)
                if max(since, kept_from) <= time <= until and name in row[0] and client in row[1] and verdict in row[2]
            ]
            first = search(tmp_path, HistoryFilter(*wanted), 20)
            second = search(tmp_path, HistoryFilter(*wanted, before=first[-1]["id"]), 20) if first else []
            assert [row["id"] for row in first + second] == scan[:40], wanted
    counted = top(tmp_path, 9000)
    assert counted["clients"][0] == ["c1", sum(row[0] >= 9000 and row[2] == "c1" for row in rows)]


@pytest.mark.parametrize("later", [1, 2 * BLOCK])
def test_nothing_of_an_expired_row_stays_in_the_file(tmp_path, store, later):
    add(store, [(10**9, "from-the-future.", "c", "cached")])
    add(store, [(1, "secret-name.", "secret-client", "cached")])
    add(store, [(100, "example.", "c", "cached")] * later)
    store.expire(50)
    assert b"secret" not in (tmp_path / "history.sqlite").read_bytes()
    assert len(search(tmp_path, HistoryFilter(), 10**6)) == later + 1


def test_the_oldest_rows_make_room(tmp_path, store):
    for turn in range(12):
        add(store, [(turn, f"{'x' * 60}.{'y' * 60}.{'z' * 60}.n{n % 500}.", "c", "cached") for n in range(2000)])
        assert (tmp_path / "history.sqlite").stat().st_size <= SIZE
    ids = [row["id"] for row in search(tmp_path, HistoryFilter(), 10**6)]
    assert 2000 < len(ids) < 24000
    assert ids == list(range(24000, 24000 - len(ids), -1))


def test_a_filter_is_read_as_people_type_it():
    wanted = parse_filter(10000, " Bücher.DE ", "FD00:0::1", "Blocked", "2H", "1970-01-01t02:00z")
    assert wanted == HistoryFilter("xn--bcher-kva.de", "fd00::1", "blocked", 2800, 7200)
    for wrong in {"verdict": "gone"}, {"since": "yesterday"}, {"until": "-1h"}, {"since": "nanh"}:
        with pytest.raises(UserError):
            parse_filter(0, **wrong)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("alert(1);", r"<script>alert\(1\)\;</script>.example."),
        (r"alert\(1", r"<script>alert\(1\)\;</script>.example."),
        ("Living Room", r"living\032room._ipp._tcp.example."),
        ('"me@$', r"\"me\@\$.example."),
        ("\0", r"a\000.example."),
        ("https://Shop.example:8443/basket?a=1", "shop.example."),
    ],
)
def test_a_name_is_found_as_it_was_asked_or_as_it_is_shown(tmp_path, store, typed, name):
    add(store, [(1, name, "c", "cached"), (2, "other.example.", "c", "cached")])
    assert [row["name"] for row in search(tmp_path, parse_filter(0, typed), 10)] == [name]


def test_following_misses_nothing_when_an_erased_history_has_grown_again(tmp_path, monkeypatch, capsys):
    def write(*names):
        with closing(HistoryStore(tmp_path / "history.sqlite")) as store:
            add(store, [(ord(name), f"{name}.", "c", "cached") for name in names])

    steps = iter([lambda: (erase(tmp_path), write("b", "c")), lambda: None, lambda: write("d")])
    monkeypatch.setattr(history, "time", SimpleNamespace(sleep=lambda _: next(steps)()))
    monkeypatch.setattr(history, "call", lambda *_: None)
    write("a")
    with pytest.raises(StopIteration):
        history._follow(None, tmp_path, HistoryFilter(), 10, as_json=True)
    assert [json.loads(line)["name"] for line in capsys.readouterr().out.splitlines()] == ["a.", "b.", "c.", "d."]
