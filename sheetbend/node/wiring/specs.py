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
from sheetbend.node.wiring.upstreams import ForwarderSpec, forwarder_specs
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
    forwarders: tuple[ForwarderSpec, ...]
    resolver: ResolverSpec
    local: LocalInputs
    middleware: tuple[MiddlewareSpec, ...]
    shared_cache: SharedCacheSpec | None
    provenance: Provenance
    roster: Roster
    ticket_secret: bytes = field(repr=False)
    cookie_secret: bytes = field(repr=False)


def _following(config: Config, network: HostNetwork) -> list[dns.name.Name]:
    """Returns the zones that go to the network's own resolvers."""
    return [each.zone for each in config.forward if SYSTEM_RESOLVER in each.upstreams] + [
        dns.name.root
    ] * network.portal


def read_specs(config: Config, certificate_names: Sequence[str], network: HostNetwork = UNKNOWN_NETWORK) -> Specs:
    """Reads every file that the configuration names, but for the certificate. Raises ConfigError."""
    written, config = config, network.applied_to(config)
    forwarders = forwarder_specs(config)
    resolver = ResolverSpec.of(config, forwarders)
    provenance = provenance_of(resolver)
    cache = config.cache
    shared = SharedCacheSpec(cache.shared, provenance.fingerprint, cache.shared_timeout) if cache.shared else None
    local = local_inputs(config, certificate_names)
    middleware = middleware_specs(config.middleware)
    roster = Roster.of(config, certificate_names)
    return Specs(
        config,
        written,
        network,
        tuple(certificate_names),
        forwarders,
        resolver,
        local,
        middleware,
        shared,
        provenance.on_network(network.route, _following(written, network)),
        roster,
        read_secret(config.tls.ticket_secret_file),
        read_secret(config.cookie_secret_file),
    )
