"""The `[[clients]]` tables: devices that are known by what they show, wherever they are."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from boundary.settings import Settings
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import expanded
from sheetbend.config.document import Document, read_toml
from sheetbend.config.fields import ConfigPath

FILE = "clients.toml"
"""In the state directory. It has the clients that `setup` has made, since we never write to the user's own file."""


def add_enrolled(document: Document) -> None:
    """Adds the clients of the state directory's file, but none whose name is taken. Raises ConfigError.

    Root may be reading what the server's user can write, so no other key of that file counts.
    """
    folder, written = document.values.get("state_dir"), document.values.get("clients", [])
    if not isinstance(folder, str | Path) or not isinstance(written, list):
        return
    path = document.folder / expanded(str(folder).strip()) / FILE
    if os.path.exists(path):  # noqa: PTH110 (Path.exists may raise)
        if not isinstance(tables := read_toml(path).get("clients", []), list):
            raise ConfigError(f"{path}: clients: write them as [[clients]] tables")
        taken = [each.get("name") for each in written if isinstance(each, dict)]
        if new := [each for each in tables if not (isinstance(each, dict) and each.get("name") in taken)]:
            document.add({"clients": new}, str(path))


def _name(name: str) -> str:
    if not name.isprintable() or not 0 < len(name.strip()) <= 64:
        raise ValueError("must be 1 to 64 printable characters")
    return name.strip()


def _id(text: str) -> str:
    """No message repeats it."""
    if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9-]{6,61}[a-zA-Z0-9]", text.strip()):
        raise ValueError("must be 8 to 63 letters, digits and inner hyphens; `sheetbend setup --name` makes one")
    return text.strip().lower()


class ClientConfig(Settings):
    name: Annotated[str, AfterValidator(_name)] = Field(description="Its name in the history and in list rules.")
    id: Annotated[str, AfterValidator(_id)] | None = Field(
        default=None, repr=False, description="Its secret, shown as /dns-query/ID or in the TLS name ID.SERVER_NAME."
    )
    cert: ConfigPath | None = Field(default=None, description="Its certificate; whoever holds that key is this client.")
    group: str | None = Field(default=None, description="Its group of `[[local.groups]]`.")
    queries_per_second: int | None = Field(
        default=None, ge=0, description="Its own rate, in place of that in `[limits]`; 0 is no limit."
    )

    @model_validator(mode="after")
    def _can_be_known(self) -> Self:
        if not (self.id or self.cert):
            raise ValueError("give it an id or a cert")
        return self


def check_clients(clients: Sequence[ClientConfig], groups: Sequence[str], published: Iterable[str]) -> None:
    """`published` are the names that go into certificates and discovery. Raises ValueError."""
    names, ids = Counter(client.name for client in clients), Counter(client.id for client in clients)
    labels = {label for name in published for label in name.split(".")}
    for place, client in enumerate(clients, 1):
        if names[client.name] > 1:
            fault = f"name: two clients are named {client.name}"
        elif client.id and ids[client.id] > 1:
            fault = "id: another client has the same"
        elif client.id in [name.lower() for name in (*groups, *names)]:
            fault = "id: it is the name of a group or a client, and so no secret"
        elif client.id in labels:
            fault = "id: a certificate or discovery would publish it; use a wildcard in the server's names"
        elif client.group is not None and client.group not in groups:
            fault = f"group: there is no group {client.group!r} in [[local.groups]]"
        else:
            continue
        raise ValueError(f"clients[{place}].{fault}")


def without_ids(names: Iterable[str], clients: Sequence[ClientConfig]) -> list[str]:
    """Those of a certificate's names that we may show."""
    ids = {client.id for client in clients}
    return [name for name in names if ids.isdisjoint(name.lower().split("."))]
