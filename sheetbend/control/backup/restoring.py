"""Puts a backup back: all of it while the server is stopped, or the settings and keys into one that runs."""

import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.files import drafting, make_folder, refuse_links, replacing, sync_folder, unused_name
from sheetbend.base.threads import in_thread
from sheetbend.config import store_file
from sheetbend.config.load import load_file
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import CA_FILE, HISTORY_FILE, default_state_dir
from sheetbend.control.backup.archive import CONFIG, KEYS, LIST_COPIES, STATE, Archive
from sheetbend.control.backup.saving import named_files
from sheetbend.control.history.search import HistoryFilter, search
from sheetbend.control.settings import edits
from sheetbend.control.settings.offline import lock_stopped
from sheetbend.control.settings.store import Reply, SettingsStore
from sheetbend.control.tls.credentials import from_pem
from sheetbend.policy.lists.sources import all_lists, digests_file

SUMMARY = "restored a backup"
IRREPLACEABLE = {"ca-key.pem": "CA", "account-key.pem": "ACME account"}
"""What the keys stand for that cannot be made again. One that a backup replaces is kept under another name."""
HISTORY_STAYS = "the history here stays; to get the backup's, run `sheetbend history --erase` and restore again"


class Plan(NamedTuple):
    config: Config
    """The configuration that the server will run with."""
    user_files: dict[Path, str]
    """The archive's member for each place."""
    absent: list[Path]
    """The files that the configuration reads, and that will still be missing."""


async def restore_running(archive: Archive, store: SettingsStore, load_files: Callable[[], Awaitable[None]]) -> Reply:
    """Restores the settings, keys and lists into a running server, but never the user's files, which may hold code."""
    folder = store.config.state_dir
    added: list[Path] = []

    def add_copies() -> None:
        config = edits.configured(store.config, store.stored, archive.stored) or store.config
        wanted = {source.path(folder) for source in all_lists(config.local) if isinstance(source.place, str)}
        for name in archive.below(STATE, LIST_COPIES):
            if (copy := folder / name) in wanted and not copy.exists():
                digests_file(copy).unlink(missing_ok=True)
                with replacing(copy) as target:
                    target.writelines(archive.chunks(STATE + name))
                added.append(copy)

    def replace_keys() -> list[str]:
        notes = []
        for name in archive.below(STATE, KEYS):
            if _needs_replacing(path := folder / name, archive, STATE + name):
                if path.name in IRREPLACEABLE and (old := durable.load(path, bytes)):
                    durable.save(kept := unused_name(path, ".old"), old)
                    notes.append(_key_note(path, kept))
                durable.save(path, archive.read(STATE + name), _mode(name))
        return notes

    try:
        await in_thread(add_copies)
        reply = await store.replace(archive.stored, SUMMARY)
    except (OSError, UserError) as error:
        for copy in added:
            copy.unlink(missing_ok=True)
        cause = f"cannot write the lists: {error.strerror}" if isinstance(error, OSError) else str(error)
        raise UserError(cause) from None
    notes = await in_thread(replace_keys)
    try:
        await load_files()
    except UserError as error:
        notes.append(f"its lists and keys are used from the next reload, since this one failed: {error}")
    if archive.config_name:
        notes.append("its configuration file and history are left out; `sheetbend restore` puts those back")
    return reply | {"notes": [*notes, *reply["notes"]]}


def restore_stopped(archive: Archive, file: Path | None) -> tuple[Path, list[str]]:
    """Restores everything while the server is stopped. Returns the state directory and notes. Raises UserError.

    Everything is unpacked beside its place before the first file is replaced, so a full disk changes nothing either.
    """
    try:
        with ExitStack() as held:
            config, user_files, absent = _plan(archive, file, held)
            folder = config.state_dir
            owner = lock_stopped(config, held)
            old = store_file.read(folder, file)
            stored = edits.recorded(old, archive.stored, SUMMARY, time.time())
            stored = stored.but(offered=dict.fromkeys((*archive.stored.offered, *config.local.starting_lists)))
            places = {folder / name: STATE + name for name in archive.below(STATE)}
            for path in places:
                refuse_links(path.parent, folder)
            keys = {folder / name for name in archive.below(STATE, KEYS)}
            places = {
                path: member
                for path, member in places.items()
                if path not in keys or _needs_replacing(path, archive, member)
            }
            notes = [
                f"{path} differs from the backup's, and stays as it is; `unzip -p {archive.label} {member}` shows that"
                for path, member in user_files.items()
                if os.path.lexists(path) and not _holds(path, archive, member)
            ]
            if folder / HISTORY_FILE in places and _has_history(folder):
                del places[folder / HISTORY_FILE]
                notes.append(HISTORY_STAYS)
            missing = {path: member for path, member in user_files.items() if not os.path.lexists(path)}
            drafts = {}
            for path, member in (places | missing).items():
                data = store_file.dump(stored) if path == folder / store_file.FILE else None
                is_roots = path in missing and os.geteuid() == 0 != owner and _folders_owner(path) == 0
                group = folder.stat().st_gid if is_roots else None
                drafts[path] = _unpack(archive, member, data, path, owner, group, held)
            for key in (path for path in places if path.name in IRREPLACEABLE and path.exists()):
                notes.append(_key_note(key, key.replace(unused_name(key, ".old"))))
            for path, draft in drafts.items():
                for stale in _companions(path) if path in places else ():
                    stale.unlink(missing_ok=True)
                draft.replace(path)
                sync_folder(path.parent)
    except OSError as error:
        raise UserError(f"cannot restore {error.filename or 'the backup'}: {error.strerror}") from None
    notes += [f"wrote {path}" for path in missing]
    notes += [f"the configuration needs {path}, which is neither here nor in the backup" for path in absent]
    if archive.config_name and not file:
        notes.append("the backup has a configuration file too; to get it, run this again with --config FILE")
    if config.middleware and missing:
        notes.append("the configuration runs middleware; read that code before you start the server")
    for place, fault in with_settings(config, stored).faults.items():
        notes.append(f"{(entry := stored.find(*place)) and entry.title} is not used as it is: {fault}")
    return folder, notes


def _plan(archive: Archive, file: Path | None, held: ExitStack) -> Plan:
    """Works out the configuration to restore for, and where the user's own files go.

    The archive never chooses a place itself: a file goes only where the configuration reads one, in its folder.
    """
    saved = {name: CONFIG + name for name in archive.below(CONFIG) if name != archive.config_name}
    if not file:
        if archive.config_name and _names_state_dir(archive) and "SHEETBEND_STATE_DIR" not in os.environ:
            raise UserError("the backup is of a server with its own state_dir; give its configuration with --config")
        return Plan(load_file(None), {}, [])
    folder = file.absolute().parent
    readable = file
    if archive.config_name and not os.path.lexists(file):
        trial = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="sheetbend-")))
        readable = trial / file.name
        for name, member in (saved | {file.name: CONFIG + archive.config_name}).items():
            if name.lower().endswith(".toml") or name == file.name:
                make_folder((trial / name).parent)
                (trial / name).write_bytes(archive.read(member))
    config, top = load_file(readable), readable.absolute().parent
    named = [folder / path.relative_to(top) if path.is_relative_to(top) else path for path in named_files(config)]
    wanted = {os.path.relpath(path, folder) for path in named}
    if readable != file:
        wanted |= {os.path.relpath(origin.source, top) for origin in config._origins}
        config = config.model_copy(update={"state_dir": _agreed_state_dir(config.state_dir, top, file)})
    places = {folder / name: member for name, member in saved.items() if name in wanted}
    for path in places:
        if not os.path.lexists(path):
            refuse_links(path.parent, folder)
    places |= {file.absolute(): CONFIG + archive.config_name} if archive.config_name else {}
    return Plan(config, places, [path for path in named if path not in places and not os.path.lexists(path)])


def _names_state_dir(archive: Archive) -> bool:
    lines = archive.read(CONFIG + archive.config_name).splitlines()
    return any(line.lstrip().startswith(b"state_dir") for line in lines)


def _agreed_state_dir(named: Path, trial: Path, file: Path) -> Path:
    """Returns the state directory to restore into. The archive could name any, so the user must agree to an odd one."""
    folder, named = file.absolute().parent, Path(os.path.normpath(named))
    if named == default_state_dir():
        return default_state_dir(file)
    place = folder / named.relative_to(trial) if named.is_relative_to(trial) else named
    is_inside = place.is_relative_to(folder) and "/." not in f"/{place.relative_to(folder)}"
    if "SHEETBEND_STATE_DIR" in os.environ or place == default_state_dir(file):
        return place
    if is_inside and place.resolve() == folder.resolve() / place.relative_to(folder):
        return place
    raise UserError(
        f"the backup's configuration keeps its state in {str(place)!r}, outside {folder}; "
        "to agree, run this again with SHEETBEND_STATE_DIR set to that"
    )


def _needs_replacing(path: Path, archive: Archive, member: str) -> bool:
    """Returns whether to take a key file from the backup. A certificate that has been renewed since then stays."""
    if path.name == "certificate.pem":
        with suppress(OSError, UserError):
            present, saved = (from_pem(pem, pem) for pem in (path.read_bytes(), archive.read(member)))
            is_newer = present.chain[0].not_valid_after_utc > saved.chain[0].not_valid_after_utc
            if is_newer and set(present.names) >= set(saved.names):
                return False
    return not _holds(path, archive, member)


def _key_note(key: Path, kept: Path) -> str:
    return f"the server now has the backup's {IRREPLACEABLE[key.name]}, and keeps its former key as {kept.name}"


def _has_history(folder: Path) -> bool:
    """Returns whether the state directory has past queries that can be read."""
    with suppress(UserError):
        return bool(search(folder.absolute(), HistoryFilter(), 1))
    return False


def _folders_owner(path: Path) -> int:
    return next(folder for folder in path.parents if folder.exists()).stat().st_uid


def _unpack(
    archive: Archive, member: str, data: bytes | None, path: Path, owner: int, group: int | None, held: ExitStack
) -> Path:
    """Writes the member, or else `data`, to a draft beside its place. Root gives it to the server's user.

    With a `group`, root keeps it and lets that group read it, so that the server cannot change what root will run.
    """
    if group is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
    mode, ids = (_mode(path.name), (owner, -1)) if group is None else (0o640, (0, group))
    make_folder(path.parent, owner)
    with drafting(path, held, mode, *ids) as file:
        file.writelines([data] if data else archive.chunks(member))
    return Path(file.name)


def _companions(path: Path) -> list[Path]:
    """Returns the files that describe the old content of this one, and would spoil the new."""
    if path.name == HISTORY_FILE:
        return [Path(f"{path}-{ending}") for ending in ("journal", "wal", "shm")]
    return [digests_file(path)] if path.parent.name == "lists" else []


def _mode(name: str) -> int:
    return 0o644 if name == CA_FILE else 0o600


def _holds(path: Path, archive: Archive, member: str) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return all(file.read(len(chunk)) == chunk for chunk in archive.chunks(member)) and not file.read(1)
    return False
