"""Imports all that a server may ever need, for one that is about to lose the right to read its own installation."""

import pkgutil
from contextlib import suppress
from importlib import import_module

PACKAGES = (
    *("boundary", "transports", "resolver", "dns.rdtypes", "encodings", "tomllib"),
    *(f"sheetbend.{floor}" for floor in ("base", "config", "policy", "observe", "node", "control", "console")),
)
"""Every module of these is imported."""
LATE_IMPORTS = (
    *("anyio._backends._asyncio", "concurrent.futures.thread", "cryptography.hazmat.backends.openssl.backend"),
    *("dns._asyncio_backend", "idna.uts46data", "psutil", "uvicorn.lifespan.off", "uvloop"),
)
"""The modules of libraries that are imported only when they are first used."""


def import_everything() -> None:
    walks = (pkgutil.walk_packages(import_module(package).__path__, f"{package}.") for package in PACKAGES)
    for name in (*LATE_IMPORTS, *(module.name for walk in walks for module in walk)):
        with suppress(ImportError):  # it is for another system, or needs an optional library
            import_module(name)
