"""Makes a roaming client: a random ID, and its table at the end of a configuration file."""

import json
import os
import secrets
import tomllib
from pathlib import Path

from pydantic import ValidationError

from sheetbend.base.errors import UserError
from sheetbend.base.files import read_text
from sheetbend.config.clients import ClientConfig

ALPHABET = "abcdefghijkmnpqrstuvwxyz23456789"
"""It may have to be typed on a phone, so it has no l, o, 0 or 1."""
ID_LENGTH = 16
"""80 bits."""


def new_client(name: str, group: str | None) -> ClientConfig:
    """Raises UserError."""
    try:
        return ClientConfig(name=name, id="".join(secrets.choice(ALPHABET) for _ in range(ID_LENGTH)), group=group)
    except ValidationError as error:
        raise UserError(f"--name: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def append(client: ClientConfig, path: Path) -> None:
    """The file keeps its owner, mode and comments. A new one belongs to its folder's owner. Raises UserError."""
    keys = client.model_dump(exclude_none=True)
    table = "\n[[clients]]\n" + "".join(f"{key} = {json.dumps(keys[key], ensure_ascii=False)}\n" for key in keys)
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            os.chown(path, path.parent.stat().st_uid, -1)
        tomllib.loads(read_text(path) + table)
        with path.open("a", encoding="utf-8", newline="\r\n" if b"\r\n" in path.read_bytes() else "\n") as file:
            file.write(table)
    except OSError as error:
        raise UserError(f"cannot add the client to {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError:
        raise UserError(f"cannot add the client to {path}: write its `clients` as [[clients]] tables") from None
