"""A DNS-over-TLS, -HTTPS and -QUIC resolver that never loses a query. docs/library.md describes these names."""

from importlib import import_module

from sheetbend import compiled  # noqa: F401 (it must come before any module that may be compiled)
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.version import VERSION

__version__ = VERSION
__all__ = ["CallNext", "ConfigError", "Middleware", "Request", "Server", "UserError"]

TYPE_CHECKING = False  # `typing` itself is slow to import
if TYPE_CHECKING:
    from resolver.stages.middleware import CallNext, Request
    from sheetbend.node.wiring.middleware import Middleware
    from sheetbend.server import Server
else:
    _HOMES = {
        "Server": "sheetbend.server",
        "Middleware": "sheetbend.node.wiring.middleware",
        "Request": "resolver.stages.middleware",
        "CallNext": "resolver.stages.middleware",
    }

    def __getattr__(name: str) -> object:
        """Imports a name at its first use, so that the command line starts quickly."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
