"""Reads the history. Each statement is short, since the writer waits for it."""

import json
import math
import random
import re
import sqlite3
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
from sheetbend.config.fields import host_of, parse_name
from sheetbend.config.history import FILE
from sheetbend.control.history.schema import BLOCK, VERSION
from sheetbend.observe.history_rows import Context

PAGE = 1000
LOCK_SECONDS = 10
BLOCKS_AT_ONCE = 64
SAMPLE = 50000
"""Of more rows, so many are counted for the top lists."""
TOP = 10
LONGEST_NAME = 1024
"""As text, with each byte escaped."""

_COLUMNS = ", ".join(f'"{field}"' for field in Context._fields)
_LITERAL = {ord(each): f"[{each}]" for each in "*?["}
_JOINED = "queries CROSS JOIN contexts ON contexts.id = context"


class Filter(NamedTuple):
    name: str = ""
    """Any part of it."""
    client: str = ""
    """Its address or name."""
    verdict: str = ""
    since: float = 0
    until: float = math.inf
    after: int = 0
    before: int = 2**62
    """These two are IDs."""


def parse_filter(
    now: float, name: str = "", client: str = "", verdict: str = "", since: str = "", until: str = ""
) -> Filter:
    """From what a person typed. Raises UserError."""
    name, client, verdict = (each.strip().encode(errors="replace").decode() for each in (name, client, verdict))
    if len(name) > LONGEST_NAME:
        raise UserError("no name is so long")
    if verdict and verdict.lower() not in list(Kind):
        raise UserError(f"{verdict!r} is not a verdict; use one of {', '.join(Kind)}")
    with suppress(ValueError):
        client = str(ip_address(client))
    return Filter(_as_kept(name), client, verdict.lower(), _time(since, now, 0), _time(until, now, math.inf))


def _as_kept(text: str) -> str:
    """A part of a name, or a pasted URL's host, as the rows spell it. With a backslash it is taken to be so already."""
    text = host_of(text) if "://" in text else text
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


def search(state_dir: Path, wanted: Filter, limit: int) -> list[dict[str, Any]]:
    """The last rows written that match, newest first. Raises UserError."""
    found: list[tuple[Any, ...]] = []
    with _reading(state_dir) as db:
        if not db:
            return []
        last = db.execute("SELECT coalesce(max(id), 0) FROM queries").fetchone()[0]
        if wanted.after > last:  # the history has been emptied, and its IDs began again
            wanted = wanted._replace(after=0)
        values = wanted._asdict() | {"name": _containing(wanted.name), "part": _containing(_rare_end(db, wanted.name))}
        who = ["(client = :client OR client_name = :client)"] * bool(wanted.client)
        who += ["verdict = :verdict"] * bool(wanted.verdict)
        conditions = ["queries.id BETWEEN :first AND :last", "name GLOB :name", "time BETWEEN :since AND :until"]
        if who:
            conditions.insert(1, f"context IN (SELECT id FROM contexts WHERE block = :block AND {' AND '.join(who)})")
        statement = f"""SELECT time, queries.id, name, seconds, {_COLUMNS} FROM {_JOINED}
            WHERE {" AND ".join(conditions)} ORDER BY queries.id DESC LIMIT :limit"""
        for block in _blocks(db, values, who, last // BLOCK):
            ids = {"first": max(block * BLOCK, wanted.after + 1), "last": min((block + 1) * BLOCK, wanted.before) - 1}
            found += db.execute(statement, values | ids | {"block": block, "limit": limit - len(found)})
            if len(found) >= limit:
                break
        return [_document(*row) for row in sorted(found, key=lambda row: row[:2], reverse=True)]


def _containing(text: str) -> str:
    """GLOB is twice as quick as instr()."""
    return f"*{text.translate(_LITERAL)}*"


def _rare_end(db: sqlite3.Connection, name: str) -> str:
    """An end that few names have, from a rare letter on. GLOB skims to wherever its first letter stands."""
    sample = "".join(each for (each,) in db.execute("SELECT name FROM queries ORDER BY id DESC LIMIT 1000"))
    ends = [name[at:] for at in range(len(name)) if name[at:] not in sample]
    return min(ends, key=lambda end: sample.count(end[0]), default=name)


def _blocks(db: sqlite3.Connection, values: dict[str, Any], who: list[str], newest: int) -> Iterator[int]:
    """Those that may hold a match, from the newest on."""
    yield newest
    conditions = [*who, "latest >= :since", "earliest <= :until", "names GLOB :part", "names GLOB :name"]
    statement = f"""SELECT DISTINCT block FROM digests WHERE block BETWEEN :low AND :high
        AND {" AND ".join(conditions)} ORDER BY block DESC"""
    oldest = max(db.execute("SELECT coalesce(min(id), 0) FROM queries").fetchone()[0], values["after"]) // BLOCK
    for high in range(min(newest - 1, values["before"] // BLOCK), oldest - 1, -BLOCKS_AT_ONCE):
        span = {"low": max(oldest, high - BLOCKS_AT_ONCE + 1), "high": high}
        yield from (block for (block,) in db.execute(statement, values | span).fetchall())


def _document(time: float, number: int, name: str, seconds: float, *context: Any) -> dict[str, Any]:
    row = dict(zip(Context._fields, context, strict=True))
    stamp = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return {
        "id": number,
        "time": stamp,
        "name": name,
        **row,
        "delivered": bool(row["delivered"]),
        "seconds": round(seconds, 6),
    }


def top(state_dir: Path, since: float) -> dict[str, Any]:
    """The names that were answered most, those that were blocked most, and the busiest clients. Raises UserError."""
    counts: dict[str, Counter[Any]] = {"names": Counter(), "blocked": Counter(), "clients": Counter()}
    weight = 1.0
    with _reading(state_dir) as db:
        if db:
            last = db.execute("SELECT coalesce(max(id), 0) FROM queries").fetchone()[0]
            block = db.execute("SELECT min(block) FROM digests WHERE latest >= ?", [since]).fetchone()[0]
            ids = range((last // BLOCK if block is None else block) * BLOCK, last + 1)
            weight = max(1, len(ids) / SAMPLE)
            chosen = json.dumps(sorted(random.sample(ids, min(len(ids), SAMPLE))))
            statement = f"""SELECT name, verdict, client, client_name, count(*) FROM {_JOINED}
                WHERE queries.id IN (SELECT value FROM json_each(?)) AND time >= ? GROUP BY name, context"""
            for name, verdict, client, client_name, count in db.execute(statement, [chosen, since]).fetchall():
                counts["blocked" if verdict == Kind.BLOCKED else "names"][name] += count
                counts["clients"][client_name or client] += count
    lists = {
        key: [[item, round(n * weight)] for item, n in each.most_common(TOP) if item] for key, each in counts.items()
    }
    return {**lists, "estimated": weight > 1}


@contextmanager
def _reading(state_dir: Path) -> Iterator[sqlite3.Connection | None]:
    """None if there is no history. It is not read-only, since it may have to undo a write that a crash cut short."""
    path = state_dir / FILE
    try:
        if not path.exists():
            yield None
            return
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=LOCK_SECONDS, uri=True)) as db:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) not in (0, VERSION):
                raise sqlite3.NotSupportedError(f"its format is version {version}, and this release knows {VERSION}")
            yield db if version else None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise UserError(f"cannot read {path}: {error}; `sheetbend history --erase` begins anew") from None
