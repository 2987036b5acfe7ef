"""The [history] table."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from boundary.settings import Settings
from sheetbend.config.fields import ANY_CASE, ConfigPath, ServerUrl
from transports.endpoint import Endpoint


def _router(server: Endpoint) -> Endpoint:
    if server.scheme != "udp" or not server.numeric:
        raise ValueError("must be an IP address, such as 192.168.1.1")
    return server


class HistoryConfig(Settings):
    keep: float | None = Field(
        default=None,
        ge=0,
        le=10**9,
        description="How long each query is kept. If unset, nothing is recorded and nothing is erased. 0 erases the "
        "history.",
    )
    size: int = Field(
        default=256 * 2**20,
        ge=4 * 2**20,
        description="The most bytes on disk; beyond them, the oldest rows are removed.",
    )
    rate: int = Field(default=20000, ge=1, description="The most rows a second from each worker; more are dropped.")
    addresses: Annotated[Literal["full", "short", "none"], ANY_CASE] = Field(
        default="full", description="What is kept of a client's address: `full`, `short` (/24 or /48) or `none`."
    )
    skip: tuple[str, ...] = Field(default=(), description="Names, addresses or networks of clients to leave out.")
    leases: tuple[ConfigPath, ...] = Field(default=(), description="dnsmasq or Kea lease files that name clients.")
    router: Annotated[ServerUrl, AfterValidator(_router)] | None = Field(
        default=None,
        description="The address of a router that is asked for the names of clients with private addresses.",
    )
    _for_new_rows: bool = False

    @property
    def governs_old_rows(self) -> bool:
        """Whether the user set `keep`, and not `--console`. Only then does it also apply to rows written earlier."""
        return self.keep is not None and not self._for_new_rows

    def recording(self, keep: float) -> Self:
        """Returns settings that record queries for so long, unless the user has set `keep`."""
        if self.keep is not None:
            return self
        settings = self.model_copy(update={"keep": keep})
        settings._for_new_rows = True
        return settings
