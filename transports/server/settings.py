"""The settings tables of the listeners."""

from pydantic import Field, IPvAnyNetwork

from boundary.settings import Settings


class TransportLimits(Settings):
    http_header_bytes: int = Field(
        default=16384, ge=1024, description="The head of one HTTP request, its URL included. A larger one is refused."
    )
    control_frames: int = Field(
        default=1000,
        ge=10,
        description="HTTP/2 frames that bring no answer (resets, PING, SETTINGS) at once; a tenth more each second.",
    )


class ProxySettings(Settings):
    protocol_from: tuple[IPvAnyNetwork, ...] = Field(
        default=(), description="Proxies whose connections and datagrams must begin with a PROXY protocol v2 header."
    )
    headers_from: tuple[IPvAnyNetwork, ...] = Field(
        default=(), description="Proxies whose `Forwarded` or `X-Forwarded-For` header is believed."
    )
