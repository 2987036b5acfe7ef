"""What all the listeners of one process share."""

from dataclasses import dataclass, field
from typing import Protocol

from boundary.gate import Gate
from transports.server.settings import ProxySettings, TransportLimits
from transports.server.tls import ServerTls


@dataclass(slots=True, kw_only=True)
class Frontend:
    """The gate, the TLS and the settings that all listeners share.

    A reload assigns its fields, and open sessions read them afresh.
    """

    gate: Gate
    tls: ServerTls | None = None
    secret: bytes = b""
    """The same in all workers, so that each can read the others' tokens."""
    workers: int = 1
    limits: TransportLimits = field(default_factory=TransportLimits)
    proxy: ProxySettings = field(default_factory=ProxySettings)
    doh_groups: frozenset[str] = frozenset()
    """Names that may follow a listener's DoH path."""
    client_ids: frozenset[str] = frozenset()
    """These may too, in any letter case."""
    h3_port: int = 0
    """Announced in `alt-svc`, if it is not zero."""


class Listener(Protocol):
    """A bound socket that is being served."""

    def close(self) -> None:
        """Takes no new sessions. Open ones go on, and the socket is closed when none needs it."""
