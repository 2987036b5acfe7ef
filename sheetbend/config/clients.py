"""The `[[clients]]` tables: devices that are known by an ID, a certificate, an address or a MAC address."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from boundary.settings import Settings
from sheetbend.config.fields import ConfigPath, Networks


def _name(name: str) -> str:
    if not name.isprintable() or not 0 < len(name.strip()) <= 64:
        raise ValueError("must be 1 to 64 printable characters")
    return name.strip()


def _id(text: str) -> str:
    """Checks a client's ID. It is a secret, so the error message does not repeat it."""
    if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9-]{6,61}[a-zA-Z0-9]", text.strip()):
        raise ValueError("must be 8 to 63 letters, digits and inner hyphens; `sheetbend setup --name` makes one")
    return text.strip().lower()


def _mac(text: str) -> str:
    """Reads a MAC address that is written with colons, hyphens, Cisco's dots or no separators."""
    if not re.fullmatch(r"[0-9a-f]{2}([:.-]?[0-9a-f]{2}){5}", typed := text.strip().lower()):
        raise ValueError(f"{text!r} is not a MAC address, such as 02:00:00:00:00:30")
    return bytes.fromhex(re.sub("[:.-]", "", typed)).hex(":")


ClientName = Annotated[str, AfterValidator(_name)]
ClientId = Annotated[str, AfterValidator(_id)]
Mac = Annotated[str, AfterValidator(_mac)]


class ClientConfig(Settings):
    name: ClientName = Field(
        description="The device's name, as the history shows it and as rules in lists refer to it."
    )
    id: ClientId | None = Field(
        default=None,
        repr=False,
        description="A secret by which it is served from anywhere. It sends that in the DoH path, as `/dns-query/ID`, "
        "or in the TLS host name, as `ID.SERVER_NAME`.",
    )
    cert: ConfigPath | None = Field(
        default=None,
        description="A file with its client certificate. Whoever holds that certificate's key counts as this device.",
    )
    addresses: Networks = Field(default=(), description="Its addresses or networks. `allow` still applies to them.")
    mac: tuple[Mac, ...] = Field(
        default=(), description="Its MAC addresses, on a link that it shares with the server. `allow` still applies."
    )
    group: str | None = Field(default=None, description="The name of its group, from `[[local.groups]]`.")
    queries_per_second: int | None = Field(
        default=None,
        ge=0,
        description="Its own limit on queries a second, in place of that in `[limits]`. 0 means no limit.",
    )

    @model_validator(mode="after")
    def _can_be_known(self) -> Self:
        if not (self.id or self.cert or self.addresses or self.mac):
            raise ValueError("a client needs an id, a cert, addresses or a mac to be known by")
        return self


def client_faults(
    clients: Sequence[ClientConfig], groups: Sequence[str], published: Iterable[str]
) -> Iterator[tuple[int, str]]:
    """Yields the index of each faulty client, and the key and cause. If two clients clash, the later is at fault.

    `published` are the names that go into certificates and discovery.
    """
    public = {name.lower() for name in (*groups, *(client.name for client in clients))}
    labels = {label for name in published for label in name.split(".")}
    names: set[str] = set()
    owners: dict[object, str] = {}
    for place, client in enumerate(clients):
        marks = [("mac", each) for each in client.mac] + [("addresses", each) for each in client.addresses]
        if client.name in names:
            yield place, f"name: two clients are named {client.name}"
        elif client.id and ("id", client.id) in owners:
            yield place, "id: another client has the same ID"
        elif client.id in public:
            yield place, "id: it must be secret, but is also the name of a group or a client"
        elif client.id in labels:
            yield place, "id: a certificate or discovery would publish it; use a wildcard in the server's names"
        elif taken := next((mark for mark in marks if mark in owners), None):
            yield place, f"{taken[0]}: the client {owners[taken]} has {taken[1]} already"
        elif client.group is not None and client.group not in groups:
            yield place, f"group: there is no group {client.group!r} in [[local.groups]]"
        else:
            names.add(client.name)
            owners |= dict.fromkeys([("id", client.id), *marks], client.name)


def without_ids(names: Iterable[str], clients: Sequence[ClientConfig]) -> list[str]:
    """Returns a certificate's names without those that hold a client's ID, which must not be shown."""
    ids = {client.id for client in clients}
    return [name for name in names if ids.isdisjoint(name.lower().split("."))]
