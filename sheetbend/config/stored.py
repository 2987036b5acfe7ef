"""The schema of the settings store, which has what people change while the server runs. See docs/settings.md.

Whoever has the console's token can make these entries, so no field that a call may set names a file or a program.
"""

import re
import time
from collections.abc import Callable
from ipaddress import ip_address
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import dns.name
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from boundary.networks import Network
from boundary.settings import Settings
from resolver.forwarding.forwarder import Strategy
from resolver.wire.names import dotted, host_name, lineage
from sheetbend.config.clients import ClientId, ClientName, Mac
from sheetbend.config.fields import checked_network, host_of, parse_url, parse_zones
from sheetbend.config.forward import ForwardZone
from sheetbend.config.local import GroupName, list_url
from sheetbend.config.services import SERVICES, service_key
from sheetbend.config.zone_file import read_record
from transports.endpoint import is_address

T = TypeVar("T")

EVERYONE = ""
"""The group name that stands for all clients."""
CLOCK_SLACK = 60
"""A clock that is set back further than this suspends a timed rule or a pause, which might else last for years."""

RuleAction = Literal["block", "allow"]


def _items(value: object) -> object:
    """Splits a text at its commas, which is how the command line gives a list."""
    return [each.strip() for each in value.split(",") if each.strip()] if isinstance(value, str) else value


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(values))


def _unless_empty(read: Callable[[str], str]) -> AfterValidator:
    return AfterValidator(lambda text: read(text) if text.strip() else "")


def _line(text: str) -> str:
    if not text.strip().isprintable():
        raise ValueError("must be one line of printable characters")
    return text.strip()


Line = Annotated[str, Field(max_length=2048), AfterValidator(_line)]
Several = Annotated[tuple[T, ...], Field(max_length=256), BeforeValidator(_items), AfterValidator(_distinct)]


def network_text(network: Network) -> str:
    """Writes a network as the store has it: a single address has no prefix length."""
    return str(network.network_address if network.num_addresses == 1 else network)


def _network(text: str) -> str:
    return network_text(checked_network(text))


def _host(text: str) -> str:
    if not (name := host_name(text.strip())):
        raise ValueError(f"{text!r} is not a domain name")
    return dotted(lineage(name)).decode()


def rule_name(typed: str) -> str:
    """Reads a name or a URL. A rule covers subdomains anyway, so the marks that say so in a list change nothing."""
    try:
        return _host(host_of(typed).removeprefix("||").removeprefix("*.").removesuffix("^"))
    except ValueError:
        raise ValueError(f"{typed!r} is not a domain name; patterns and addresses belong in a list") from None


def _between(text: str) -> str:
    if times := re.fullmatch(
        r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d) *[-\u2013] *([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)", text.strip(), re.A
    ):
        start, end = (f"{int(times[at]) % 24:02}:{times[at + 1]}" for at in (1, 3))
        if start != end:
            return f"{start}-{end}"
        raise ValueError("the two times are the same; leave them out for a rule that holds all day")
    raise ValueError(f"{text!r} is not two times of day, such as 21:00-07:00")


def for_group(group: str) -> str:
    """Returns the words that narrow a sentence to a group."""
    return f" for the group {group}" if group else ""


def clock_text(moment: float) -> str:
    """Writes a time on the server's clock, with its zone."""
    return time.strftime("%F %T %Z", time.localtime(moment))


Moment = Annotated[float, Field(ge=0, lt=2**37)]


class StoredEntry(Settings):
    """What all kinds of entry in the store have in common."""

    NOUN: ClassVar[str]
    KEY: ClassVar[str] = "name"

    @property
    def key(self) -> str:
        """The text that tells this entry from the others of its kind. Most kinds have it in the field `KEY`."""
        return str(getattr(self, self.KEY))

    @property
    def title(self) -> str:
        """The words that name this entry in a sentence. They hold no secret."""
        return f"the {self.NOUN} {self.key}"


class OwnRule(StoredEntry):
    """Blocks or allows a name with its subdomains, all domains of a service, or what a line of a list matches."""

    NOUN = "rule"

    name: Annotated[Line, _unless_empty(rule_name)] = ""
    service: Annotated[Line, _unless_empty(service_key)] = ""
    pattern: Line = ""
    """A line of a list, without the `@@` of an exception. It ranks as it would in a list. Only `import` makes these."""
    action: RuleAction
    group: Line = EVERYONE
    time: Annotated[int, Field(ge=0, lt=2**37)] = 0
    until: Moment | None = None
    between: Annotated[Line, _unless_empty(_between)] = ""

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        if bool(self.name) + bool(self.service) + bool(self.pattern) != 1:
            raise ValueError("give either a name or a service")
        return self

    @property
    def key(self) -> str:
        """Joins the subject and the conditions, so a name can have permanent, temporary and daily rules at once."""
        subject = self.name or (f"service:{self.service}" if self.service else f"pattern:{self.line}:")
        return "/".join((subject, self.group, self.between, "for" * (self.until is not None))).rstrip("/")

    @property
    def line(self) -> str:
        """Returns the pattern as a list would have it."""
        return "@@" * (self.action == "allow") + self.pattern

    @property
    def subject(self) -> str:
        if simple := re.fullmatch(r"(\|\|?)([\w.-]+)\^(\$important)?", self.pattern):
            return simple[2] + " (without its subdomains)" * (simple[1] == "|")
        if self.pattern:
            return self.pattern.removesuffix("$important")
        return SERVICES[self.service].title if self.service in SERVICES else self.name or self.service

    @property
    def conditions(self) -> str:
        """Says for whom and when it holds, as the end of a sentence."""
        daily = f" daily from {self.between.replace('-', ' to ')}" if self.between else ""
        return for_group(self.group) + daily + (f" until {clock_text(self.until)}" if self.until else "")

    @property
    def summary(self) -> str:
        return f"{self.action} {self.subject}{self.conditions}"

    @property
    def title(self) -> str:
        return f"the rule to {self.summary}"

    @property
    def domains(self) -> tuple[str, ...]:
        if self.name:
            return (self.name,)
        return SERVICES[self.service].domains if self.service in SERVICES else ()

    def holds(self, now: float) -> bool:
        """Returns whether the rule is in force. Daily times go by the wall clock, which follows daylight saving."""
        if self.until is not None and not self.time - CLOCK_SLACK <= now < self.until:
            return False
        if not self.between:
            return True
        (start, end), minute = self.between.split("-"), time.strftime("%H:%M", time.localtime(now))
        return start <= minute < end if start < end else not end <= minute < start


class Pause(StoredEntry):
    NOUN, KEY = "pause", "group"

    group: Line = EVERYONE
    began: Moment
    ends: Moment
    resumed: tuple[Line, ...] = ()
    """The groups that a pause for everyone leaves out."""

    @property
    def title(self) -> str:
        return f"the pause{for_group(self.group)}"

    def holds(self, now: float) -> bool:
        return self.began - CLOCK_SLACK <= now < self.ends

    def covers(self, group: str) -> bool:
        return self.group in (EVERYONE, group) and group not in self.resumed


class Device(StoredEntry):
    """A stored device, which becomes one of `[[clients]]`."""

    NOUN = "device"

    name: ClientName
    id: ClientId | None = Field(default=None, repr=False)
    addresses: Several[Annotated[Line, AfterValidator(_network)]] = ()
    mac: Several[Mac] = ()
    group: Annotated[Line, BeforeValidator(lambda value: value or EVERYONE)] = EVERYONE
    queries_per_second: int | None = Field(default=None, ge=0, lt=2**31)
    cert: str | None = None
    """An absolute path, from the `clients.toml` of an earlier release. No call can set it."""

    @model_validator(mode="after")
    def _can_be_known(self) -> Self:
        if not (self.id or self.cert or self.addresses or self.mac):
            raise ValueError("give it an id, an address or a MAC address to be known by")
        return self


class Group(StoredEntry):
    """A stored group, which becomes one of `[[local.groups]]`."""

    NOUN = "group"

    name: Annotated[GroupName, Field(max_length=64)]
    networks: Several[Annotated[Line, AfterValidator(_network)]] = ()
    safe_search: bool = False
    inherit: bool = True
    by_path: bool | None = None


def _groups(value: object) -> object:
    """Splits a text of group names at its commas. An empty name is kept, as it stands for the common lists."""
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


class ListEntry(StoredEntry):
    NOUN, KEY = "list", "url"

    url: Annotated[Line, AfterValidator(list_url)]
    name: Annotated[Line, Field(max_length=100)] = ""
    kind: Literal["blocklist", "allowlist", "rpz"] = "blocklist"
    groups: Annotated[Several[Line], BeforeValidator(_groups)] = (EVERYONE,)
    enabled: bool = True

    @property
    def title(self) -> str:
        return f"the list {self.name or self.url.partition('?')[0]}"


def _owner(text: str) -> str:
    return f"*.{_host(text[2:])}" if text.startswith("*.") else _host(text)


class LocalName(StoredEntry):
    """A stored record, which becomes one of `local.records`."""

    NOUN = "name"

    name: Annotated[Line, AfterValidator(_owner)]
    type: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9]{0,15}$"), AfterValidator(str.upper)]
    value: Line

    @model_validator(mode="before")
    @classmethod
    def _typed(cls, fields: Any) -> Any:
        """Chooses the type by the value if none is given, and writes addresses and targets in one way."""
        if not isinstance(fields, dict) or not isinstance(value := fields.get("value"), str):
            return fields
        value, given = value.strip(), str(fields.get("type") or "").upper()
        if given in ("", "A", "AAAA") and is_address(value):
            return fields | {"type": given or ("AAAA" if ":" in value else "A"), "value": str(ip_address(value))}
        if given in ("", "CNAME"):
            if not host_name(value):
                raise ValueError(f"{value!r} is not {'a' if given else 'an IP address or a'} domain name")
            return fields | {"type": "CNAME", "value": _host(value)}
        return fields

    @model_validator(mode="after")
    def _is_a_record(self) -> Self:
        read_record(self.key, 0)
        if (self.type, self.value) == ("CNAME", self.name):
            raise ValueError("an alias cannot lead to itself")
        return self

    @property
    def key(self) -> str:
        """The record, as a line of a zone file."""
        return f"{self.name} {self.type} {self.value}"


def _zone(text: str) -> str:
    """Normalises a zone's name. A network that stands for several reverse zones stays as it was typed."""
    zones = parse_zones(text)
    return zones[0].to_text(omit_final_dot=True) if len(zones) == 1 else text.lower()


def _upstream(text: str) -> str:
    if parse_url(text).scheme == "http":  # it could send a request to any path of any web service in the network
        raise ValueError("an http:// upstream can be set only in the configuration file")
    return text


class Forward(StoredEntry):
    """A stored forward zone, which becomes one of `[[forward]]`."""

    NOUN, KEY = "forward zone", "zone"

    zone: Annotated[Line, AfterValidator(_zone)] = "."
    upstreams: Several[Annotated[Line, AfterValidator(_upstream)]]
    bootstrap: Several[Annotated[Line, AfterValidator(_upstream)]] = ()
    strategy: Strategy = "ordered"
    dnssec: bool | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        self.tables()
        return self

    @property
    def title(self) -> str:
        return "the upstreams for all names" if self.zone == str(dns.name.root) else super().title

    def tables(self) -> list[ForwardZone]:
        table = ForwardZone.model_validate(self.model_dump(exclude_none=True))
        return [table.model_copy(update={"zone": zone}) for zone in parse_zones(self.zone)]


KINDS: dict[str, type[StoredEntry]] = {
    "rules": OwnRule,
    "pauses": Pause,
    "devices": Device,
    "groups": Group,
    "lists": ListEntry,
    "names": LocalName,
    "forwards": Forward,
}
CONFIGURING = ("devices", "groups", "lists", "names", "forwards")
"""The kinds that become part of the configuration. The others need no reload."""
MOST = {"rules": 10_000, "pauses": 1000, "devices": 2000, "groups": 200, "lists": 200, "names": 10_000, "forwards": 500}
"""The most entries of each kind. There is a limit because each change writes and applies the whole store."""


class Edit(Settings):
    """One entry before and after a change. None means that there was none."""

    kind: str
    key: str
    place: int
    """Where the entry stood among its kind."""
    before: dict[str, Any] | None = Field(default=None, repr=False)
    after: dict[str, Any] | None = Field(default=None, repr=False)


class Change(Settings):
    """One change of the store, with the edits by which it can be undone."""

    number: int
    time: int
    summary: str
    edits: tuple[Edit, ...]
    reverted: bool = False


class Stored(Settings):
    """The whole content of the settings store. In each kind the oldest entry comes first."""

    rules: tuple[OwnRule, ...] = ()
    pauses: tuple[Pause, ...] = ()
    devices: tuple[Device, ...] = ()
    groups: tuple[Group, ...] = ()
    lists: tuple[ListEntry, ...] = ()
    names: tuple[LocalName, ...] = ()
    forwards: tuple[Forward, ...] = ()
    changes: tuple[Change, ...] = ()
    offered: tuple[str, ...] = ()
    """The URLs of `local.starting_lists` that have been added once, so that a removed one does not come back."""

    def of(self, kind: str) -> tuple[StoredEntry, ...]:
        entries: tuple[StoredEntry, ...] = getattr(self, kind)
        return entries

    def find(self, kind: str, key: str) -> StoredEntry | None:
        return next((entry for entry in self.of(kind) if entry.key == key), None)

    def but(self, **kinds: Any) -> Self:
        """Returns a copy in which the given kinds have other entries, as in `but(rules=kept)`."""
        return self.model_copy(update={kind: tuple(entries) for kind, entries in kinds.items()})
