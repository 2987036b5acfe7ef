"""How authoritative servers are reached."""

from pydantic import Field

from resolver.rrcache.effort import WorkLimits


class RecursionSettings(WorkLimits):
    prime: bool = Field(default=True, description="Asks a root server for the current root servers on first use.")
    qname_minimisation: bool = Field(
        default=True, description="Tells each server only as much of a name as it needs (RFC 9156)."
    )
    ipv4: bool = Field(default=True, description="Reaches authoritative servers over IPv4.")
    ipv6: bool = Field(default=True, description="Reaches authoritative servers over IPv6.")
    allow_loopback: bool = Field(default=False, description="Follows referrals to loopback addresses.")
    cache_bytes: int = Field(
        default=32 * 2**20,
        ge=2**16,
        description="Memory for delegations, keys, records and proofs, in each worker. The least used make room.",
    )
