"""Where a server's state directory is. It imports little, so that the control commands start quickly."""

import os
import tempfile
import tomllib
import zlib
from contextlib import suppress
from pathlib import Path

from sheetbend.base.errors import ConfigError
from sheetbend.base.files import expanded, read_text
from sheetbend.config.document import Document

SERVICE_FOLDER, SERVICE_STATE = Path("/etc/sheetbend"), Path("/var/lib/sheetbend")
"""Those of conf/sheetbend.service."""
MEMORY = Path("/dev/shm")


def default_state_dir(file: Path | None = None) -> Path:
    """For a configuration that names none. The service's is also found by commands that run outside the service."""
    ours = str(os.getpid())
    if (given := os.environ.get("STATE_DIRECTORY")) and os.environ.get("SYSTEMD_EXEC_PID", ours) == ours:
        return Path(given.partition(":")[0]).absolute()
    if file and file.parent.resolve() == SERVICE_FOLDER.resolve() and os.path.lexists(SERVICE_STATE):
        return SERVICE_STATE
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (home if home.is_absolute() else expanded("~/.local/state").absolute()) / "sheetbend"


def stand_in_for(folder: Path) -> Path:
    """Takes the place of a state directory that cannot be written."""
    memory = MEMORY if os.access(MEMORY, os.W_OK) else Path(tempfile.gettempdir())
    return memory / f"sheetbend-{os.geteuid()}-{zlib.crc32(os.fsencode(os.path.realpath(folder))):08x}"


def is_private(folder: Path) -> bool:
    """Anyone could have made a stand-in, or put a link there."""
    status = folder.lstat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def state_dir_of(path: Path | None) -> Path:
    """That of a running server. It goes on while its file is broken, so only the line that matters has to be right."""
    value = _written(path)
    start = path.absolute().parent if path else Path.cwd()
    folder = start / expanded(value) if isinstance(value, str) else default_state_dir(path)
    with suppress(OSError):
        if not os.access(folder / "control.sock", os.W_OK) and is_private(stand_in := stand_in_for(folder)):
            return stand_in
    return folder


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
