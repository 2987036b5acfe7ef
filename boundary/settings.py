"""The base of every settings table, and the tables that sessions obey."""

from ipaddress import ip_network

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork


class Settings(BaseModel):
    """Fixed once made, and strict about names, so that a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)


class SessionTimes(Settings):
    """The `[session]` table: how long a client may take over each step."""

    idle_timeout: float = Field(
        default=30, gt=0, description="How long a session may stay open while it asks nothing and is owed no answer."
    )
    handshake_timeout: float = Field(
        default=10, gt=0, description="How long a client may take over the TLS or QUIC handshake."
    )
    message_timeout: float = Field(
        default=10, gt=0, description="How long a client may take to finish a message that it has begun."
    )
    write_timeout: float = Field(
        default=10, gt=0, description="How long a client may go without reading or acknowledging answers that wait."
    )


class SessionLimits(Settings):
    """The keys of `[limits]` that bound sessions."""

    sessions: int = Field(
        default=20_000,
        ge=1,
        description="The most open sessions. At the limit, the client with the most loses an idle one.",
    )
    sessions_per_client: int = Field(
        default=256,
        ge=1,
        description="The most open sessions of one address or IPv6 /64. At the limit, it loses the one that has been "
        "idle longest.",
    )
    handshakes: int = Field(
        default=1024,
        ge=1,
        description="The most unfinished handshakes. At the limit, the client with the most sessions loses its oldest.",
    )
    queries_per_session: int = Field(
        default=256, ge=1, description="The most unanswered queries on one session. The client must wait to send more."
    )
    buffered_bytes: int = Field(
        default=64 * 2**20,
        ge=1,
        description="The most bytes held for clients that are slow to read or to send. At the limit, the session that "
        "holds most is closed.",
    )
    exempt: tuple[IPvAnyNetwork, ...] = Field(
        default=(ip_network("127.0.0.0/8"), ip_network("::1")),
        description="Networks to which the limits on sessions, handshakes and queries a second do not apply.",
    )
