"""All that the core takes from the configuration. A reload swaps it in one step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from boundary.items import Client, Query, ReturnAddress
from resolver.resolutions import Resolver, SharedCache
from resolver.resolve.routing import Route, Routes
from resolver.settings import CacheSettings, CoreLimits
from resolver.stages.admission import Access
from resolver.stages.middleware import Layer
from resolver.stages.policy import Policy
from resolver.wire.names import ROOT

_ONE_ROUTE = Routes([Route(ROOT, sockets=1)])


@dataclass(frozen=True, kw_only=True)
class CoreConfig(Access):
    resolver: Resolver
    policies: Callable[[Client], Policy]
    identify: Callable[[Client], Client] = lambda client: client
    defer: Callable[[ReturnAddress, Query], bool] = lambda *_: False
    """Sees a query before its client is identified. If it says so, it keeps the query, and queues it again later."""
    network_of: Callable[[str], str] = str
    """From an address to the key of its allowance, which the addresses of one client share."""
    routes: Routes = _ONE_ROUTE
    """They say whose slots a question takes."""
    middleware: Sequence[Layer] = ()
    cache: CacheSettings = field(default_factory=CacheSettings)
    limits: CoreLimits = field(default_factory=CoreLimits)
    shared: SharedCache | None = None
    sockets: int = 4096
    """The descriptors that upstream requests may hold."""
    idle_timeout: float = 30
    nsid: bytes = b""
