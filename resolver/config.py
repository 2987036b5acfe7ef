"""All that the core takes from the configuration. A reload swaps it in one step."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from boundary.items import Client
from boundary.networks import Network
from resolver.resolutions import Resolver, SharedCache
from resolver.resolve.routing import Route
from resolver.settings import CacheSettings, CoreLimits
from resolver.stages.middleware import Layer
from resolver.stages.policy import Policy
from resolver.wire.names import ROOT
from resolver.wire.records import Key

_ONE_ROUTE = Route(ROOT, sockets=1)


@dataclass(frozen=True, kw_only=True)
class CoreConfig:
    resolver: Resolver
    policies: Callable[[Client], Policy]
    allow: Sequence[Network]
    deny: Sequence[Network] = ()
    identify: Callable[[Client], Client] = lambda client: client
    rates: Mapping[str, int] = field(default_factory=dict)
    """Queries a second, by `ClientState.network`, for the clients with a limit of their own."""
    exempt: Sequence[Network] = ()
    """Free of the limit on queries a second."""
    network_of: Callable[[str], str] = str
    """From an address to the key of its allowance, which the addresses of one client share."""
    route_of: Callable[[Key], Route] = lambda _: _ONE_ROUTE
    """Says whose slots a question takes."""
    middleware: Sequence[Layer] = ()
    cache: CacheSettings = field(default_factory=CacheSettings)
    limits: CoreLimits = field(default_factory=CoreLimits)
    shared: SharedCache | None = None
    sockets: int = 4096
    """The descriptors that upstream requests may hold."""
    idle_timeout: float = 30
    nsid: bytes = b""
