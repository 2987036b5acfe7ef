"""The tables [recursion], [[stub]] and [dnssec]."""

from ipaddress import ip_address
from typing import Annotated, Self

import dns.name
from pydantic import Field, PlainValidator, model_validator

from boundary.settings import Settings
from resolver.settings import RecursionSettings
from sheetbend.config.fields import ConfigPath, Zone, Zones, parse_url
from transports.endpoint import Endpoint

TIME_SERVERS = """
    pool.ntp.org ntp.ubuntu.com ntp-bootstrap.ubuntu.com time.android.com time.aws.com time.cloudflare.com
    time.apple.com time.asia.apple.com time.euro.apple.com time-ios.apple.com time-macos.apple.com
    time.google.com time1.google.com time2.google.com time3.google.com time4.google.com
    time.nist.gov time-a.nist.gov time-b.nist.gov time.windows.com time.facebook.com ntp.aliyun.com
"""
"""The time servers that systems come with. systemd-timesyncd falls back on Google's numbered ones."""


def _parse_address(value: object) -> Endpoint:
    server = parse_url(value)
    if server.scheme != "udp" or not server.numeric:
        raise ValueError(f"{value!r} must be an IP address, with or without a port, such as 192.0.2.10 or [::1]:5300")
    return Endpoint("udp", str(ip_address(server.host)), server.port)


class StubZone(Settings):
    zone: Zone = Field(description="The zone whose authoritative servers these are.")
    servers: tuple[Annotated[Endpoint, PlainValidator(_parse_address)], ...] = Field(
        min_length=1, description="Addresses of the zone's authoritative servers, each with an optional port."
    )
    dnssec: bool = Field(
        default=True,
        description="Whether its answers are validated. For a private domain such as `lan`, the default is false.",
    )


class RecursionConfig(RecursionSettings):
    root_hints: ConfigPath | None = Field(
        default=None,
        description="A file that gives the root servers in zone-file format, in place of the built-in list.",
    )

    @model_validator(mode="after")
    def _has_a_family(self) -> Self:
        if not (self.ipv4 or self.ipv6):
            raise ValueError("ipv4 and ipv6 are both off, so no server could be reached")
        return self


class DnssecConfig(Settings):
    # pydantic's models have a method called `validate`, so the key has another name here.
    enabled: bool = Field(default=True, alias="validate", description="Validates answers, and withholds bogus ones.")
    trust_anchors: ConfigPath | None = Field(
        default=None,
        description="A file of DS or DNSKEY records to trust in place of the built-in root keys. It is never updated.",
    )
    negative_anchors: Zones = Field(default=(), description="Names at and below which nothing is validated (RFC 7646).")
    time_servers: Zones = Field(
        default=tuple(map(dns.name.from_text, TIME_SERVERS.split())),
        description="Domains that resolve unvalidated while the clock is behind, so that it can be set.",
    )
    aggressive_nsec: bool = Field(
        default=True, description="Answers from cached NSEC and NSEC3 records where they suffice (RFC 8198)."
    )
