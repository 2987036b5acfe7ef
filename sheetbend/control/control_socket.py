"""The commands' end of the control socket in the state directory: a line of JSON in, and a line of JSON back.

Every command imports this, so it leaves out asyncio, which would double the time that a command takes.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.unix_socket import connect_unix
from sheetbend.config.state_dir import CONTROL_SOCKET, SERVICE_STATE, state_dir_of

DEFAULTS_ASSUMED = "no running server was found, so this is about the default configuration; give yours with --config"
PATIENCE = 300
"""The seconds for which a command waits for its reply. A reload of very large lists takes a while."""


class NoServerError(UserError):
    pass


def call(config: Path | None, command: str, *arguments: object) -> Any:
    """Gives the running server a command. Raises UserError."""
    folder = state_dir_of(config)
    path = folder / CONTROL_SOCKET
    try:
        with connect_unix(path, PATIENCE) as sock, sock.makefile("rb") as reader:
            sock.sendall(json.dumps([command, *arguments]).encode() + b"\n")
            reply = json.loads(reader.readline())
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        hint = "" if config else "; if it has a configuration file, give that with --config"
        if not config and os.path.lexists(SERVICE_STATE) and not os.access(SERVICE_STATE, os.X_OK):
            hint = "; to reach the service, run this with sudo"
        raise NoServerError(f"no server is running with the state directory {folder}{hint}") from None
    except PermissionError:
        raise UserError(f"{path}: permission denied; only the server's own user and root may use it") from None
    except (OSError, ValueError):
        raise UserError(f"the server with the state directory {folder} did not reply") from None
    if "error" in reply:
        raise (ConfigError if reply["in_config"] else UserError)(reply["error"])
    return reply["result"]


def config_file_of(given: Path | None) -> Path | None:
    """Returns the file that was given, or else that of the running server, if there is one. Raises UserError."""
    with suppress(NoServerError):
        return given or ((file := call(None, "config_file")) and Path(file))
    return None
