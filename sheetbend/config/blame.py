"""Traces a fault in a file that the configuration names back to its key."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from sheetbend.base.errors import ConfigError
from sheetbend.config.document import located
from sheetbend.config.schema import Config


@contextmanager
def blaming(path: Path | None, config: Config) -> Iterator[None]:
    """Puts the file or variable, and the key if one names the faulty file, before a ConfigError's message."""
    try:
        yield
    except ConfigError as error:
        keys = [key for key, file in _files(config, "") if str(error).startswith(f"{file}:")]
        raise ConfigError(located(": ".join([*keys[:1], str(error)]), path, config._origins)) from None


def _files(value: object, key: str) -> Iterator[tuple[str, Path]]:
    if isinstance(value, Path):
        yield key.removeprefix("."), value
    elif isinstance(value, BaseModel):
        for name, field in value:
            yield from _files(field, f"{key}.{name}")
    elif isinstance(value, tuple):
        for place, item in enumerate(value, 1):
            yield from _files(item, f"{key}[{place}]")
