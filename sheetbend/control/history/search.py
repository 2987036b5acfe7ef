"""Reads the history. Each statement is short, since the writer waits for it."""

import json
import math
import random
import re
import sqlite3
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from resolver.verdict import Kind
from sheetbend.base.durations import parse_duration
from sheetbend.base.errors import UserError
from sheetbend.config.state_dir import HISTORY_FILE
from sheetbend.control.history.schema import BLOCK, has_tables
from sheetbend.observe.records import Context
from transports.endpoint import is_address

PAGE = 1000
LOCK_SECONDS = 10
BLOCKS_AT_ONCE = 16
SAMPLE, RUN = 10000, 20
"""The top lists count a sample of so many rows. They are read in runs, since each seek costs a page."""
TOP = 10
LONGEST_NAME = 1024
"""The length of the longest name as text, with each byte escaped."""

_COLUMNS = ", ".join(f'"{field}"' for field in Context._fields)
_LITERAL = {ord(each): f"[{each}]" for each in "*?["}
_JOINED = "queries CROSS JOIN contexts ON contexts.id = context"


class HistoryFilter(NamedTuple):
    name: str = ""
    """Any part of the queried name."""
    client: str = ""
    """A whole address, or any part of a name or an address."""
    verdict: str = ""
    since: float = 0
    until: float = math.inf
    after: int = 0
    before: int = 2**62
    """Only rows whose IDs lie between `after` and `before` match."""


def parse_filter(
    now: float, name: str = "", client: str = "", verdict: str = "", since: str = "", until: str = ""
) -> HistoryFilter:
    """Builds a filter from what a person typed. Raises UserError."""
    name, client, verdict = (each.strip().encode(errors="replace").decode() for each in (name, client, verdict))
    if max(len(name), len(client)) > LONGEST_NAME:
        raise UserError("the name or client is longer than any DNS name")
    if verdict and verdict.lower() not in list(Kind):
        raise UserError(f"{verdict!r} is not a verdict; use one of {', '.join(Kind)}")
    with suppress(ValueError):
        client = str(ip_address(client))
    return HistoryFilter(_as_kept(name), client, verdict.lower(), _time(since, now, 0), _time(until, now, math.inf))


def _as_kept(text: str) -> str:
    """Spells a part of a name, or a pasted URL's host, as the rows do. Text with a backslash is escaped already."""
    is_url = "://" in text or re.match(r"[\w.-]+\.\w+[/?#:]", text)
    if is_url or not text.isascii():
        from sheetbend.config.fields import host_of, parse_name  # pydantic would double the time of a search

        text = host_of(text) if is_url else text
        with suppress(ValueError):
            text = text if text.isascii() else parse_name(text).to_text(omit_final_dot=True)
    text = text if "\\" in text else re.sub(r'["();@$]', r"\\\g<0>", text)
    return re.sub(r"[\0- \x7f]", lambda found: f"\\{ord(found[0]):03}", text).lower()


def _time(text: str, now: float, default: float) -> float:
    if not (text := text.strip()):
        return default
    if text[-1].isalpha() and (age := parse_duration(text)) is not None:  # digits alone may be a date
        return now - age
    try:
        return datetime.fromisoformat(text.upper()).timestamp()
    except (ValueError, OverflowError):
        raise UserError(
            f"{text!r} is neither an age, as in 10m, 2h or 7d, nor a time, as in 2030-01-31T18:00"
        ) from None


class HistoryPage(NamedTuple):
    rows: list[dict[str, Any]]
    newest: int
    """The last ID in the history, which a search for later rows takes as `after`."""
    before: int | None
    """What a search for earlier rows takes as `before`. None if there are none."""


def search(state_dir: Path, wanted: HistoryFilter, limit: int) -> list[dict[str, Any]]:
    """Returns the last rows written that match, newest first. Raises UserError."""
    return search_for(math.inf, state_dir, wanted, limit).rows


def search_for(seconds: float, state_dir: Path, wanted: HistoryFilter, limit: int) -> HistoryPage:
    """Searches back for about so long, and says where to go on. Raises UserError."""
    found: list[tuple[Any, ...]] = []
    deadline, before = time.monotonic() + seconds, None
    with _reading(state_dir) as db:
        if not db:
            return HistoryPage([], 0, None)
        last = db.execute("SELECT coalesce(max(id), 0) FROM queries").fetchone()[0]
        if wanted.after > last:  # the history has been emptied, and its IDs began again
            wanted = wanted._replace(after=0)
        values = wanted._asdict() | {"name": _containing(wanted.name), "part": _containing(_rare_end(db, wanted.name))}
        values["someone"] = _in_any_case(wanted.client)
        by_part = "(client_name GLOB :someone OR client GLOB :someone)"
        by_address = "(client = :client OR client_name = :client)"
        who = [by_address if is_address(wanted.client) else by_part] if wanted.client else []
        if wanted.verdict:
            who.append("verdict = :verdict")
        conditions = ["queries.id BETWEEN :first AND :last", "name GLOB :name", "time BETWEEN :since AND :until"]
        if who:
            conditions.insert(1, f"context IN (SELECT id FROM contexts WHERE block = :block AND {' AND '.join(who)})")
        statement = f"""SELECT time, queries.id, name, seconds, {_COLUMNS} FROM {_JOINED}
            WHERE {" AND ".join(conditions)} ORDER BY queries.id DESC LIMIT :limit"""
        for block, may_match in _blocks(db, values, who, last // BLOCK):
            ids = {"first": max(block * BLOCK, wanted.after + 1), "last": min((block + 1) * BLOCK, wanted.before) - 1}
            if may_match:
                found += db.execute(statement, values | ids | {"block": block, "limit": limit - len(found)})
            if len(found) >= limit:
                before = found[-1][1]
                break
            if time.monotonic() > deadline and wanted.after + 1 < block * BLOCK < wanted.before:
                before = block * BLOCK
                break
    return HistoryPage([_document(*row) for row in sorted(found, key=lambda row: row[:2], reverse=True)], last, before)


def _in_any_case(text: str) -> str:
    """Returns a pattern for whatever contains the text. SQLite's own LIKE knows the case of ASCII letters only."""
    cases = ("".join({each, each.lower()[0], each.upper()[0]}) for each in text)
    return "*" + "".join(f"[{each}]" if len(each) > 1 else each.translate(_LITERAL) for each in cases) + "*"


def _containing(text: str) -> str:
    """Returns a GLOB pattern for whatever contains the text. GLOB is twice as quick as instr()."""
    return f"*{text.translate(_LITERAL)}*"


def _rare_end(db: sqlite3.Connection, name: str) -> str:
    """Returns a rare ending of the name that starts with a rare letter. GLOB is quickest with such a pattern."""
    sample = "".join(each for (each,) in db.execute("SELECT name FROM queries ORDER BY id DESC LIMIT 1000"))
    ends = [name[at:] for at in range(len(name)) if name[at:] not in sample]
    return min(ends, key=lambda end: sample.count(end[0]), default=name)


def _blocks(db: sqlite3.Connection, values: dict[str, Any], who: list[str], newest: int) -> Iterator[tuple[int, bool]]:
    """Yields the blocks from the newest on, each with whether it may hold a match."""
    yield newest, True
    conditions = [*who, "latest >= :since", "earliest <= :until", "names GLOB :part", "names GLOB :name"]
    statement = f"""SELECT DISTINCT block FROM digests WHERE block BETWEEN :low AND :high
        AND {" AND ".join(conditions)}"""
    oldest = max(db.execute("SELECT coalesce(min(id), 0) FROM queries").fetchone()[0], values["after"]) // BLOCK
    for high in range(min(newest - 1, values["before"] // BLOCK), oldest - 1, -BLOCKS_AT_ONCE):
        span = {"low": max(oldest, high - BLOCKS_AT_ONCE + 1), "high": high}
        matching = {block for (block,) in db.execute(statement, values | span)}
        yield from ((block, block in matching) for block in range(high, span["low"] - 1, -1))


def _document(moment: float, number: int, name: str, seconds: float, *context: Any) -> dict[str, Any]:
    row = dict(zip(Context._fields, context, strict=True))
    stamp = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    return {
        "id": number,
        "time": stamp,
        "name": name,
        **row,
        "delivered": bool(row["delivered"]),
        "seconds": round(seconds, 6),
    }


def top(state_dir: Path, since: float) -> dict[str, Any]:
    """Returns the names most answered, those most blocked, and the busiest clients. Raises UserError."""
    counts: dict[str, Counter[Any]] = {"names": Counter(), "blocked": Counter(), "clients": Counter()}
    weight = 1.0
    with _reading(state_dir) as db:
        if db:
            ids = _ids_since(db, since)
            runs = range(ids.start, ids.stop, RUN)
            chosen = sorted(random.sample(runs, min(len(runs), SAMPLE // RUN)))
            weight = max(1, len(runs) / (SAMPLE // RUN))
            # All come as one value, since a thread has to win the interpreter's lock back after each row.
            statement = f"""SELECT json_group_array(json_array(name, verdict, coalesce(client_name, client)))
                FROM json_each(?) AS runs CROSS JOIN {_JOINED}
                WHERE queries.id BETWEEN runs.value AND runs.value + {RUN - 1} AND time >= ?"""
            for name, verdict, client in json.loads(db.execute(statement, [json.dumps(chosen), since]).fetchone()[0]):
                counts["blocked" if verdict == Kind.BLOCKED else "names"][name] += 1
                counts["clients"][client] += 1
    lists = {
        key: [[item, round(n * weight)] for item, n in each.most_common(TOP) if item] for key, each in counts.items()
    }
    return {**lists, "estimated": weight > 1}


def _ids_since(db: sqlite3.Connection, since: float) -> range:
    """Returns the IDs of the rows from a time on. Rows are nearly in order, so bisecting is right to within a block."""
    first, last = (db.execute(f"SELECT coalesce({end}(id), 0) FROM queries").fetchone()[0] for end in ("min", "max"))

    def time_at(number: int) -> float:
        found = db.execute("SELECT time FROM queries WHERE id >= ? ORDER BY id LIMIT 1", [number]).fetchone()
        return float(found[0]) if found else math.inf

    ids = range(first, last + 1)
    return ids[max(0, bisect_left(ids, since, key=time_at) - BLOCK) :]


@contextmanager
def _reading(state_dir: Path) -> Iterator[sqlite3.Connection | None]:
    """Opens the history, or yields None if there is none. It is writable, so SQLite can undo a write cut by a crash."""
    path = state_dir / HISTORY_FILE
    try:
        if not path.exists():
            yield None
            return
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=LOCK_SECONDS, uri=True)) as db:
            yield db if has_tables(db) else None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise UserError(f"cannot read {path}: {error}; `sheetbend history --erase` begins anew") from None
