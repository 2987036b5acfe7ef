"""The `[[forward]]` tables."""

import base64
from dataclasses import replace
from typing import Annotated, Self

import dns.name
from pydantic import AfterValidator, Field, model_validator

from boundary.settings import Settings
from resolver.forwarding.forwarder import Strategy
from sheetbend.config.fields import ConfigPath, ServerUrl, Zone, parse_name
from transports.client.trust import expected_name
from transports.endpoint import DEFAULT_PORTS, Endpoint, shown

SYSTEM_RESOLVER = Endpoint("udp", "system", 53)
"""Stands for the upstream `system`, until `HostNetwork` puts the network's own resolvers in its place."""


def _pin(text: str) -> str:
    """Reads a key's SHA-256 digest in base64, with or without the prefixes of curl and HTTP key pinning."""
    try:
        digest = base64.b64decode(text.strip().removeprefix("sha256//").removeprefix("sha256/"), validate=True)
    except ValueError:
        digest = b""
    if len(digest) != 32:
        raise ValueError(f"{text!r} is not the base64 of a SHA-256 digest, which has 44 characters")
    return base64.b64encode(digest).decode()


def _server(server: Endpoint) -> Endpoint:
    name = expected_name(server)
    if server.host == "localhost":  # RFC 6761 §6.3: it needs no looking up
        return replace(server, host="127.0.0.1", server_name=name if server.encrypted else "")
    if not server.numeric:
        parse_name(server.host)
    return server


def _by_address(server: Endpoint) -> Endpoint:
    if not server.numeric:
        raise ValueError(f"{server.host!r} must be an IP address, since nothing could look it up")
    return server


_Server = Annotated[ServerUrl, AfterValidator(_server)]


class ForwardZone(Settings):
    zone: Zone = Field(default=dns.name.root, description="The zone, or a list of zones; the longest match wins.")
    upstreams: tuple[_Server, ...] = Field(
        description="The resolvers to ask, in order of preference: URLs, or `system` for the network's own."
    )
    ca_file: ConfigPath | None = Field(
        default=None, description="PEM certificates that upstreams are verified against, in place of the system's."
    )
    pins: tuple[Annotated[str, AfterValidator(_pin)], ...] = Field(
        default=(),
        description="Base64 SHA-256 digests of public keys; each upstream, or an issuer in its chain, must match one.",
    )
    bootstrap: tuple[Annotated[_Server, AfterValidator(_by_address)], ...] = Field(
        default=(), description="Resolvers, given by address, that look up the upstreams given by host name."
    )
    strategy: Strategy = Field(
        default="ordered", description="Which upstream is asked first: `ordered` as listed, or `fastest` as measured."
    )
    dnssec: bool = Field(
        default=True,
        description="Whether its answers are validated. For a private domain such as `lan`, the default is false.",
    )

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.upstreams:
            raise ValueError("upstreams must list at least one server")
        for server in self.upstreams:
            if not (server.numeric or self.bootstrap or server == SYSTEM_RESOLVER):
                port = f":{server.port}" if server.port != DEFAULT_PORTS[server.scheme] else ""
                name = f"#{server.server_name or server.host}" if server.encrypted else ""
                raise ValueError(
                    f"the upstream {server.host} is a host name, which a resolver cannot look up through itself; "
                    f"write {server.scheme}://ADDRESS{port}{shown(server.path)}{name} with its IP address, "
                    "or set bootstrap in the [[forward]] table to the address of a resolver that can find it"
                )
        if self.pins and not any(server.encrypted for server in self.upstreams):
            raise ValueError("pins are set, but no upstream is encrypted")
        return self
