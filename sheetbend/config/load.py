"""From a file and the command line's flags to a `Config`, or to one message that says what is wrong."""

import os
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

import dns.name
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from sheetbend.config.clients import clients_file
from sheetbend.config.document import read_document
from sheetbend.config.schema import Config
from sheetbend.errors import ConfigError

CAUSES = {
    "missing": "this key is required",
    "model_type": "must be a table",
    "tuple_type": "must be a list in square brackets",
    "path_type": "must be a path in quotes",
    "string_type": "must be a string in quotes",
}


def load(path: Path | None, *, listen: Sequence[str] = (), forward: Sequence[str] = (), dnssec: bool = True) -> Config:
    """The keyword arguments are the flags of `serve`. Raises ConfigError."""
    path = path or (clients_file() if os.access(clients_file(), os.F_OK) else None)
    config = parse(read_document(path) if path else {}, path)
    if listen:
        config = config.model_copy(update={"listen": _flag("listen", list(listen)).listen})
    if forward:
        root = next((each for each in config.forward if each.zone == dns.name.root), None)
        table = root.model_dump(include={"ca_file", "strategy", "dnssec"}) if root else {}
        table["bootstrap"] = [str(server) for server in root.bootstrap] if root else []
        flagged = _flag("forward", [table | {"upstreams": forward}]).forward
        config = config.model_copy(update={"forward": (*flagged, *(z for z in config.forward if z is not root))})
    if not dnssec:
        config = config.model_copy(update={"dnssec": config.dnssec.model_copy(update={"enabled": False})})
    return config


def parse(document: dict[str, Any], path: Path | None, *, may_not_listen: bool = False) -> Config:
    """Checks the keys of a document, which came from `path` if that is given. Raises ConfigError."""
    where = f"{path}: " if path else ""
    context = {"may_not_listen": may_not_listen} | ({"folder": path.absolute().parent} if path else {})
    try:
        config = Config.model_validate(document, context=context)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(f"{where}{_place(fault)}{': ' * bool(fault['loc'])}{_cause(fault)}") from None
    for key in _truths_as_numbers(document, config, ""):
        raise ConfigError(f"{where}{key}: must be a number, not true or false")
    return config


def keys_of(table: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in table.model_fields.items()}


def table_in(field: FieldInfo) -> type[BaseModel] | None:
    """The table that is the key's value, or of which it holds a list."""
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _truths_as_numbers(document: dict[str, Any], table: BaseModel, prefix: str) -> Iterator[str]:
    """pydantic would read `serve_stale = true` as one second."""
    for name, value in table:
        written = document.get(name)
        if isinstance(written, bool) and not isinstance(value, bool):
            yield prefix + name
        elif isinstance(written, dict) and isinstance(value, BaseModel):
            yield from _truths_as_numbers(written, value, f"{prefix}{name}.")


def _flag(key: str, value: Any) -> Config:
    try:
        return Config.model_validate({key: value})
    except ValidationError as error:
        raise ConfigError(f"--{key}: {_cause(error.errors()[0])}") from None


def _place(fault: ErrorDetails) -> str:
    """As in `forward[2].upstreams[1]`. People count from one."""
    return "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).removeprefix(".")


def _cause(fault: ErrorDetails) -> str:
    kind = fault["type"]
    if kind == "extra_forbidden":
        *tables, key = (step for step in fault["loc"] if isinstance(step, str))
        return f"unknown key; {_advice(tables, key)}"
    if kind == "tuple_type" and isinstance(fault["input"], dict):
        return f"must be a list; a table of this kind begins with [[{_place(fault)}]]"
    return CAUSES.get(kind) or fault["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)


def _advice(tables: list[str], key: str) -> str:
    table: type[BaseModel] = Config
    for name in tables:
        table = table_in(keys_of(table)[name]) or table
    if tables and key in keys_of(Config):
        return "it belongs at the top of the file, before the first table"
    if close := get_close_matches(key.lower(), keys_of(table), 1, 0.75):
        return f"did you mean {close[0]}?"
    for name, field in keys_of(Config).items():
        if (other := table_in(field)) and key in keys_of(other):
            return f"it belongs in the table {name}"
    return f"the keys here are {', '.join(keys_of(table))}"
