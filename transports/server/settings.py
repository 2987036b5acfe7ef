"""The settings tables of the listeners."""

from pydantic import Field, IPvAnyNetwork

from boundary.settings import Settings


class TransportLimits(Settings):
    """The keys of `[limits]` that bound HTTP and QUIC."""

    http_header_bytes: int = Field(
        default=16384,
        ge=1024,
        le=2**24,
        description="The most bytes in the URL and headers of one HTTP request. A larger request is refused.",
    )
    control_frames: int = Field(
        default=1000,
        ge=10,
        description="The most frames or requests that lead to no answer, such as resets and PINGs, that a session may "
        "send in a burst. It earns back a tenth of this number each second.",
    )
    quic_unproven: int = Field(
        default=64,
        ge=0,
        description="The most QUIC handshakes on one listener whose address may be forged. Further clients must first "
        "prove their address with a Retry.",
    )


class ProxySettings(Settings):
    """The `[proxy]` table: which peers may tell us their clients' addresses."""

    protocol_from: tuple[IPvAnyNetwork, ...] = Field(
        default=(), description="Proxies whose connections and datagrams must begin with a PROXY protocol v2 header."
    )
    headers_from: tuple[IPvAnyNetwork, ...] = Field(
        default=(), description="Proxies whose `Forwarded` or `X-Forwarded-For` header is believed."
    )
