"""A configuration and its files, read into one frozen record (a spec) for each part of the server.

A part is built from its spec alone, and a reload rebuilds it exactly when the spec differs. So a reload from A to B
gives the server that starting with B gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import dns.name

from sheetbend.base.files import read_secret
from sheetbend.config.forward import SYSTEM_RESOLVER
from sheetbend.config.host_network import UNKNOWN_NETWORK, HostNetwork
from sheetbend.config.schema import Config
from sheetbend.node.wiring.middleware import MiddlewareSpec, middleware_specs
from sheetbend.node.wiring.provenance import Provenance, provenance_of
from sheetbend.node.wiring.resolution import ResolverSpec
from sheetbend.policy.clients import Roster
from sheetbend.policy.local import LocalInputs, local_inputs


@dataclass(frozen=True)
class SharedCacheSpec:
    url: str
    fingerprint: bytes
    timeout: float


@dataclass(frozen=True)
class Specs:
    """The specs of all parts. `written` is the configuration before the present network was applied to it."""

    config: Config
    """The configuration as it applies in the present network, for settings that are simply assigned."""
    written: Config
    network: HostNetwork
    certificate_names: tuple[str, ...]
    resolver: ResolverSpec
    local: LocalInputs
    middleware: tuple[MiddlewareSpec, ...]
    shared_cache: SharedCacheSpec | None
    provenance: Provenance
    roster: Roster
    ticket_secret: bytes = field(repr=False)
    cookie_secret: bytes = field(repr=False)


def read_specs(config: Config, certificate_names: Sequence[str], network: HostNetwork = UNKNOWN_NETWORK) -> Specs:
    """Reads every file that the configuration names, but for the certificate. Raises ConfigError."""
    written, config = config, network.applied_to(config)
    resolver, cache = ResolverSpec.of(config), config.cache
    provenance = provenance_of(resolver)
    shared = SharedCacheSpec(cache.shared, provenance.fingerprint, cache.shared_timeout) if cache.shared else None
    to_system = [each.zone for each in written.forward if SYSTEM_RESOLVER in each.upstreams]
    return Specs(
        config,
        written,
        network,
        tuple(certificate_names),
        resolver,
        local_inputs(config, certificate_names),
        middleware_specs(config.middleware),
        shared,
        provenance.on_network(network.route, to_system + [dns.name.root] * network.portal),
        Roster.of(config, certificate_names),
        read_secret(config.tls.ticket_secret_file),
        read_secret(config.cookie_secret_file),
    )
