"""Where a server's state directory is. It imports little, so that the control commands start quickly."""

import os
import re
import tempfile
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sheetbend.base.errors import ConfigError
from sheetbend.base.files import expanded, is_owners_alone, read_text
from sheetbend.base.unix_socket import connect_unix
from sheetbend.config.document import Document

SERVICE_FOLDER, SERVICE_STATE = Path("/etc/sheetbend"), Path("/var/lib/sheetbend")
"""Those of conf/sheetbend.service."""
SERVICE_UNIT = Path("/etc/systemd/system/sheetbend.service")
USUAL_HOME = "~/.local/state"
MEMORY = Path("/dev/shm")


def default_state_dir(file: Path | None = None) -> Path:
    """For a configuration that names none. The service's is also found by commands that run outside the service."""
    ours = str(os.getpid())
    if (given := os.environ.get("STATE_DIRECTORY")) and os.environ.get("SYSTEMD_EXEC_PID", ours) == ours:
        return Path(given.partition(":")[0]).absolute()
    installed = os.path.lexists(SERVICE_STATE) or os.path.lexists(SERVICE_UNIT)
    if file and file.parent.resolve() == SERVICE_FOLDER.resolve() and installed:
        return SERVICE_STATE
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (home if home.is_absolute() else expanded(USUAL_HOME).absolute()) / "sheetbend"


def stand_in_for(folder: Path, owner: int | None = None) -> Path:
    """Returns the folder in memory that takes the place of a state directory that cannot be written."""
    memory = MEMORY if os.access(MEMORY, os.W_OK) else Path(tempfile.gettempdir())
    checksum = zlib.crc32(os.fsencode(os.path.realpath(folder)))
    return memory / f"sheetbend-{os.geteuid() if owner is None else owner}-{checksum:08x}"


def is_stand_in(folder: Path) -> bool:
    return folder.parent == stand_in_for(folder).parent and bool(re.fullmatch(r"sheetbend-\d+-\w{8}", folder.name))


def configured_state_dir(path: Path | None) -> Path:
    """Returns the state directory that a configuration file names. The rest of the file may be broken."""
    value = _written(path)
    start = path.absolute().parent if path else Path.cwd()
    return start / expanded(value) if isinstance(value, str) else default_state_dir(path)


def state_dir_of(path: Path | None) -> Path:
    """Returns the folder in which the server of this configuration file runs, or else the one that the file names.

    That may be a stand-in. With no file and no state directory of the user's own choice, it may be the service's.
    """
    folders = [configured_state_dir(path)]
    if not path and folders[0] == expanded(USUAL_HOME).absolute() / "sheetbend":
        folders.append(SERVICE_STATE)
    return next((place for folder in folders for place in _places(folder) if _is_served(place)), folders[0])


def _places(folder: Path) -> Iterator[Path]:
    """Yields the directory and its stand-ins: ours, and that of its owner, whose server root may command."""
    yield folder
    owners = [os.geteuid()]
    with suppress(OSError):
        owners.append(folder.stat().st_uid)
    for owner in owners:
        with suppress(OSError):
            if is_owners_alone(stand_in := stand_in_for(folder, owner), owner):
                yield stand_in


def _is_served(folder: Path) -> bool:
    """A crash leaves the control socket behind, so only a connection tells whether a server is there."""
    with suppress(OSError), connect_unix(folder / "control.sock", 1):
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
