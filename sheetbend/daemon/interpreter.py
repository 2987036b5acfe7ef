"""Settings of the whole Python process, which only our own processes may change."""

import asyncio
import gc
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SWITCH_INTERVAL = 0.0002
"""After each system call the loop waits this long for the interpreter; the usual 5 ms would all but stop it."""
MOST_DESCRIPTORS = 2**20


@contextmanager
def short_switch_interval() -> Iterator[None]:
    """Keeps the event loop responsive while a thread computes."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def collect_garbage_after(seconds: float) -> None:
    """Frees what a reload has replaced. It has cycles, and few objects of great size, so Python would be slow to."""

    def collect() -> None:
        gc.unfreeze()
        gc.collect()

    asyncio.get_running_loop().call_later(seconds, collect)


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, MOST_DESCRIPTORS)
    with suppress(OSError, ValueError):  # macOS has a ceiling below its hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
