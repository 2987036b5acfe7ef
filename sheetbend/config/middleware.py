"""The `[[middleware]]` tables."""

from pathlib import Path
from typing import Annotated, NamedTuple

import dns.name
from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo

from boundary.settings import Settings
from sheetbend.config.fields import ConfigPath, DomainName, text


class Target(NamedTuple):
    module: Path | str
    """A file, or the name to import."""
    function: str

    def __str__(self) -> str:
        return f"{self.module}:{self.function}"


def _target(value: object, info: ValidationInfo) -> Target:
    module, _, function = (part.strip() for part in text(value).rpartition(":"))
    if function.isidentifier() and module.lower().endswith(".py"):
        return Target(TypeAdapter(ConfigPath).validate_python(module, context=info.context), function)
    if function.isidentifier() and all(part.isidentifier() for part in module.split(".")):
        return Target(module, function)
    raise ValueError(f'{value!r} must have the form "file.py:function" or "package.module:function"')


class MiddlewareConfig(Settings):
    call: Annotated[Target, PlainValidator(_target)] = Field(
        description="An `async def f(request, call_next)`, as `file.py:function` or `package.module:function`."
    )
    zones: tuple[DomainName, ...] = Field(
        default=(dns.name.root,), min_length=1, description="It sees the queries for these names and all below them."
    )
