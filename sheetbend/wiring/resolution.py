"""Builds the resolve stage from the configuration."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import dns.name

from resolver.lookup import names
from resolver.lookup.lookup import Lookup
from resolver.lookup.routing import Route, Routes, Upstreams

if TYPE_CHECKING:
    from sheetbend.config.schema import Config


def build_resolver(config: "Config", forwarders: Mapping[dns.name.Name, Upstreams], limits: Counter[str]) -> Lookup:
    routes = [Route(names.from_dnspython(z.zone), forwarders[z.zone], dnssec=z.dnssec) for z in config.forward]
    return Lookup(Routes(routes), time.time, config.recursion, limits)


def trust_fingerprint(config: "Config") -> str:
    return hashlib.sha256(repr(config.dnssec).encode()).hexdigest()
