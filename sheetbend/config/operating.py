"""The tables that concern the program as a service: [cache], [admin] and [log]."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from boundary.settings import Settings
from resolver.settings import CacheSettings
from sheetbend.config.fields import ANY_CASE, ConfigPath, parse_name
from sheetbend.config.spellings import listener_url
from transports.endpoint import DOH_PATH, Endpoint, parse_listener, shown, split_url


def parse_host(value: str) -> str:
    """Reads an address or a host name, and spells it as a certificate or a Host header does."""
    try:
        return str(ip_address(value.strip().strip("[]")))
    except ValueError:
        name = parse_name(value).to_text(omit_final_dot=True)
    if not name.replace("-", "").replace("_", "").replace(".", "").isalnum():
        raise ValueError(f"{shown(value)!r} is neither a host name nor an IP address")
    return name


def _redis_url(value: str) -> str:
    """Checks the URL of a Redis or Valkey server. No error message repeats it, since it may hold a password."""
    try:
        url = split_url(value.strip())
        place = url.path if url.scheme == "unix" else url.hostname and url.port != 0
    except ValueError:
        place = None
    if not place or url.scheme not in ("redis", "rediss", "valkey", "valkeys", "unix"):
        escapes = "; in a password, write %2F for /, %3F for ? and %23 for #" * ("@" in value)
        raise ValueError(f"must be a URL of the form redis://host[:port][/db], rediss://host or unix:///path{escapes}")
    if url.scheme != "unix" and not (url.path.strip("/") or "0").isdecimal():
        raise ValueError("its path must be the number of a database")
    return url.scheme.replace("valkey", "redis") + value.strip()[len(url.scheme) :]


def _admin_address(value: object) -> Endpoint:
    address = listener_url(value)
    endpoint = parse_listener(address if "://" in address else f"http://{address}")[0]
    if endpoint.scheme not in ("http", "https") or endpoint.path != DOH_PATH:
        raise ValueError(f"{value!r} must be an address and a port, such as 127.0.0.1:8080 or https://0.0.0.0:8080")
    return Endpoint(endpoint.scheme, endpoint.host, endpoint.port)


HostName = Annotated[str, AfterValidator(parse_host)]


class CacheConfig(CacheSettings):
    save_interval: float = Field(
        default=300,
        ge=0,
        description="The time between saves of the cache, or 0 to keep it off the disk. If unset, the time grows with "
        "the cache's size.",
    )
    shared: Annotated[str, AfterValidator(_redis_url)] | None = Field(
        default=None,
        description="The URL of a Redis or Valkey server, through which several servers share their answers.",
    )
    shared_timeout: float = Field(
        default=0.2,
        gt=0,
        le=5,
        description="How long a query waits for the shared cache before it is resolved without.",
    )


class AdminConfig(Settings):
    listen: Annotated[Endpoint, PlainValidator(_admin_address)] | None = Field(
        default=None,
        description="The address and port of the console, `/metrics`, `/healthz` and `/readyz`; `https://` adds TLS.",
    )
    hosts: tuple[HostName, ...] = Field(
        default=(),
        description="Host names by which the console and the metrics may be reached, besides addresses and "
        "`localhost`.",
    )


class LogConfig(Settings):
    level: Annotated[Literal["debug", "info", "warning", "error"], ANY_CASE] = Field(
        default="info", description="The lowest level that is logged: `debug`, `info`, `warning` or `error`."
    )
    format: Annotated[Literal["text", "json"], ANY_CASE] = Field(
        default="text", description="`text` for people, or `json` lines."
    )
    queries: bool = Field(default=False, description="Logs each query with its client, name and rcode.")
    dnstap_file: ConfigPath | None = Field(
        default=None, description="A file to which each query and answer is written as dnstap."
    )
    dnstap_socket: ConfigPath | None = Field(default=None, description="The Unix socket of a dnstap collector.")

    @model_validator(mode="after")
    def _one_tap(self) -> Self:
        if self.dnstap_file and self.dnstap_socket:
            raise ValueError("give dnstap_file or dnstap_socket, not both")
        return self
