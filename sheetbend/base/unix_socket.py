"""Reaching a Unix socket, however long its path is."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

LONGEST_ADDRESS = 100
"""A Unix socket's address holds 104 or 108 bytes."""


def connect_unix(path: Path, timeout: float) -> socket.socket:
    with ExitStack() as undo, unix_address(path) as address:
        sock = undo.enter_context(socket.socket(socket.AF_UNIX))
        sock.settimeout(timeout)
        sock.connect(address)
        undo.pop_all()
    return sock


@contextmanager
def unix_address(path: Path) -> Iterator[str]:
    """Yields an address for the socket. A path that is too long is reached through a descriptor of its directory."""
    if len(bytes(path)) <= LONGEST_ADDRESS:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
