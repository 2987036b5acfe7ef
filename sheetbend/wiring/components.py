"""All that a configuration is built into. Building binds, writes and sends nothing, so it can be done aside."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from resolver.lookup.lookup import Lookup
from resolver.lookup.relay import Relay
from resolver.setup import Setup
from resolver.stages import SharedCache
from sheetbend.config.schema import Config
from sheetbend.errors import ConfigError
from sheetbend.wiring.local import Local, build_local
from sheetbend.wiring.provenance import Provenance, provenance_of
from sheetbend.wiring.resolution import build_resolver
from sheetbend.wiring.upstreams import Forwarders, build_forwarders


@dataclass(frozen=True)
class Components:
    config: Config
    secret: bytes
    limits: Counter[str]
    """How often each limit acted. Like `secret`, it passes from one components to the next."""
    provenance: Provenance
    forwarders: Forwarders
    resolver: Lookup
    local: Local

    def setup(self, shared: SharedCache | None) -> Setup:
        config = self.config
        return Setup(
            resolver=Relay(self.resolver),
            policies=self.local.policies,
            allow=config.allow,
            exempt=config.limits.exempt,
            cache=config.cache,
            limits=config.limits,
            shared=shared,
            idle_timeout=config.session.idle_timeout,
            nsid=self.local.nsid,
        )

    def resolves_like(self, config: Config, provenance: Provenance, forwarders: Forwarders) -> bool:
        same_tables = all(
            getattr(self.config, table) == getattr(config, table) for table in ("forward", "recursion", "dnssec")
        )
        same_forwarders = all(self.forwarders.get(zone) is forwarder for zone, forwarder in forwarders.items())
        return same_tables and same_forwarders and self.provenance == provenance


def assemble(
    config: Config, certificate_names: Sequence[str], secret: bytes, old: Components | None = None
) -> Components:
    """Takes over what has not changed in `old`, with its connections and caches. Raises ConfigError."""
    _import_extras(config)
    limits: Counter[str] = old.limits if old else Counter()
    provenance = provenance_of(config)
    forwarders = build_forwarders(config, secret, old.forwarders if old else None, limits)
    resolver = build_resolver(config, forwarders, limits)
    if old and old.resolves_like(config, provenance, forwarders):
        resolver = old.resolver
    return Components(config, secret, limits, provenance, forwarders, resolver, build_local(config, certificate_names))


def _import_extras(config: Config) -> None:
    """These are slow to import, so it is done only on need, but never by an event loop that serves."""
    if any(listener.encrypted and listener.over_udp for listener in config.listen):
        import_module("transports.server.quic.listener")
    if config.admin.listen:
        import_module("sheetbend.admin.prometheus")
    if config.cache.shared:
        try:
            shared_cache = import_module("sheetbend.cache.shared_cache")
        except ModuleNotFoundError:
            raise ConfigError("cache.shared: it needs redis-py; install sheetbend[redis]") from None
        shared_cache.check_url(config.cache.shared)
