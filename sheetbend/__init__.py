"""A DNS-over-TLS, -HTTPS and -QUIC resolver that never loses a query. docs/library.md describes these names."""

from sheetbend.errors import ConfigError, UserError

__all__ = ["ConfigError", "Server", "UserError"]

TYPE_CHECKING = False  # `typing` itself is slow to import
if TYPE_CHECKING:
    from sheetbend.server.server import Server
else:

    def __getattr__(name: str) -> object:
        """Imports `Server` at its first use, so that the command line starts quickly."""
        if name != "Server":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from sheetbend.server.server import Server

        return Server
