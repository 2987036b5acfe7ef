"""The secret that opens the console's names, clients and actions."""

import secrets
from pathlib import Path

from sheetbend.base import durable

FILE = "admin-token"


def read_token(state_dir: Path) -> str:
    """Returns the token, and makes one if there is none. To change it, remove the file and reload."""
    if not (token := durable.load_or_set_aside(state_dir / FILE, _parse)):
        durable.save(state_dir / FILE, (token := secrets.token_hex(16)).encode())
    return token


def _parse(data: bytes) -> str:
    """Reads a token, which users may write themselves. It refuses the remains of a damaged one, as easy to guess."""
    token = data.decode("utf-8-sig").strip()
    if not (token.isascii() and token.isprintable()) or len(set(token)) == 1:
        raise ValueError("it holds no token")
    if 0 < len(token) < 32 and set(token) <= set("0123456789abcdef"):
        raise ValueError("the token has been cut short")
    return token
