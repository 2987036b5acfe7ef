"""Settings of the whole Python process, which only our own processes may change."""

import gc
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

SWITCH_INTERVAL = 0.0002
"""How long the loop waits for the GIL after each system call. The usual 5 ms would all but stop it."""
MOST_DESCRIPTORS = 2**20
YOUNG_OBJECTS = 20_000
"""The allocations between two collections. With Python's 700, each burst of misses is searched while in flight."""


@contextmanager
def short_switch_interval() -> Iterator[None]:
    """Keeps the event loop responsive while a thread computes."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def collect_garbage_seldom(busy: Callable[[], bool]) -> None:
    """Makes garbage collection rare.

    A full one frees ended sessions but searches all work, so it waits while `busy`.
    """

    def plan(*_: object) -> None:
        gc.set_threshold(YOUNG_OBJECTS, 0, 100 if busy() else 1)  # ten young generations at once would take 50 ms

    gc.callbacks.append(plan)
    plan()


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, MOST_DESCRIPTORS)
    with suppress(OSError, ValueError):  # macOS has a ceiling below its hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
