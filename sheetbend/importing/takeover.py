"""What an importer has found, in our terms, and what it has had to leave."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError, model_validator

from resolver.stages.blocking.tally import Tally
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.config.advice import place_of
from sheetbend.config.fields import parse_url, parse_zones
from sheetbend.config.stored import EVERYONE, KINDS, MOST, Forward, Group, ListEntry, LocalName, OwnRule, StoredEntry
from sheetbend.control.settings.edits import checked
from sheetbend.policy.formats.lists import read_list
from sheetbend.policy.lists.sources import lines_of
from sheetbend.policy.table import RuleTable

S = TypeVar("S", bound="Section")
E = TypeVar("E", bound=StoredEntry)

DEFAULT = EVERYONE
"""The group name that stands for the clients that are in no group."""
DEFAULT_GROUP = "default"
"""The group that takes in those clients, where they need something that others must not get."""

Lines = Callable[[], Iterable[str]]


class Section(BaseModel):
    """A part of the other program's file. Unknown keys are ignored, and an empty value counts as missing."""

    @model_validator(mode="before")
    @classmethod
    def _without_empty(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {key: value for key, value in values.items() if value not in ("", "null", "~")}


def read_section(model: type[S], values: object, path: Path) -> S:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(f"{path}: {place_of(fault)}: {fault['msg']}") from None


@dataclass
class FileList:
    """A list that was a file. The store takes no paths, so the configuration file will name a copy."""

    kind: str
    lines: Lines
    groups: Collection[str]


@dataclass
class Takeover:
    program: str
    keys: dict[str, Any] = field(default_factory=dict)
    """The values for the configuration file, by their dotted keys."""
    hosts: list[str] = field(default_factory=lambda: ["0.0.0.0", "::"])
    port: int = 53
    encrypted: dict[str, int] = field(default_factory=dict)
    """The port of each encrypted transport, by scheme."""
    entries: dict[str, dict[str, Any]] = field(default_factory=lambda: {kind: {} for kind in KINDS})
    """The entries for the settings store, by kind and key."""
    rules: dict[OwnRule, set[str]] = field(default_factory=dict)
    """The rules, each with the groups that it is for."""
    copies: dict[str, Lines] = field(default_factory=dict)
    """What the other program last downloaded, by URL."""
    files: list[FileList] = field(default_factory=list)
    safe_search: bool = False
    """Whether the clients that are in no group get safe search."""
    left: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    _types: dict[str, set[str]] = field(default_factory=dict)

    def leave(self, what: str, why: object) -> None:
        self.left.append(f"{what}: {why}")

    def _checked(self, model: type[E], what: str, fields: dict[str, Any]) -> E | None:
        try:
            return checked(model, fields)
        except UserError as error:
            self.leave(what, error)
            return None

    def add(self, kind: str, what: str, /, **fields: Any) -> StoredEntry | None:
        """Adds an entry for the store, or notes why it cannot be had."""
        if entry := self._checked(KINDS[kind], what, fields):
            if entry.key in self.entries[kind] or len(self.entries[kind]) < MOST[kind]:
                self.entries[kind][entry.key] = entry
                return entry
            self.leave(what, f"the store holds at most {MOST[kind]} {kind}")
        return None

    def add_group(self, title: str, **fields: Any) -> str | None:
        """Returns the group's name, which is the title as far as it can stand in a URL."""
        stem = re.sub(r"[^a-z0-9_]+", "-", title.lower()).strip("-")[:56] or "group"
        name = _unused(stem, [DEFAULT_GROUP, *self.entries["groups"]])
        # No path may lead into a group, since the other program offered no such way out of one's lists.
        return name if self.add("groups", f"the group {title}", name=name, by_path=False, **fields) else None

    def add_device(self, title: str, **fields: Any) -> StoredEntry | None:
        name = _unused(_one_line(title)[:56] or "device", self.entries["devices"])
        return self.add("devices", f"the client {title}", name=name, **fields)

    def add_network(self, network: str, group: str) -> None:
        old: Group = self.entries["groups"][group]
        self.add("groups", f"the client {network}", **old.model_dump() | {"networks": (*old.networks, network)})

    def own_groups(self, groups: Collection[str]) -> list[str]:
        """Returns the groups that must name a list, which are those that do not inherit it as a common list."""
        inherit = [name for name, group in self.entries["groups"].items() if group.inherit and DEFAULT in groups]
        return sorted(set(groups).difference(inherit))

    def add_list(
        self, place: str, title: str, kind: str, enabled: bool, groups: Collection[str], copy: Lines | None
    ) -> None:
        what, place = f"the list {place.partition('?')[0]}", place.strip()
        if "://" not in (path := re.sub(r"(?i)^file://", "", place)):
            if not enabled:
                self.leave(what, "it is a file, and is disabled")
            elif lines := copy or (Path(path).is_file() and partial(lines_of, Path(path))):
                self.files.append(FileList(kind, lines, self.own_groups(groups)))
                self.changed.append(f"{what} is copied beside the configuration file, and is edited there")
            else:
                self.leave(what, "the file is not on this machine")
            return
        if (url := re.sub(r"(?i)^http://", "https://", place)) != place:
            self.changed.append(f"{what} is downloaded over HTTPS")
        old: ListEntry | None = self.entries["lists"].get(url)
        if old and old.enabled and (old.kind != kind or not enabled):
            self.leave(f"{what}, as a second {kind}", f"the same URL is a {old.kind} already")
            return
        groups = self.own_groups([*groups, *(old.groups if old and old.enabled else ())])
        name = _one_line(title)[:100]
        if (entry := self.add("lists", what, url=url, name=name, kind=kind, enabled=enabled, groups=groups)) and copy:
            self.copies[entry.key] = copy

    def add_line(self, what: str, line: str, groups: Collection[str]) -> None:
        """Makes a rule of a line in a list's syntax."""
        read_list([f"{line}\n"], tally := Tally("rule", what), RuleTable(len(line)))
        if tally.loaded:
            action = "allow" if line.startswith("@@") else "block"
            self.add_rule(what, groups, pattern=line.removeprefix("@@"), action=action)
        elif tally.skipped:
            self.leave(what, "lists here have no such rule")

    def add_rule(self, what: str, groups: Collection[str], **fields: Any) -> None:
        if rule := self._checked(OwnRule, what, fields):
            self.rules.setdefault(rule, set()).update(groups)

    def add_name(self, name: str, value: str) -> None:
        """Adds a local name. An alias cannot stand beside other records, so the first to come stays."""
        what = f"the name {name} for {value}"
        if not (entry := self._checked(LocalName, what, {"name": name, "value": value})):
            return
        types = self._types.setdefault(entry.name, set())
        if types and "CNAME" in (*types, entry.type) and entry.key not in self.entries["names"]:
            self.leave(what, "an alias must be the only record of its name")
        elif self.add("names", what, **entry.model_dump()):
            types.add(entry.type)

    def add_upstream(self, zone: str, server: str, **fields: Any) -> None:
        """Appends a server to the zone's upstreams. A network stands for its reverse zones."""
        what = f"the upstream {server.partition('?')[0]}" + f" for {zone}" * (zone != ".")
        try:
            zones = [each.to_text(omit_final_dot=True) for each in parse_zones(zone)]
        except ValueError as error:
            self.leave(what, error)
            return
        if len(zones) > 1 and self.entries["forwards"].keys().isdisjoint(zones):
            zones = [zone.lower()]  # one entry can stand for them all
        for each in zones:
            old: Forward | None = self.entries["forwards"].get(each)
            servers = tuple(dict.fromkeys((*(old.upstreams if old else ()), server)))
            options = fields | ({"strategy": "ordered"} if len(servers) == 1 else {})
            with suppress(ValueError):
                options |= {"bootstrap": ()} if all(parse_url(one).numeric for one in servers) else {}
            if not self.add("forwards", what, zone=each, upstreams=servers, **options):
                return


def _one_line(title: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in title).split())


def _unused(stem: str, taken: Collection[str]) -> str:
    names = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
