"""Computes the new content of the settings store for each call. Nothing here has an effect. Refusals are UserError."""

import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from sheetbend.base.errors import UserError
from sheetbend.config.advice import main_fault, place_of
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config
from sheetbend.config.stored import CONFIGURING, EVERYONE, KINDS, MOST, Change, Device, Edit, Stored, StoredEntry

E = TypeVar("E", bound=StoredEntry)

ALPHABET = "abcdefghijkmnpqrstuvwxyz23456789"
"""The characters of a device's ID. It may have to be typed on a phone, so there is no l, o, 0 or 1."""
ID_LENGTH = 16
"""The characters in an ID, which hold 80 bits."""
KEPT_CHANGES = 50
KEPT_EDITS = 20_000
"""The most edits that are kept for undoing, apart from those of the newest change."""


def new_id() -> str:
    return "".join(secrets.choice(ALPHABET) for _ in range(ID_LENGTH))


def checked(model: type[E], fields: Mapping[str, Any]) -> E:
    try:
        return model.model_validate(dict(fields))
    except ValidationError as error:
        fault = main_fault(error)
        known = ", ".join(name for name in model.model_fields if name != "cert")
        causes = {
            "extra_forbidden": f"a {model.NOUN} has no such field; it has {known}",
            "missing": "this field is required",
            "tuple_type": "must be a list",
        }
        cause = causes.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
        raise UserError(": ".join(filter(None, (place_of(fault), cause.replace("Input should", "must"))))) from None


def check_kind(kind: str, kinds: Collection[str] = KINDS) -> None:
    if kind not in kinds:
        raise UserError(f"the kind must be one of {', '.join(kinds)}")


def entry_from(kind: str, fields: object, old: StoredEntry | None = None) -> StoredEntry:
    """Reads the fields that a caller gave. Those that are missing keep their values in `old`."""
    check_kind(kind, CONFIGURING)
    if not isinstance(fields, dict):
        raise UserError("an entry must be an object of fields")
    if "cert" in fields:
        raise UserError("cert: a path can be set only in the configuration file")
    if kind == "devices" and "id" in fields:
        kept = old.id if isinstance(old, Device) else None
        wanted = str(fields["id"]).lower()
        fields = fields | {"id": {"true": kept or new_id(), "false": None, "none": None}.get(wanted, fields["id"])}
    if kind == "names" and "value" in fields and old and old.model_dump()["type"] in ("A", "AAAA", "CNAME"):
        fields = {"type": ""} | fields
    return checked(KINDS[kind], (old.model_dump() if old else {}) | fields)


def added(stored: Stored, kind: str, fields: object) -> tuple[Stored, StoredEntry]:
    """Returns the store with a new entry, and that entry. Adding one that is there already changes nothing."""
    entry = entry_from(kind, fields)
    if not (old := stored.find(kind, entry.key)):
        return stored.but(**{kind: (*stored.of(kind), entry)}), entry
    if entry_from(kind, fields, old) != old:
        raise UserError(f"{old.title} exists already; edit it")
    return stored, old


def edited(stored: Stored, kind: str, old: StoredEntry, fields: object) -> tuple[Stored, StoredEntry]:
    entry = entry_from(kind, fields, old)
    if entry.key != old.key and (other := stored.find(kind, entry.key)):
        raise UserError(f"{other.title} exists already")
    stored = stored.but(**{kind: (entry if each is old else each for each in stored.of(kind))})
    return regrouped(stored, old.key, entry.key) if kind == "groups" else stored, entry


def removed(stored: Stored, kind: str, old: StoredEntry) -> Stored:
    return stored.but(**{kind: (each for each in stored.of(kind) if each is not old)})


def regrouped(stored: Stored, old: str, new: str | None) -> Stored:
    """Renames a group in all other entries or, without a new name, takes it out of them."""

    def moved(entries: Iterable[Any], to: str | None) -> Iterator[Any]:
        for entry in entries:
            if entry.group != old:
                yield entry
            elif to is not None:
                yield entry.model_copy(update={"group": to})

    def renamed(entry: E, field: str) -> E:
        names = (new if name == old else name for name in getattr(entry, field))
        return entry.model_copy(update={field: tuple(dict.fromkeys(name for name in names if name is not None))})

    return stored.but(
        rules=moved(stored.rules, new),
        pauses=(renamed(pause, "resumed") for pause in moved(stored.pauses, new)),
        devices=moved(stored.devices, new or EVERYONE),
        lists=(renamed(entry, "groups") for entry in stored.lists),
    )


def reconfigures(old: Stored, new: Stored) -> bool:
    return any(old.of(kind) != new.of(kind) for kind in CONFIGURING)


def configured(config: Config, old: Stored, new: Stored) -> Config | None:
    """Checks a change, and returns the configuration after it, or None if that stays as it is."""
    for kind, most in MOST.items():
        if len(new.of(kind)) > max(most, len(old.of(kind))):
            raise UserError(f"the store holds at most {most} {kind}; put some in a list or in the configuration file")
    if not reconfigures(old, new):
        return None
    changed = with_settings(config, new)
    for (kind, key), fault in changed.faults.items():
        entry = new.find(kind, key)
        if entry and ((kind, key) not in config.faults or entry != old.find(kind, key)):
            raise UserError(f"{entry.title}: {fault}")
    return changed


def unexpired(stored: Stored, now: float) -> Stored:
    rules = (rule for rule in stored.rules if rule.until is None or now < rule.until)
    return stored.but(rules=rules, pauses=(pause for pause in stored.pauses if now < pause.ends))


def recorded(old: Stored, new: Stored, summary: str, now: float) -> Stored:
    """Returns `new` with a record of how it differs from `old`, by which the change can be undone."""
    if not (edits := tuple(edit for kind in KINDS for edit in _differences(kind, old, new))):
        return old
    earlier = list(old.changes[1 - KEPT_CHANGES :])
    while sum(len(change.edits) for change in earlier) > KEPT_EDITS:
        del earlier[0]
    number = old.changes[-1].number + 1 if old.changes else 1
    change = Change(number=number, time=int(now), summary=summary, edits=edits)
    return new.but(changes=(*earlier, change), offered=dict.fromkeys((*old.offered, *new.offered)))


def _differences(kind: str, old: Stored, new: Stored) -> Iterator[Edit]:
    same = set(map(id, old.of(kind))) & set(map(id, new.of(kind)))
    before = {entry.key: (place, entry) for place, entry in enumerate(old.of(kind)) if id(entry) not in same}
    after = {entry.key: entry for entry in new.of(kind) if id(entry) not in same}
    for key in before | after:
        place, entry = before.get(key, (0, None))
        if entry != after.get(key):
            yield Edit(kind=kind, key=key, place=place, before=_fields(entry), after=_fields(after.get(key)))


def _fields(entry: StoredEntry | None) -> dict[str, Any] | None:
    return entry.model_dump(mode="json", exclude_defaults=True) if entry else None


def reverted(stored: Stored, change: Change) -> Stored:
    """Returns the store with the change undone. It refuses if a later change has touched one of the same entries."""
    kinds: dict[str, Iterable[object]] = {}
    for kind, model in KINDS.items():
        edits = [edit for edit in change.edits if edit.kind == kind]
        others = {entry.key: entry for entry in stored.of(kind)}
        for edit in edits:
            present = others.pop(edit.key, None)
            may_have_expired = not present and kind not in CONFIGURING
            if _fields(present) != edit.after and not may_have_expired:
                raise UserError(f"a later change has touched the same {model.NOUN}; undo that one first")
        kinds[kind] = entries = list(others.values())
        for edit in edits:
            if edit.before:
                entries.insert(edit.place, checked(model, edit.before))
    done = change.model_copy(update={"reverted": True})
    return stored.but(**kinds, changes=(done if each is change else each for each in stored.changes))
