"""Turns users' functions, given in Python or in `[[middleware]]`, into the layers of the query path."""

import hashlib
import importlib
import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import dns.name

from resolver.stages.middleware import Handler, Layer
from sheetbend.base.errors import ConfigError
from sheetbend.config.fields import parse_zones
from sheetbend.config.middleware import MiddlewareConfig

_FORM = "must be an `async def f(request, call_next)`"


@dataclass(frozen=True)
class Middleware:
    """A middleware that sees only the names in `zones` and below them. Other names keep the fast path."""

    call: Handler
    zones: str | dns.name.Name | Iterable[str | dns.name.Name] = "."


class MiddlewareSpec(NamedTuple):
    settings: MiddlewareConfig
    source: bytes | None
    """The file's content, so that a reload runs it again only if it has changed. It is None for a module."""


def middleware_specs(tables: Sequence[MiddlewareConfig]) -> tuple[MiddlewareSpec, ...]:
    """Reads the files that `[[middleware]]` names, without running them. Raises ConfigError."""
    specs = []
    for place, settings in enumerate(tables, 1):
        module = settings.call.module
        try:
            specs.append(MiddlewareSpec(settings, module.read_bytes() if isinstance(module, Path) else None))
        except OSError as error:
            raise ConfigError(f"middleware[{place}].call: {module}: {error.strerror}") from None
    return tuple(specs)


class Layers:
    """The middleware of one server.

    Users' modules run in the process and thread that will call them. What they open at import, such as a database,
    would not survive a fork or another thread.
    """

    def __init__(self, given: Iterable[Handler | Middleware] = ()) -> None:
        """Takes the middleware given in Python.

        Raises TypeError for a wrong function, and ValueError for a wrong zone.
        """
        self._given = [_layer(each if isinstance(each, Middleware) else Middleware(each)) for each in given]
        self._used: dict[tuple[Path | str, bytes | None], ModuleType] = {}
        self._prepared = self._used

    def prepare(self, specs: Sequence[MiddlewareSpec]) -> list[Layer]:
        """Runs each module that is new or has changed. Raises ConfigError."""
        known, self._prepared = self._used | self._prepared, {}
        layers = []
        for place, (settings, source) in enumerate(specs, 1):
            target = settings.call
            key = target.module, source
            try:
                self._prepared[key] = known[key] = known.get(key) or _run(target.module, source, target.folder)
                layers.append(_layer(Middleware(_function(known[key], target.function), settings.zones), str(target)))
            except (Exception, SystemExit) as error:
                raise ConfigError(f"middleware[{place}].call: {target}: {_cause(error)}") from None
        return layers

    def use(self, specs: Sequence[MiddlewareSpec]) -> list[Layer]:
        """Returns the layers for the specs that were last prepared. Namesakes are numbered, as each has a limit."""
        layers, seen = [], Counter[str]()
        for layer in (*self._given, *self.prepare(specs)):
            seen[layer.name] += 1
            layers.append(layer._replace(name=f"{layer.name} #{seen[layer.name]}") if seen[layer.name] > 1 else layer)
        self._used = self._prepared
        return layers


def _layer(middleware: Middleware, name: str = "") -> Layer:
    call, zones = middleware.call, middleware.zones
    name = name or getattr(getattr(call, "func", call), "__qualname__", type(call).__qualname__)  # func: of a partial
    try:
        inspect.signature(call, follow_wrapped=False).bind(None, None)
    except TypeError:
        raise TypeError(f"the middleware {name} {_FORM}") from None
    listed = [zones] if isinstance(zones, str | dns.name.Name) else list(zones)
    if not listed:
        raise ValueError(f"the middleware {name} has no zones")
    return Layer(name, call, frozenset(zone.to_digestable() for zone in parse_zones(list(map(str, listed)))))


def _function(module: ModuleType, name: str) -> Handler:
    if not hasattr(module, name):
        raise ConfigError(f"{module.__file__} has no {name}")
    call: Handler = getattr(module, name)
    plain = inspect.isfunction(call) and not any(map(inspect.iscoroutinefunction, (call, inspect.unwrap(call))))
    if plain or inspect.isclass(call):
        raise ConfigError(f"it {_FORM}")
    return call


def _run(module: Path | str, source: bytes | None, folder: Path) -> ModuleType:
    """Imports a user's module or runs their file.

    A file gets a name of its own, and the folder is searched last, so a user's resolver.py hides nothing.
    """
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    if source is None:
        return importlib.import_module(str(module))
    file = ModuleType(f"{Path(module).stem}_{hashlib.sha256(bytes(Path(module))).hexdigest()[:8]}")
    file.__file__ = str(module)
    sys.modules[file.__name__] = file  # dataclasses and pickle look a class's module up there
    exec(compile(source, module, "exec"), vars(file))
    return file


def _cause(error: BaseException) -> str:
    """Describes an error, with the line of the user's module from which it came, if any."""
    if isinstance(error, ConfigError):
        return str(error)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{f'line {lines[0]}: ' if lines else ''}{type(error).__name__}: {error}"
