"""The `[local]` table: own names, blocking, groups and discovery."""

from collections import Counter
from ipaddress import IPv6Network
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from boundary.settings import Settings
from sheetbend.config.fields import (
    ConfigPath,
    DomainName,
    Networks,
    Zones,
    from_folder,
    https_url,
    parse_exact_name,
    text,
)
from sheetbend.config.spellings import record_advice
from sheetbend.config.zone_file import read_record
from transports.endpoint import split_url

Source = Path | str
"""Where a list comes from: a file, or a URL."""


def _source(value: object, info: ValidationInfo) -> Source:
    place = str(value) if isinstance(value, Path) else text(value).strip()
    if "://" not in place:
        return from_folder(Path(place), info)
    url, may_transfer = split_url(place), info.field_name in ("rpz", "trusted_lists")
    is_whole = url.hostname and url.port != 0 and url.path.strip("/") and url.username is None
    if url.scheme in ("axfr", "ixfr") and may_transfer and is_whole:
        return _transfer(url, info)
    transfer = " or axfr://host/zone?key=FILE" * may_transfer
    return https_url(place, f"a file, or a URL of the form https://host/path{transfer}")


def list_url(text: str) -> str:
    """Checks the URL of a list for the settings store."""
    if " " in text:
        raise ValueError("a URL cannot hold a space")
    return https_url(text, "a URL of the form https://host/path; files and zone transfers belong in the file")


def _transfer(url: SplitResult, info: ValidationInfo) -> str:
    if url.query and not url.query.startswith("key="):
        raise ValueError("a zone transfer takes only ?key=FILE, for its TSIG key")
    key = f"?key={quote(str(from_folder(Path(unquote(url.query[4:])), info)))}" if url.query else ""
    return f"axfr://{url.netloc}/{parse_exact_name(url.path.strip('/'))}{key}"


def transfer_key_file(url: str) -> Path | None:
    """Returns the file with a zone transfer's TSIG key, if its URL names one."""
    files = parse_qs(urlsplit(url).query).get("key")
    return Path(files[0]) if files else None


def _translation_prefix(value: object) -> IPv6Network:
    prefix = IPv6Network(text(value).strip())
    if prefix.prefixlen not in (32, 40, 48, 56, 64, 96) or prefix.network_address.packed[8]:
        raise ValueError("must be a /32, /40, /48, /56, /64 or /96 whose bits 64 to 71 are zero (RFC 6052)")
    return prefix


def _record(record: str) -> str:
    try:
        read_record(record, 0)
    except ValueError as error:
        raise ValueError(record_advice(record) or error) from None
    return record


def _group_name(name: str) -> str:
    if not (name.isascii() and name.replace("-", "").replace("_", "").isalnum()):
        raise ValueError("must be letters, digits, - and _, as it is part of a URL")
    return name


GroupName = Annotated[str, AfterValidator(_group_name)]
Sources = tuple[Annotated[Source, PlainValidator(_source)], ...]


class ListsConfig(Settings):
    blocklists: Sources = Field(default=(), description="Files or HTTPS URLs of names to block, in any usual format.")
    allowlists: Sources = Field(default=(), description="Lists, in the same formats, of names that are never blocked.")
    rpz: Sources = Field(default=(), description="Response policy zones, as files, HTTPS URLs or axfr:// URLs.")
    safe_search: bool = Field(default=False, description="Enforces safe search at the big search engines and YouTube.")


class GroupConfig(ListsConfig):
    name: GroupName = Field(description="The group's name, which also follows the DoH path, as in /dns-query/kids.")
    networks: Networks = Field(
        default=(),
        description="The addresses and networks of its clients. If several groups match, the narrowest network wins.",
    )
    by_path: bool | None = Field(
        default=None,
        description="Whether a client may choose this group by its DoH path. If unset, only clients that are in no "
        "group may.",
    )
    inherit: bool | None = Field(
        default=None,
        description="Whether the lists of `[local]` apply to it too. If unset, they do if it has a list of its own or "
        "safe search.",
    )

    @property
    def inherits(self) -> bool:
        filters = bool(self.blocklists or self.allowlists or self.rpz or self.safe_search)
        return filters if self.inherit is None else self.inherit


class LocalConfig(ListsConfig):
    special_use: bool = Field(
        default=True,
        description="Answers special-use names such as `test`, `onion`, `home.arpa` and private reverse zones without "
        "asking upstream.",
    )
    hosts: tuple[ConfigPath, ...] = Field(default=(), description="Hosts files whose names and addresses are served.")
    zones: tuple[ConfigPath, ...] = Field(default=(), description="Zone files that are served with authority.")
    records: tuple[Annotated[str, AfterValidator(_record)], ...] = Field(
        default=(), description='Single records in zone-file form, such as "nas.home.arpa A 192.168.1.5".'
    )
    ttl: int = Field(
        default=60, ge=0, lt=2**31, description="The TTL of blocked answers, hosts entries and records that give none."
    )
    null_address: bool = Field(
        default=False, description="Answers a blocked name with `0.0.0.0` or `::` in place of NXDOMAIN."
    )
    canaries: bool = Field(
        default=True, description="Where names are blocked, tells Firefox and iCloud Private Relay not to bypass us."
    )
    groups: tuple[GroupConfig, ...] = Field(default=(), description="Clients that get lists of their own.")

    starting_lists: tuple[Annotated[str, Field(max_length=2048), AfterValidator(list_url)], ...] = Field(
        default=(),
        description="Blocklist URLs that are added to the settings store once, at a start, so that the console can "
        "remove them.",
    )
    trusted_lists: Sources = Field(
        default=(),
        description="The list URLs that may rewrite names to other addresses. Other downloaded lists can only block "
        "and allow.",
    )
    refresh: float = Field(default=86400, ge=1, description="The time between downloads of each list URL.")
    download_timeout: float = Field(default=60, gt=0, le=3600, description="The time that one download may take.")
    download_bytes: int = Field(default=128 * 2**20, ge=1, description="The largest list that is downloaded.")
    download_ca_file: ConfigPath | None = Field(
        default=None, description="The certificates to trust for list URLs, in place of the system's."
    )

    rebinding_protection: bool = Field(default=False, description="Removes private addresses from public answers.")
    rebinding_exceptions: Zones = Field(default=(), description="Zones whose answers may hold private addresses.")
    dns64: bool = Field(default=False, description="Makes AAAA records for names that have only A records.")
    dns64_prefix: Annotated[IPv6Network, PlainValidator(_translation_prefix)] = Field(
        default=IPv6Network("64:ff9b::/96"), description="The prefix of the NAT64 translator."
    )

    discovery: bool = Field(default=True, description="Announces the encrypted listeners at _dns.resolver.arpa.")
    server_name: DomainName | None = Field(
        default=None,
        description="The host name that clients are told to use. The default is the certificate's first name.",
    )
    nsid: str = Field(default="", max_length=32, description="This server's identifier, for NSID and id.server.")
    version: str = Field(
        default="", max_length=60, description="The answer to version.bind; without one, that query is refused."
    )

    @property
    def group_names(self) -> list[str]:
        return [group.name for group in self.groups]

    @model_validator(mode="after")
    def _groups_are_distinct(self) -> Self:
        claims = Counter(
            claim
            for group in self.groups
            for claim in (f"the name {group.name}", *(f"the network {network}" for network in set(group.networks)))
        )
        for claim, groups in claims.items():
            if groups > 1:
                raise ValueError(f"two groups have {claim}")
        return self
