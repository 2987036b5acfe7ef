"""The calls on a UDP socket that each upstream request makes. syscalls.pyx does the same at half the cost."""

import ctypes
import os
import sys

from transports.client.sockets import connect

__all__ = ["connect", "receive", "wipe"]

_NO_ADDRESS = bytes(16)
"""Of the family AF_UNSPEC, which `socket.connect` cannot express."""
_connect = ctypes.PyDLL(None).connect


def receive(descriptor: int) -> bytes:
    return os.read(descriptor, 65535)


def wipe(descriptor: int) -> bool:
    """Gives up a socket's port, and returns whether it can be used again.

    What the old port received must not be read.
    """
    if sys.platform == "linux" and _connect(descriptor, _NO_ADDRESS, len(_NO_ADDRESS)) == 0:  # others keep the port
        try:
            os.read(descriptor, 1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False
