"""Turns pydantic's description of a fault into a sentence that tells the user what to write."""

import re
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sheetbend.config.keys import all_keys, is_list, keys_of, table_in
from sheetbend.config.other_keys import our_spelling, plain
from sheetbend.config.schema import Config

CAUSES = {
    "missing": "this key is required",
    "tuple_type": "must be a list in square brackets",
    "path_type": "must be a path in quotes",
    "string_type": "must be a string in quotes",
}
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
BYTES = {prefix + unit: 1024**power for power, prefix in enumerate("kmg", 1) for unit in ("", "b", "ib")}
KEYS_OF_SERVERS = {"forward": "upstreams", "stub": "servers"}
OTHER_NAMES = {"name": "zone", "domain": "zone", "zones": "zone", "servers": "upstreams", "upstreams": "servers"}
"""The keys that people write by mistake in `[[forward]]` and `[[stub]]`, each with the one that they mean."""


def main_fault(error: ValidationError) -> ErrorDetails:
    """Returns the one fault to report. A missing key comes last, since a misspelt one says more."""
    return min(error.errors(), key=lambda each: each["type"] == "missing")


def place_of(fault: ErrorDetails) -> str:
    """Returns the key that has the fault, such as `forward[2].upstreams[1]`. People count from one."""
    return "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).removeprefix(".")


def cause_of(fault: ErrorDetails) -> str:
    kind, written, keys = fault["type"], fault["input"], [step for step in fault["loc"] if isinstance(step, str)]
    if kind == "extra_forbidden":
        return f"unknown key; {_for_unknown(keys[:-1], keys[-1])}"
    if kind == "tuple_type" and isinstance(written, dict):
        return f"must be a list; a table of this kind begins with [[{place_of(fault)}]]"
    if kind == "model_type":
        return f"must be a table; its keys are {', '.join(keys_of(_table(keys)))}"
    if kind in ("int_parsing", "float_parsing") and (number := _without_units(keys[-1], str(written))):
        return f"must be a number without a unit; write {number}"
    if kind == "tuple_type" and keys and is_list(field := keys_of(_table(keys[:-1]))[keys[-1]]) and table_in(field):
        return f"must be [[{'.'.join(keys)}]] tables; their keys are {', '.join(keys_of(_table(keys)))}"
    return CAUSES.get(kind) or fault["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)


def _table(keys: list[str]) -> type[BaseModel]:
    table: type[BaseModel] = Config
    for key in keys:
        table = table_in(keys_of(table)[key]) or table
    return table


def _for_unknown(tables: list[str], key: str) -> str:
    here = keys_of(_table(tables))
    if same := next((each for each in here if plain(each) == plain(key)), None):
        return f"did you mean {same}?"
    if tables and tables[0] in KEYS_OF_SERVERS and OTHER_NAMES.get(key) in here:
        return f"did you mean {OTHER_NAMES[key]}?"
    if tables and key in keys_of(Config):
        return "it belongs at the top of the file, before the first table"
    if ours := our_spelling(key):
        return f"write {ours}"
    if close := get_close_matches(key.lower(), here, 1, 0.75):
        return f"did you mean {close[0]}?"
    for table, _, other in (each.rpartition(".") for each in all_keys(Config)):
        if table and plain(other) == plain(key):
            return f"it belongs in the table {table}{f', as {other}' * (other != key)}"
    return f"the keys here are {', '.join(here)}"


def _without_units(key: str, written: str) -> str | None:
    """Converts a value with units to a plain number: `1h30m` is 5400, and `64m` of memory is 67108864."""
    units = BYTES if key.endswith(("size", "bytes")) else SECONDS
    if not re.fullmatch(r"(\d{1,12}(\.\d+)? ?[a-z]+ ?)+", written := written.strip().lower()):
        return None
    parts = re.findall(r"([\d.]+) ?([a-z]+)", written)
    if all(unit in units for _, unit in parts):
        return f"{sum(float(number) * units[unit] for number, unit in parts):.15g}"
    return None
