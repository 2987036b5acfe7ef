"""Where a server's state directory is. It imports little, so that the control commands start quickly."""

import json
import os
import re
import tempfile
import time
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.files import expanded, is_owners_alone, read_text, replacing
from sheetbend.base.unix_socket import connect_unix
from sheetbend.config.document import Document

SERVICE_FOLDER, SERVICE_STATE = Path("/etc/sheetbend"), Path("/var/lib/sheetbend")
"""The configuration folder and the state directory of conf/sheetbend.service."""
SERVICE_UNIT = Path("/etc/systemd/system/sheetbend.service")
USUAL_HOME = "~/.local/state"
MEMORY = Path("/dev/shm")
SERVERS = "servers"
CA_FILE, CONTROL_SOCKET, HISTORY_FILE = "ca.pem", "control.sock", "history.sqlite"
LONGEST_START = 3600
"""Seconds. An older note whose server does not answer was left by a crash."""


def default_state_dir(file: Path | None = None) -> Path:
    """Returns the state directory for a configuration that names none.

    The service's is also found by commands that run outside the service.
    """
    ours = str(os.getpid())
    if (given := os.environ.get("STATE_DIRECTORY")) and os.environ.get("SYSTEMD_EXEC_PID", ours) == ours:
        return Path(given.partition(":")[0]).absolute()
    installed = os.path.lexists(SERVICE_STATE) or os.path.lexists(SERVICE_UNIT)
    if file and file.parent.resolve() == SERVICE_FOLDER.resolve() and installed:
        return SERVICE_STATE
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (home if home.is_absolute() else expanded(USUAL_HOME).absolute()) / "sheetbend"


def stand_in_for(folder: Path, owner: int | None = None, purpose: str = "") -> Path:
    """Returns the folder in memory that takes the place of a state directory that cannot be written.

    Anyone can make folders there. So this is the one that its owner has made, or else a name that nobody can guess.
    """
    checksum = zlib.crc32(os.fsencode(os.path.realpath(folder)))
    stem, memory = f"sheetbend-{os.geteuid() if owner is None else owner}-{checksum:08x}{purpose}", _memory()
    for made in (*sorted(memory.glob(f"{stem}.*")), memory / stem):  # release 0.3.0 used the stem alone
        with suppress(OSError):
            if is_owners_alone(made, owner) and made.is_dir():
                return made
    return memory / f"{stem}.{os.urandom(8).hex()}"


def spare_for(folder: Path, owner: int | None = None) -> Path:
    """Returns the folder in memory where files wait that the state directory's disk has refused."""
    return stand_in_for(folder, owner, "-unwritten")


def is_stand_in(folder: Path) -> bool:
    return folder.parent == _memory() and bool(re.fullmatch(r"sheetbend-\d+-\w{8}(\.\w+)?", folder.name))


def _memory() -> Path:
    return MEMORY if os.access(MEMORY, os.W_OK) else Path(tempfile.gettempdir())


def configured_state_dir(path: Path | None) -> Path:
    """Returns the state directory that a configuration file names. The rest of the file may be broken."""
    value = _written(path)
    start = path.absolute().parent if path else Path.cwd()
    return start / expanded(value) if isinstance(value, str) else default_state_dir(path)


def state_dir_of(path: Path | None) -> Path:
    """Returns the folder in which the server of this configuration file runs, or else the one that the file names.

    That may be a stand-in. With no file, and no server in the default directory, it is that of the one server that
    runs: the service, or one that `announced` itself. Raises UserError if there are several.
    """
    named = configured_state_dir(path)
    if (served := _served_at(named)) or path or _variable("STATE_DIR"):
        return served or named
    is_usual = named == expanded(USUAL_HOME).absolute() / "sheetbend"
    known = {SERVICE_STATE: ""} if is_usual else {}
    for home in (named, SERVICE_STATE) if is_usual else (named,):
        known |= {Path(folder): file for _, folder, file in _announcements(home)}
    running = {place.resolve(): file for folder, file in known.items() if (place := _served_at(folder))}
    if len(running) > 1:
        ways = (f"--config {file}" if file else f"SHEETBEND_STATE_DIR={folder}" for folder, file in running.items())
        raise UserError(f"several servers are running; choose one with {', or '.join(sorted(ways))}")
    return next(iter(running), named)


def own_ca_file() -> Path | None:
    """Returns the self-made CA of this machine's server, or None if it has none or several servers are running."""
    with suppress(UserError):
        if (path := state_dir_of(None) / CA_FILE).is_file():
            return path
    return None


@contextmanager
def announced(folder: Path, file: Path | None) -> Iterator[None]:
    """Leaves a note in the default state directory, by which commands find a server that uses another.

    Under systemd that directory is the unit's. A note that cannot be written or removed does no harm.
    """
    home = default_state_dir()
    note = home / SERVERS / f"{os.getpid()}.json"
    made = [each for each in note.parents if not os.path.lexists(each)]
    if folder != home:
        with suppress(OSError):
            for old, other, _ in _announcements(home):
                if not _served_at(Path(other)) and time.time() - old.stat().st_mtime > LONGEST_START:
                    old.unlink()
            with replacing(note) as draft:
                draft.write(json.dumps({"version": 1, "state_dir": str(folder), "config": str(file or "")}).encode())
    try:
        yield
    finally:
        with suppress(OSError):
            note.unlink()
            for each in made:
                each.rmdir()


def _announcements(home: Path) -> Iterator[tuple[Path, str, str]]:
    """Yields each note, with the state directory and the configuration file that it gives."""
    with suppress(OSError):
        for note in list((home / SERVERS).glob("[!.]*.json")):
            with suppress(OSError, ValueError, LookupError, TypeError):
                fields = json.loads(note.read_bytes())
                yield note, str(fields["state_dir"]), str(fields["config"])


def _served_at(folder: Path) -> Path | None:
    return next(filter(_is_served, _places(folder)), None)


def _places(folder: Path) -> Iterator[Path]:
    """Yields the directory and its stand-ins: ours, and that of its owner, whose server root may command."""
    yield folder
    owners = [os.geteuid()]
    with suppress(OSError):
        owners.append(folder.stat().st_uid)
    yield from (stand_in_for(folder, owner) for owner in owners)


def _is_served(folder: Path) -> bool:
    """Returns whether a server runs in the folder. A crash leaves the control socket behind, so this connects."""
    with suppress(OSError), connect_unix(folder / CONTROL_SOCKET, 1):
        return True
    return False


def _variable(key: str) -> object:
    text = os.environ.get(f"SHEETBEND_{key}", "").strip()
    with suppress(ValueError):
        return tomllib.loads(f"value = {text}")["value"] if text.startswith(("'", '"', "[")) else text
    return text


def _written(path: Path | None) -> object:
    if value := _variable("STATE_DIR"):
        return value
    try:
        document = Document(path)
    except ConfigError:
        for line in read_text(path).splitlines() if path else ():
            with suppress(ValueError, RecursionError, KeyError):
                return tomllib.loads(line)["state_dir"]
        raise
    if places := _variable("INCLUDE"):
        document.values["include"] = places.split(",") if isinstance(places, str) else places
    with suppress(ConfigError):
        document.include()
    return document.values.get("state_dir")
