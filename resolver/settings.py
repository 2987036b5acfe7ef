"""The settings tables of the query path and of recursion."""

from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from boundary.settings import Settings
from resolver.result import TtlBounds


class CacheSettings(Settings):
    size: int = Field(default=128 * 2**20, ge=0, description="Bytes of memory for cached answers, in each worker.")
    min_ttl: int = Field(
        default=0,
        ge=0,
        lt=2**31,
        description="Shorter TTLs are raised to this, except those of NXDOMAIN and empty answers.",
    )
    min_negative_ttl: int = Field(
        default=0, ge=0, lt=2**31, description="Shorter TTLs of NXDOMAIN and empty answers are raised to this."
    )
    max_ttl: int = Field(default=86400, ge=0, lt=2**31, description="Longer TTLs are lowered to this.")
    failure_ttl: int = Field(
        default=5,
        ge=1,
        le=300,
        description="How long a failure is cached, so that the question is not resolved again (RFC 9520).",
    )
    serve_stale: int = Field(
        default=86400, ge=0, description="How long past expiry an answer may stand in for a failure; 0 turns it off."
    )
    stale_wait: float = Field(
        default=1.8,
        ge=0,
        description="How long a client waits for a fresh answer when a stale one is at hand. It waits longer while "
        "name servers keep answering.",
    )
    prefetch: bool = Field(
        default=True,
        description="Refreshes the answers that are in use, and resolves the names that usually follow one that is "
        "asked for.",
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for key in ("min_ttl", "min_negative_ttl"):
            if (floor := getattr(self, key)) > self.max_ttl:
                raise ValueError(f"{key} ({floor}) is greater than max_ttl ({self.max_ttl})")
        return self

    @cached_property
    def ttls(self) -> TtlBounds:
        return TtlBounds(self.min_ttl, self.min_negative_ttl, self.max_ttl)


class CoreLimits(Settings):
    resolution_time: float = Field(
        default=5,
        gt=0,
        le=60,
        description="How long a client waits before it gets SERVFAIL. The resolution may go on for three times as "
        "long.",
    )
    resolutions: int = Field(
        default=32768,
        ge=1,
        description="The most resolutions that run or wait to start. A query that needs another gets SERVFAIL.",
    )
    waiting_queries: int = Field(
        default=65536, ge=1, description="The most queries that wait for resolutions. A further one gets SERVFAIL."
    )
    middleware_calls: int = Field(
        default=32768,
        ge=1,
        description="The most unfinished calls of each middleware. A further query for it gets SERVFAIL.",
    )
    client_share: float = Field(
        default=0.25,
        gt=0,
        le=1,
        description="The part of `resolutions`, `waiting_queries` and `middleware_calls` that one client may use. "
        "Work that it has abandoned counts too.",
    )
    queries_per_second: int = Field(
        default=1000,
        ge=0,
        description="The most queries a second from one client, or 0 for no limit. Beyond it, UDP replies are "
        "truncated and other transports get REFUSED.",
    )
    udp_answer_bytes: int = Field(
        default=4096,
        ge=512,
        le=65000,
        description="The largest UDP answer, whatever size the client offers. A larger one is truncated.",
    )


class WorkLimits(Settings):
    upstream_queries: int = Field(
        default=150, ge=1, description="The most queries to other servers that one question may cause."
    )
    chain_length: int = Field(
        default=16, ge=1, description="The most CNAME and DNAME records that one answer may follow."
    )
    lookup_depth: int = Field(
        default=6, ge=1, le=32, description="How deep lookups of name servers' addresses may nest."
    )
    missing_servers: int = Field(
        default=8, ge=1, description="How many lookups of name servers' addresses may find nothing, for one question."
    )
    trust_links: int = Field(
        default=64,
        ge=1,
        le=80,
        description="The most names for which one question may look up DNSSEC keys or delegations.",
    )
    signature_checks: int = Field(
        default=128, ge=1, description="The most signatures that are checked for one question."
    )
    signature_failures: int = Field(
        default=16, ge=1, description="How many signature checks may fail for one question."
    )
    nsec3_hashes: int = Field(
        default=256, ge=1, description="The most NSEC3 hashes that are computed for one question."
    )
    nsec3_iterations: int = Field(
        default=150, ge=0, description="A proof with more NSEC3 iterations makes its answer insecure (RFC 9276)."
    )


class RecursionSettings(WorkLimits):
    prime: bool = Field(default=True, description="Asks a root server for the current root servers on first use.")
    qname_minimisation: bool = Field(
        default=True, description="Shows the root and registries only the part of a name that they need (RFC 9156)."
    )
    ipv4: bool = Field(default=True, description="Reaches authoritative servers over IPv4.")
    ipv6: bool = Field(default=True, description="Reaches authoritative servers over IPv6.")
    allow_loopback: bool = Field(default=False, description="Follows referrals to loopback addresses.")
    cache_bytes: int = Field(
        default=32 * 2**20,
        ge=2**16,
        description="Bytes of memory for delegations, keys, records and proofs, in each worker.",
    )
