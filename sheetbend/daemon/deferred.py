"""Modules that are imported at the top of some file, but that a running service seldom uses. They load at first use."""

import os
import sys
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

DEFERRED: dict[str, tuple[str, ...]] = {
    "importlib.metadata": ("entry_points", "version"),
    "hpack.huffman_table": ("decode_huffman",),
    "difflib": ("get_close_matches",),
    "idna": (),
    "h11": (),
    "certifi": (),
    "service_identity": (),
    "dns.zone": (),
    "dns.zonefile": (),
}
"""With each, the functions that other modules import from it by name. Their stand-ins load it when called."""

_replacing = threading.Lock()


def defer_imports() -> None:
    """For our own processes only, and before their other imports."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # the search for them would load importlib.metadata
    for name, functions in DEFERRED.items():
        placeholder = sys.modules.setdefault(name, _placeholder(name, functions))
        package, _, module = name.rpartition(".")
        if package in ("importlib", "dns"):  # `import dns.zone` binds `dns`, in which `zone` is then looked up
            setattr(import_module(package), module, placeholder)
    import_module("dns._features").force("idna", True)  # we depend on it, so dnspython need not search either


def load_deferred() -> None:
    for name in DEFERRED:
        getattr(sys.modules.get(name), "__file__", None)


def _placeholder(name: str, functions: tuple[str, ...]) -> ModuleType:
    """importlib's LazyLoader will not do: a second `import` statement makes it load."""
    placeholder = ModuleType(name)

    def load(attribute: str) -> Any:
        with _replacing:
            if sys.modules.get(name) is placeholder:
                del sys.modules[name]
        setattr(placeholder, attribute, value := getattr(import_module(name), attribute))
        return value

    def find(attribute: str) -> Any:
        if attribute in functions:
            return lambda *args, **keywords: load(attribute)(*args, **keywords)
        if functions and attribute == "__path__":  # every `from ... import` asks for it
            raise AttributeError(attribute)
        return load(attribute)

    vars(placeholder)["__getattr__"] = find
    return placeholder
