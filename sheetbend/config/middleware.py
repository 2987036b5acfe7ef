"""The `[[middleware]]` tables."""

from pathlib import Path
from typing import Annotated, NamedTuple

import dns.name
from pydantic import Field, PlainValidator, ValidationInfo

from boundary.settings import Settings
from sheetbend.config.fields import Zones, from_folder, text


class FunctionPlace(NamedTuple):
    """Where a middleware's function is found."""

    module: Path | str
    """A file, or the name to import."""
    function: str
    folder: Path
    """The folder of that file, or else of the configuration. Imports look there last."""

    def __str__(self) -> str:
        return f"{self.module}:{self.function}"


def _target(value: object, info: ValidationInfo) -> FunctionPlace:
    module, _, function = (part.strip() for part in text(value).rpartition(":"))
    is_file = module.lower().endswith(".py")
    path = from_folder(Path(module if is_file else "."), info)
    if function.isidentifier() and is_file:
        return FunctionPlace(path, function, path.parent)
    if function.isidentifier() and all(part.isidentifier() for part in module.split(".")):
        return FunctionPlace(module, function, path)
    raise ValueError(f'{value!r} must have the form "file.py:function" or "package.module:function"')


class MiddlewareConfig(Settings):
    call: Annotated[FunctionPlace, PlainValidator(_target)] = Field(
        description="An `async def f(request, call_next)`, as `file.py:function` or `package.module:function`."
    )
    zones: Zones = Field(
        default=(dns.name.root,),
        min_length=1,
        description="The middleware sees only queries for these names and their subdomains.",
    )
