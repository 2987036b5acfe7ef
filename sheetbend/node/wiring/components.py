"""Builds a server's parts from their specs. That binds and sends nothing, so a running server is not disturbed."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

from resolver.config import CoreConfig
from resolver.resolutions import SharedCache
from resolver.resolve.chain import ChainResolver
from sheetbend.config.schema import Config
from sheetbend.node.cookies import Cookies
from sheetbend.node.wiring.environment import SYSTEM, Environment
from sheetbend.node.wiring.specs import Specs
from sheetbend.node.wiring.upstreams import Forwarders
from sheetbend.policy.clients import noting_strangers
from sheetbend.policy.local import Local, build_local
from sheetbend.policy.own_rules import RulesInForce


@dataclass(frozen=True)
class Components:
    """The parts of a server that are built from one configuration."""

    specs: Specs
    forwarders: Forwarders
    resolver: ChainResolver
    local: Local
    # These three pass through every reload.
    environment: Environment
    secret: bytes
    limits: Counter[str]
    """How often each limit acted."""

    @property
    def config(self) -> Config:
        return self.specs.config

    def match(self, specs: Specs) -> bool:
        """Whether building these specs would change nothing."""
        return self.specs == specs and _is_current(self.local, specs)

    def with_rules(self, in_force: RulesInForce) -> Self:
        return replace(self, local=replace(self.local, in_force=in_force))

    def core_config(self, shared: SharedCache | None) -> CoreConfig:
        """Returns the parts and settings that the resolver's core needs."""
        config = self.config
        return CoreConfig(
            resolver=self.resolver,
            routes=self.resolver.routes,
            policies=self.local.groups.of,
            allow=config.allow,
            deny=config.deny,
            cookies=Cookies(self.secret, self.specs.cookie_secret).reply,
            identify=noting_strangers(self.specs.roster.identify, config),
            rates={
                f"client {c.name}": c.queries_per_second for c in config.clients if c.queries_per_second is not None
            },
            exempt=config.limits.exempt,
            cache=config.cache,
            limits=config.limits,
            shared=shared,
            idle_timeout=config.session.idle_timeout,
            nsid=self.local.nsid,
        )


def build_components(specs: Specs, old: Components | None = None, environment: Environment = SYSTEM) -> Components:
    """Builds the parts. One whose spec is unchanged is taken from `old`, with its caches. Raises ConfigError."""
    environment = old.environment if old else environment
    secret = old.secret if old else environment.random.randbytes(32)
    limits: Counter[str] = old.limits if old else Counter()
    # Connections, and all that was learnt of servers, hold for one network.
    here = old if old and old.specs.network.route == specs.network.route else None
    forwarders = Forwarders(specs.resolver.forwarders, secret, here.forwarders if here else None, limits, environment)
    if here and here.specs.resolver == specs.resolver:
        resolver = here.resolver
    else:
        resolver = specs.resolver.build(forwarders, limits, environment)
    if old and _is_current(old.local, specs):
        local = old.local
    else:
        local = build_local(specs.config, specs.certificate_names, old.local if old else None)
    return Components(specs, forwarders, resolver, local, environment, secret, limits)


def _is_current(local: Local, specs: Specs) -> bool:
    """Returns whether `local` was built from these specs, by its own record of the files that it read."""
    return local.inputs == specs.local and local.lists.serves(specs.local.lists)
