"""The tables of the history's database.

An index on names would cost more than all the rest of writing a row. So the queries are cut into blocks by their IDs,
and each block but the newest has digests, which say what names each client asked there with each verdict. A search
reads the digests, and then only the blocks that hold a match. Contexts belong to a block too, and go with it.
"""

import sqlite3
from pathlib import Path

from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.config.state_dir import HISTORY_FILE

VERSION = 1
"""The file's `user_version`."""
BLOCK = 4096

SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE queries (id INTEGER PRIMARY KEY, time REAL, name TEXT, context INTEGER, seconds REAL);
CREATE TABLE contexts (
    id INTEGER PRIMARY KEY, block INTEGER, client TEXT, client_name TEXT COLLATE NOCASE, "group" TEXT, transport TEXT,
    type TEXT, rcode TEXT, verdict TEXT, stage TEXT, source TEXT, rule TEXT, alias TEXT, upstream TEXT, dnssec TEXT,
    error TEXT, delivered INTEGER, ending TEXT
);
CREATE INDEX contexts_by_block ON contexts (block);
CREATE TABLE digests (
    block INTEGER, client TEXT, client_name TEXT COLLATE NOCASE, verdict TEXT, earliest REAL, latest REAL, names TEXT
);
CREATE INDEX digests_by_block ON digests (block);
CREATE INDEX digests_by_age ON digests (earliest);
PRAGMA user_version = {VERSION};
COMMIT;
"""

RETENTION = "CREATE TABLE IF NOT EXISTS retention (since REAL PRIMARY KEY, keep REAL) WITHOUT ROWID"
"""For how many seconds the rows from a time on are kept. Early files lack the table, and early readers ignore it."""

IN_BLOCK = f"queries.id BETWEEN :block * {BLOCK} AND :block * {BLOCK} + {BLOCK - 1}"

DIGEST = f"""
INSERT INTO digests
SELECT :block, client, client_name, verdict, min(earliest), max(latest), group_concat(names)
FROM (
    SELECT context, min(time) AS earliest, max(time) AS latest, group_concat(DISTINCT name) AS names
    FROM queries WHERE {IN_BLOCK} GROUP BY context
) JOIN contexts ON contexts.id = context
GROUP BY client, client_name, verdict
"""


def has_tables(db: sqlite3.Connection) -> bool:
    """Returns False for a database that is still empty. Raises sqlite3.Error if it is of another format."""
    if (version := db.execute("PRAGMA user_version").fetchall()[0][0]) not in (0, VERSION):
        raise sqlite3.NotSupportedError(f"its format is version {version}, and this release knows {VERSION}")
    return bool(version)


def set_aside_files(state_dir: Path) -> list[Path]:
    return list(state_dir.glob(f"{HISTORY_FILE}*{durable.SUFFIX}"))


def erase(state_dir: Path) -> None:
    """Removes the history, with its journal and any damaged file that was set aside. Raises UserError."""
    try:
        for path in (state_dir / HISTORY_FILE, state_dir / f"{HISTORY_FILE}-journal", *set_aside_files(state_dir)):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot erase {error.filename}: {error.strerror}") from None
