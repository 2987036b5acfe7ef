"""The whole configuration. docs/configuration.md is generated from it."""

from ipaddress import ip_address
from itertools import combinations
from typing import Annotated, Any, Literal, Self, TypeVar, cast

import dns.name
from pydantic import Field, PlainValidator, ValidationInfo, WrapValidator, model_validator

from boundary.networks import LOCAL
from boundary.settings import SessionLimits, SessionTimes, Settings
from resolver.settings import CoreLimits
from sheetbend.config.clients import ClientConfig, client_faults
from sheetbend.config.document import KeyOrigin
from sheetbend.config.fields import ConfigPath, Networks, each_zone
from sheetbend.config.forward import ForwardZone
from sheetbend.config.history import HistoryConfig
from sheetbend.config.local import GroupConfig, LocalConfig
from sheetbend.config.middleware import MiddlewareConfig
from sheetbend.config.operating import AdminConfig, CacheConfig, LogConfig
from sheetbend.config.recursion import DnssecConfig, RecursionConfig, StubZone
from sheetbend.config.spellings import listener_url
from sheetbend.config.state_dir import default_state_dir
from sheetbend.config.tls import TlsConfig
from transports.endpoint import DEFAULT_PORTS, Endpoint, parse_listener
from transports.server.settings import ProxySettings, TransportLimits

MOST_LISTENERS = 200
"""Linux passes at most 253 descriptors in one message."""
MOST_WORKERS = 256

UNPRIVILEGED_PORTS = {"udp": 8053, "tcp": 8053, "tls": 8853, "quic": 8853, "https": 8443, "h3": 8443}
"""The ports of the default listeners, which need no root."""
DEFAULT_LISTEN = tuple(
    parse_listener(f"{scheme}://{host}:{port}")[0]
    for scheme, port in UNPRIVILEGED_PORTS.items()
    for host in ("127.0.0.1", "[::1]")
)
PUBLIC_LISTEN = tuple(
    parse_listener(f"{scheme}://{host}")[0] for scheme in ("tls", "quic", "https", "h3") for host in ("0.0.0.0", "[::]")
)
"""The default listeners with `[tls.acme]`. They are public, since the certificate authority has to reach us."""
_PRIVATE = ("corp", "home", "home.arpa", "internal", "intranet", "lan", "local", "localdomain", "private")
PRIVATE_DOMAINS = tuple(map(dns.name.from_text, _PRIVATE))
"""Networks use these for names of their own, and the public DNS has nothing in them (RFC 6762 appendix G)."""


def overlap(one: Endpoint, other: Endpoint) -> bool:
    """Returns whether two listeners need the same port, so that the system would refuse to bind both."""
    first, second = ip_address(one.host), ip_address(other.host)
    same_port = (_port(one), one.over_udp, first.version) == (_port(other), other.over_udp, second.version)
    return same_port and (first == second or first.is_unspecified or second.is_unspecified)


def _port(listener: Endpoint) -> int:
    """Returns the port to compare. With port 0, schemes with the same standard port get the same free one."""
    return listener.port or -DEFAULT_PORTS[listener.scheme]


def _listeners(value: object, info: ValidationInfo) -> tuple[Endpoint, ...]:
    least = 0 if (info.context or {}).get("may_not_listen") else 1
    if not isinstance(value, list | tuple) or not least <= len(value) <= MOST_LISTENERS // 2:
        raise ValueError(f'must be a list of 1 to {MOST_LISTENERS // 2} URLs, such as ["tls://127.0.0.1:8853"]')
    endpoints = tuple(dict.fromkeys(each for url in value for each in parse_listener(listener_url(url), any_port=True)))
    for one, other in combinations(endpoints, 2):
        if overlap(one, other):
            raise ValueError(f"{one.public} and {other.public} need the same {'UDP' if one.over_udp else 'TCP'} port")
    return endpoints


def _workers(value: object) -> int | Literal["auto"]:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    if type(value) is not int or not 1 <= value <= MOST_WORKERS:
        raise ValueError(f'must be a number from 1 to {MOST_WORKERS}, or "auto"')
    return value


def is_private_name(name: dns.name.Name) -> bool:
    return any(map(name.is_subdomain, PRIVATE_DOMAINS))


_Route = TypeVar("_Route", bound=ForwardZone | StubZone)


def unvalidated_if_private(table: _Route) -> _Route:
    """Turns validation off for a zone such as `lan`, unless the user has set `dnssec` for it."""
    if "dnssec" in table.model_fields_set or not is_private_name(table.zone):
        return table
    return cast(_Route, table.model_copy(update={"dnssec": False}))


class Limits(TransportLimits, CoreLimits, SessionLimits):
    """The `[limits]` table, which joins the limits of the three packages below."""


class Config(Settings):
    _origins: list[KeyOrigin] = []  # noqa: RUF012 (pydantic copies it)
    """Where each value was written, for error messages. It is empty if all come from one file."""
    _remarks: tuple[str, ...] = ()
    """Warnings about `SHEETBEND_` variables that match no key."""
    _overlaid: dict[str, Any] = {}  # noqa: RUF012
    """The values that the keys had before the settings store's entries were added to them."""
    _faults: dict[tuple[str, str], str] = {}  # noqa: RUF012

    include: tuple[ConfigPath, ...] = Field(
        default=(), description="Further configuration files to read, or folders of `*.toml` files."
    )
    listen: Annotated[tuple[Endpoint, ...], PlainValidator(_listeners)] = Field(
        default=DEFAULT_LISTEN,
        description="The URLs to serve. A bare address means UDP and TCP, and port 0 means any free port.",
    )
    allow: Networks = Field(
        default=LOCAL, description="The addresses and networks whose clients are served. Others get REFUSED."
    )
    deny: Networks = Field(
        default=(), description="Addresses that get REFUSED, whatever `allow` and `[[clients]]` say."
    )
    allow_attached: bool = Field(
        default=False, description="Also serves the networks that this machine is in, except public IPv4 ones."
    )
    allow_gateway: bool = Field(
        default=True,
        description="If false, the default `allow` leaves out the addresses that a container's port proxy uses.",
    )
    cookie_secret_file: ConfigPath | None = Field(
        default=None, description="A file with the secret of DNS cookies, for machines that share an address."
    )
    state_dir: ConfigPath = Field(
        default_factory=default_state_dir,
        description="The folder for all that the server stores, such as its settings, keys, lists and cache.",
    )
    workers: Annotated[int | Literal["auto"], PlainValidator(_workers)] = Field(
        default=1, description='The number of processes that serve queries. `"auto"` means one for each CPU.'
    )
    watchdog: float = Field(
        default=10, ge=2, description="How long a worker's event loop may stand still before the worker is replaced."
    )
    user: str | None = Field(
        default=None,
        min_length=1,
        description="The user that a server started as root becomes once its ports are bound.",
    )

    tls: TlsConfig = Field(default_factory=TlsConfig, description="The certificate of the encrypted listeners.")
    clients: tuple[ClientConfig, ...] = Field(default=(), description="Devices that have a name, and may have a group.")
    session: SessionTimes = Field(default_factory=SessionTimes, description="The deadlines of a client's session.")
    limits: Limits = Field(default_factory=Limits, description="Bounds on clients and on work, in each worker.")
    cache: CacheConfig = Field(default_factory=CacheConfig, description="The cache of answers.")
    forward: Annotated[tuple[ForwardZone, ...], WrapValidator(each_zone)] = Field(
        default=(), description="Zones whose names go to other resolvers."
    )
    stub: Annotated[tuple[StubZone, ...], WrapValidator(each_zone)] = Field(
        default=(), description="Zones whose names go straight to the authoritative servers that you give."
    )
    recursion: RecursionConfig = Field(
        default_factory=RecursionConfig,
        description="How names are resolved from the root, and how much work one question may cause.",
    )
    dnssec: DnssecConfig = Field(default_factory=DnssecConfig, description="DNSSEC validation.")
    local: LocalConfig = Field(default_factory=LocalConfig, description="Own names, blocking and discovery.")
    middleware: tuple[MiddlewareConfig, ...] = Field(default=(), description="Your own code in the query path.")
    proxy: ProxySettings = Field(default_factory=ProxySettings, description="Load balancers in front of this server.")
    admin: AdminConfig = Field(default_factory=AdminConfig, description="The console and metrics.")
    history: HistoryConfig = Field(default_factory=HistoryConfig, description="The history of past queries.")
    log: LogConfig = Field(default_factory=LogConfig, description="The log, the query log and dnstap.")

    @model_validator(mode="after")
    def _listen_in_public(self) -> Self:
        if self.tls.acme and "listen" not in self.model_fields_set:
            self.__dict__["listen"] = PUBLIC_LISTEN
        return self

    @model_validator(mode="after")
    def _private_zones_are_unsigned(self) -> Self:
        """Turns validation off for private domains. The root proves that they do not exist, so it could only fail."""
        if not self.dnssec.trust_anchors:
            for key, tables in ("forward", self.forward), ("stub", self.stub):
                self.__dict__[key] = tuple(map(unvalidated_if_private, tables))
        return self

    @model_validator(mode="after")
    def _clients_fit(self) -> Self:
        for place, fault in client_faults(self.clients, self.local.group_names, self.published_names):
            raise ValueError(f"clients[{place + 1}].{fault}")
        return self

    @property
    def published_names(self) -> list[str]:
        """The names that go into certificates and discovery."""
        return [*(self.tls.acme or self.tls).names, str(self.local.server_name)]

    @property
    def faults(self) -> dict[tuple[str, str], str]:
        """Why an entry of the settings store is not used as it is, by its kind and key."""
        return self._faults

    def has_members(self, group: GroupConfig) -> bool:
        """Whether a network or one of `[[clients]]` is assigned to the group."""
        return bool(group.networks) or any(client.group == group.name for client in self.clients)

    def is_open(self, group: GroupConfig) -> bool:
        """Whether a client that is in no group may join this one through its DoH path.

        By default it may, unless the group lifts some of the common lists for members of its own.
        """
        if group.by_path is not None:
            return group.by_path
        common = self.local.blocklists or self.local.rpz or self.local.safe_search
        return not (common and (group.allowlists or not group.inherits) and self.has_members(group))
