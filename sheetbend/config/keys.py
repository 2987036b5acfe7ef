"""Lists the keys of the schema and of a configuration, as they are written in the file."""

from collections.abc import Iterator
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo


def keys_of(table: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in table.model_fields.items()}


def table_in(field: FieldInfo) -> type[BaseModel] | None:
    """Returns the model of the key's value, if that is a table or a list of tables."""
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def is_list(field: FieldInfo) -> bool:
    return get_origin(field.annotation) is tuple


def all_keys(table: type[BaseModel]) -> list[str]:
    """Returns every key in and below a table, each with its whole path, as in `cache.max_ttl`."""
    found = []
    for key, field in keys_of(table).items():
        inner = table_in(field)
        found += [key, *(f"{key}.{each}" for each in (all_keys(inner) if inner else ()))]
    return found


def leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yields each single value in a configuration or a parsed file, with its key, such as `clients[2].cert`."""
    if isinstance(value, BaseModel | dict):
        for name, inner in dict(value).items():
            yield from leaves(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, tuple | list):
        for place, item in enumerate(value, 1):
            yield from leaves(item, f"{key}[{place}]")
    else:
        yield key, value
