"""The calls that add, edit and remove devices, groups, lists, local names and forward zones."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from sheetbend.base.errors import UserError
from sheetbend.config.overlay import without_settings
from sheetbend.config.stored import KINDS, Stored, StoredEntry
from sheetbend.control.settings import edits
from sheetbend.control.settings.file_entries import file_entries
from sheetbend.control.settings.store import Editing, Reply, SettingsStore
from sheetbend.policy.lists.sources import ListSource, all_lists


class EntryEditor:
    def __init__(self, store: SettingsStore, download: Callable[[ListSource], Awaitable[None]]) -> None:
        """`download` fetches a list, or raises UserError."""
        self._store, self._download = store, download

    async def add(self, kind: str, fields: object) -> Reply:
        def add(old: Stored) -> tuple[Stored, str]:
            new, entry = edits.added(old, kind, fields)
            if new is not old and kind != "lists":  # a list of the file may be added for further groups
                self._refuse_if_in_file(kind, entry.key)
            return new, f"added {entry.title}"

        return await self._change(add)

    async def edit(self, kind: str, key: str, fields: object) -> Reply:
        def edit(old: Stored) -> tuple[Stored, str]:
            if entry := self._find(old, kind, key):
                new, entry = edits.edited(old, kind, entry, fields)
                return new, f"changed {entry.title}"
            for entry in old.of(kind):  # the same call may just have renamed it
                with suppress(UserError):
                    if edits.entry_from(kind, fields, entry) == entry and _renames(kind, fields):
                        return old, f"changed {entry.title}"
            raise UserError(_not_found(old, kind, key))

        return await self._change(edit)

    async def remove(self, kind: str, key: str) -> Reply:
        def remove(old: Stored) -> tuple[Stored, str]:
            if not (entry := self._find(old, kind, key)):
                return old, _not_found(old, kind, key)
            new = edits.removed(old, kind, entry)
            if kind == "groups" and key not in self._file_keys(kind):
                new = edits.regrouped(new, key, None)
            return new, f"removed {entry.title}"

        return await self._store.change(remove)

    async def _change(self, edit: Editing) -> Reply:
        """Makes a change, and refuses one whose new list cannot be downloaded. Other changes go on meanwhile."""
        old, config = self._store.stored, self._store.config
        if (new := edit(old)[0]).lists != old.lists:
            edits.configured(config, old, new)
            in_use = {(source.kind, source.place) for source in all_lists(config.local)}
            for entry in new.lists:
                if entry.enabled and entry.groups and entry not in old.lists and (entry.kind, entry.url) not in in_use:
                    await self._download(ListSource(entry.kind, entry.url))
        return await self._store.change(edit)

    def _find(self, stored: Stored, kind: str, key: str) -> StoredEntry | None:
        edits.check_kind(kind)
        if not (entry := stored.find(kind, key)):
            self._refuse_if_in_file(kind, key)
        return entry

    def _file_keys(self, kind: str) -> set[str]:
        return {row["key"] for row in file_entries(without_settings(self._store.config), kind)}

    def _refuse_if_in_file(self, kind: str, key: str) -> None:
        if key in self._file_keys(kind):
            entry = f"the {KINDS[kind].NOUN} {key}"
            raise UserError(f"{entry} is set in the configuration file or by a flag; change it there")


def _not_found(stored: Stored, kind: str, key: str) -> str:
    """Says that no entry has this key, and names one whose key differs in letter case or has further words."""
    text, typed = f"there is no such {KINDS[kind].NOUN} in the store", f"{key.casefold()} "
    alike = next((entry.key for entry in stored.of(kind) if f"{entry.key.casefold()} ".startswith(typed)), None)
    return f"{text}; there is one with the key {alike!r}" if alike else text


def _renames(kind: str, fields: object) -> bool:
    return isinstance(fields, dict) and KINDS[kind].KEY in fields
