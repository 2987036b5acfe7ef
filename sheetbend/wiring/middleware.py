"""From users' functions, given in Python or in `[[middleware]]`, to the layers of the query path."""

import hashlib
import inspect
import sys
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

import dns.name

from resolver.stages.middleware import Handler, Layer
from sheetbend.config.fields import parse_name
from sheetbend.config.middleware import MiddlewareConfig
from sheetbend.errors import ConfigError


@dataclass(frozen=True)
class Middleware:
    """A middleware that sees only the names in `zones` and below them. Other names keep the fast path."""

    call: Handler
    zones: Iterable[str | dns.name.Name] = (".",)


def layer_of(middleware: Handler | Middleware, name: str = "") -> Layer:
    """Raises TypeError for what cannot be a middleware, and ValueError for a zone that is no name."""
    call, zones = (middleware.call, middleware.zones) if isinstance(middleware, Middleware) else (middleware, ["."])
    name = name or getattr(call, "__qualname__", type(call).__qualname__)
    try:
        inspect.signature(call).bind(None, None)
    except TypeError:
        raise TypeError(f"the middleware {name} must be an `async def f(request, call_next)`") from None
    listed = [zones] if isinstance(zones, str | dns.name.Name) else zones
    return Layer(name, call, frozenset(parse_name(str(zone)).to_digestable() for zone in listed))


class MiddlewareSpec(NamedTuple):
    settings: MiddlewareConfig
    source: bytes | None
    """Of a file, so that a reload runs it again exactly when it has changed. A module is imported once."""

    @classmethod
    def of(cls, settings: MiddlewareConfig) -> Self:
        module = settings.call.module
        try:
            return cls(settings, module.read_bytes() if isinstance(module, Path) else None)
        except OSError as error:
            raise ConfigError(f"{module}: {error.strerror}") from None


def load_layers(specs: Sequence[MiddlewareSpec]) -> tuple[Layer, ...]:
    """Runs the users' modules, each once. Raises ConfigError."""
    modules: dict[Path | str, ModuleType] = {}
    layers = []
    for place, (settings, source) in enumerate(specs, 1):
        module, function = target = settings.call
        try:
            if module not in modules:
                modules[module] = import_module(str(module)) if source is None else _run_file(str(module), source)
            layers.append(layer_of(Middleware(getattr(modules[module], function), settings.zones), str(target)))
        except (Exception, SystemExit) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(module)]
            line = f"line {frames[-1].lineno}: " if frames else ""
            raise ConfigError(f"middleware[{place}].call: {target}: {line}{type(error).__name__}: {error}") from None
    return tuple(layers)


def _run_file(path: str, source: bytes) -> ModuleType:
    """Under a name of its own, so that a file called resolver.py shadows nothing."""
    module = ModuleType(f"{Path(path).stem}_{hashlib.sha256(path.encode(errors='replace')).hexdigest()[:8]}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up there
    exec(compile(source, path, "exec"), vars(module))
    return module
