"""The secret that opens the console's names, clients and actions."""

import logging
import secrets
from contextlib import suppress
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.base.files import read_text, replacing

log = logging.getLogger(__name__)

FILE = "admin-token"


def read_token(state_dir: Path) -> str:
    """Makes one if the file is missing or empty. So to change it, remove the file and reload."""
    path = state_dir / FILE
    with suppress(UserError):
        if token := read_text(path).strip():
            return token
    token = secrets.token_hex(16)
    try:
        with replacing(path) as file:
            file.write(token.encode())
    except OSError as error:
        log.warning("cannot write %s: %s", path, error.strerror)
    return token
