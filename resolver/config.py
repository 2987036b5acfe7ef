"""All that the core takes from the configuration. A reload swaps it in one step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from boundary.items import Client
from boundary.networks import Network
from resolver.resolutions import Resolver, SharedCache
from resolver.settings import CacheSettings, CoreLimits
from resolver.stages.middleware import Layer
from resolver.stages.policy import Policy


@dataclass(frozen=True, kw_only=True)
class CoreConfig:
    resolver: Resolver
    policies: Callable[[Client], Policy]
    allow: Sequence[Network]
    exempt: Sequence[Network] = ()
    """Free of the limit on queries a second."""
    network_of: Callable[[str], str] = str
    """From an address to the key of its allowance, which the addresses of one client share."""
    middleware: Sequence[Layer] = ()
    cache: CacheSettings = field(default_factory=CacheSettings)
    limits: CoreLimits = field(default_factory=CoreLimits)
    shared: SharedCache | None = None
    idle_timeout: float = 30
    nsid: bytes = b""
