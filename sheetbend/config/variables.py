"""Reads keys from the environment: `SHEETBEND_CACHE__MAX_TTL=60` sets `max_ttl` in `[cache]`."""

import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sheetbend.base.errors import ConfigError
from sheetbend.config.document import Document
from sheetbend.config.keys import all_keys, is_list, keys_of, table_in
from sheetbend.config.schema import Config

PREFIX = "SHEETBEND_"
NO_KEYS = re.compile(r"PLAIN|NO_SKIPS|(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT(_\d+_\w+)?)")
"""The variables that are not keys: two switches of our own, and those that Kubernetes sets for a service."""


def key_variables(environment: Mapping[str, str]) -> list[str]:
    """Returns the variables that set keys, each table before its keys. Empty ones count as unset, as in Compose."""
    names = [name for name, value in environment.items() if name.startswith(PREFIX) and value.strip()]
    names = [name for name in names if not NO_KEYS.fullmatch(name.removeprefix(PREFIX))]
    return sorted(names, key=lambda name: [part.zfill(9) for part in name.split("__")])


def apply_variables(document: Document, environment: Mapping[str, str]) -> list[str]:
    """Sets the keys that the environment gives. Raises ConfigError.

    Returns a remark on each variable that resembles no key, and so may be a script's own.
    """
    remarks = []
    for name in key_variables(environment):
        if _parts(name)[0] not in keys_of(Config) and not _near_miss(name):
            remarks.append(f"{name} has no effect, since there is no such key; {_advice(name)}")
            continue
        try:
            document.note(_set(document.values, Config, _parts(name), environment[name].strip(), name), name)
        except ValueError as error:
            raise ConfigError(f"{name}: {error}") from None
    return remarks


def _parts(name: str) -> list[str]:
    return name.removeprefix(PREFIX).lower().split("__")


def _set(values: object, table: type[BaseModel] | None, parts: list[str], text: str, name: str) -> str:
    """Sets one key from a variable's text, and returns that key's whole path."""
    key, *rest = parts
    if not table or not (field := keys_of(table).get(key)):
        raise ValueError(f"unknown key; {_advice(name)}")
    if not isinstance(values, dict):
        raise ValueError("the file has something other than a table in its place")
    if not rest:
        values[key] = _value(text, field)
        return key
    if not is_list(field) or not table_in(field):
        return f"{key}.{_set(values.setdefault(key, {}), table_in(field), rest, text, name)}"
    if not isinstance(tables := values.setdefault(key, []), list):
        raise ValueError(f"the file has something other than [[{key}]] tables in its place")
    number = int(rest.pop(0)) if rest[0].isdecimal() else int(len(tables) < 2)
    if not 1 <= number <= len(tables) + 1 or not rest:
        form = f"{key}__N__{'__'.join(rest) or 'key'}".upper()
        raise ValueError(f"write {form}, where N is the table's number, from 1 to {len(tables) + 1}")
    if number > len(tables):
        tables.append({})
    return f"{key}[{number}].{_set(tables[number - 1], table_in(field), rest, text, name)}"


def _value(text: str, field: FieldInfo) -> Any:
    """Reads a variable's text as TOML, or else as a bare string. If the key takes a list, commas divide it."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError) as error:
        if re.match(r"""\[\s*["'{]|["'{]""", text):
            raise ValueError(f"not valid TOML: {str(error).partition(' (at')[0]}") from None
        value = text
    takes_numbers = {int, float, bool} & {field.annotation, *get_args(field.annotation)}
    if not (takes_numbers or isinstance(value, str | list | dict)):
        value = text  # a name such as 2024
    if is_list(field) and isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()] if value == text else [value]
    return value


def _names() -> list[str]:
    return [key.replace(".", "__").upper() for key in all_keys(Config)]


def _near_miss(name: str) -> list[str]:
    return get_close_matches(name.removeprefix(PREFIX).upper(), _names(), 1, 0.8)


def _advice(name: str) -> str:
    close = _near_miss(name) or [key for key in _names() if key.endswith(f"__{name.removeprefix(PREFIX).upper()}")]
    return f"did you mean {PREFIX}{close[0]}?" if close else f"the forms are {PREFIX}KEY and {PREFIX}TABLE__KEY"
