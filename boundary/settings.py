"""The base of every settings table, and the tables that sessions obey."""

from ipaddress import ip_network

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork


class Settings(BaseModel):
    """Fixed once made, and strict about names, so that a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class SessionTimes(Settings):
    """The `[session]` table: how long a client may take over each step."""

    idle_timeout: float = Field(default=30, gt=0, description="Ends a session that asks nothing and is owed nothing.")
    handshake_timeout: float = Field(default=10, gt=0, description="Time to finish the TLS or QUIC handshake.")
    message_timeout: float = Field(default=10, gt=0, description="Time to finish a message once it has begun.")
    write_timeout: float = Field(
        default=10, gt=0, description="How long a client may go without reading or acknowledging answers that wait."
    )


class SessionLimits(Settings):
    """The keys of `[limits]` that bound sessions."""

    sessions: int = Field(
        default=20_000, ge=1, description="Open sessions. An idle one of the client with most makes room."
    )
    sessions_per_client: int = Field(
        default=256,
        ge=1,
        description="Open sessions of one client (an address, or an IPv6 /64). Its longest-idle one makes room.",
    )
    handshakes: int = Field(
        default=1024,
        ge=1,
        description="Handshakes in progress. The oldest of the client with most sessions makes room.",
    )
    queries_per_session: int = Field(
        default=256, ge=1, description="Queries in flight on one session. Further ones wait in the client."
    )
    buffered_bytes: int = Field(
        default=64 * 2**20,
        ge=1,
        description="Bytes held for clients that are slow to read or to send. The session that holds most is closed.",
    )
    exempt: tuple[IPvAnyNetwork, ...] = Field(
        default=(ip_network("127.0.0.0/8"), ip_network("::1")),
        description="Networks free of the limits on sessions, handshakes and queries a second.",
    )
