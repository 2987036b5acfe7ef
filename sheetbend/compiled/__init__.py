"""Chooses between the two forms of the hot modules: compiled by Cython, or plain Python.

The compiled modules lie in a folder of their own, so none can hide a source that has changed since. They share C
structures, so either all of them run or none. Every command imports this file, so it imports next to nothing.
"""

import os
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec

ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
BUILT = os.path.join(ROOT, "sheetbend", "compiled", "built")
SUFFIX = EXTENSION_SUFFIXES[0]
MANIFEST = f"modules{SUFFIX}.txt"
"""The file that lists what was compiled. Each line has a source's checksum and its path from ROOT."""

COMPILED, PLAIN = "compiled", "plain Python"


class _Finder:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (file := self._files.get(name)):
            return None
        spec = ModuleSpec(name, ExtensionFileLoader(name, file), origin=file)
        spec.has_location = True
        return spec


def checksum(source: str) -> str:
    with open(os.path.join(ROOT, source), "rb") as file:
        return f"{zlib.crc32(file.read()):08x}"


def module_name(source: str) -> str:
    return source.rpartition(".")[0].replace("/", ".")


def libraries(modules: list[str]) -> dict[str, str]:
    """Returns the name of the shared library that holds each module.

    Modules that share a library (PEP 489) share its tables and pages, which saves CPU when the caches are cold. A
    module's entry point is named after the last part of its name, so those that agree in that must lie apart.
    """
    namesakes: dict[str, int] = {}
    found = {}
    for module in sorted(modules):
        last = module.rpartition(".")[2]
        namesakes[last] = namesakes.get(last, 0) + 1
        found[module] = f"modules{namesakes[last]}{SUFFIX}"
    return found


def use(folder: str) -> str:
    """Makes imports take the modules that were built into `folder`, if that is safe. Returns the form that runs."""
    try:
        with open(os.path.join(folder, MANIFEST)) as manifest:
            checksums = {source: known for known, source in map(str.split, manifest)}
    except OSError:
        return PLAIN
    for source, known in checksums.items():
        if not os.path.exists(os.path.join(ROOT, source)) or checksum(source) != known:
            return f"{PLAIN}: {source} has changed since it was compiled"
    modules = [module_name(source) for source in checksums if not source.endswith(".pxd")]
    files = {name: os.path.join(folder, library) for name, library in libraries(modules).items()}
    if early := files.keys() & sys.modules.keys():
        return f"{PLAIN}: {min(early)} was imported before sheetbend"
    sys.meta_path.insert(0, _Finder(files))
    return COMPILED


FORM = PLAIN if os.environ.get("SHEETBEND_PLAIN", "") not in ("", "0") else use(BUILT)
"""The form that runs, as `sheetbend --version` and `stats` report it."""
