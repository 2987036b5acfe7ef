"""Makes a roaming client: a random ID, and its table in the state directory's `clients.toml`."""

import fcntl
import json
import os
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.files import read_text, replacing
from sheetbend.config.clients import FILE, ClientConfig
from sheetbend.control.state_directory import find_user, make_state_dir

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


def enrol(client: ClientConfig, state_dir: Path, user: str | None) -> ClientConfig:
    """Stores the client, and returns it, or the one of that name that another command has just stored.

    `user` is the server's, who gets a state directory that root has to make. Raises UserError.
    """
    path = state_dir / FILE
    keys = client.model_dump(exclude_none=True, exclude_defaults=True)
    table = "\n[[clients]]\n" + "".join(f"{key} = {json.dumps(keys[key], ensure_ascii=False)}\n" for key in keys)
    try:
        with _locked(state_dir, user) as owner:
            if path.is_symlink() and os.geteuid() != owner:  # root must not copy for the owner what the link leads to
                raise UserError(f"cannot add the client to {path}: it is a symbolic link")
            text = read_text(path) if path.exists() else ""
            for known in tomllib.loads(text + table)["clients"][:-1]:
                if known.get("name") == client.name:
                    return ClientConfig(**known)
            with replacing(path) as file:
                file.write((text + table).encode())
                if os.geteuid() == 0:
                    os.fchown(file.fileno(), owner, -1)
    except OSError as error:
        raise UserError(f"cannot add the client to {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError:
        raise UserError(f"cannot add the client to {path}: write its `clients` as [[clients]] tables") from None
    return client


def set_aside_if_damaged(state_dir: Path) -> None:
    """Lets a server start without the clients of a file that cannot be parsed. A reload fails with it instead."""
    with suppress(OSError):
        durable.load(state_dir / FILE, lambda data: tomllib.loads(data.decode("utf-8-sig")))


@contextmanager
def _locked(state_dir: Path, user: str | None) -> Iterator[int]:
    """Keeps other commands out, but not the server, which locks a file. Yields the ID of the directory's owner."""
    make_state_dir(state_dir, find_user(user) if os.geteuid() == 0 else None)
    descriptor = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield os.fstat(descriptor).st_uid
    finally:
        os.close(descriptor)
