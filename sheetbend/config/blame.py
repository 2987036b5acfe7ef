"""Traces a fault in a file that the configuration names back to its key."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sheetbend.base.errors import ConfigError
from sheetbend.config.document import located
from sheetbend.config.keys import leaves
from sheetbend.config.schema import Config


@contextmanager
def blaming(path: Path | None, config: Config) -> Iterator[None]:
    """Puts the file or variable, and the key if one names the faulty file, before a ConfigError's message."""
    try:
        yield
    except ConfigError as error:
        keys = [key for key, file in leaves(config) if isinstance(file, Path) and str(error).startswith(f"{file}:")]
        raise ConfigError(located(": ".join([*keys[:1], str(error)]), path, config._origins)) from None
