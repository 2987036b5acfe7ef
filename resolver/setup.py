"""All that the core takes from the configuration. A reload swaps it in one step."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from boundary.networks import Network
from resolver.settings import CacheSettings, CoreLimits
from resolver.stages import Policies, Resolver, SharedCache


@dataclass(frozen=True, kw_only=True)
class Setup:
    resolver: Resolver
    policies: Policies
    allow: Sequence[Network]
    exempt: Sequence[Network] = ()
    """Free of the limit on queries a second."""
    cache: CacheSettings = field(default_factory=CacheSettings)
    limits: CoreLimits = field(default_factory=CoreLimits)
    shared: SharedCache | None = None
    idle_timeout: float = 30
    nsid: bytes = b""
