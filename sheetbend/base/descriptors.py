"""Keeps what is printed out of the sockets of a process that was started without its standard streams."""

import os
import sys


def fill_standard_streams() -> None:
    """Opens the null device on any of the descriptors 0, 1 and 2 that is closed. The next socket would get it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.stderr is None:  # `print` would then send messages to standard output
        sys.stderr = open(os.devnull, "w", encoding="utf-8", errors="replace")  # noqa: SIM115, PTH123
