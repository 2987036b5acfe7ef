"""Gives freed memory back to the operating system."""

import ctypes
from contextlib import suppress


def release_memory() -> None:
    """Shrinks the heap, which glibc would otherwise keep at its largest size."""
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
