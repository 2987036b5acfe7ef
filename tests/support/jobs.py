"""Jobs for a child process, which must be able to import them."""

import asyncio
import operator
import os
import signal
import time

from sheetbend.base.errors import ConfigError


def refuse(_, reason):
    raise ConfigError(reason)


def add_to_the_parents(parent, number):
    return parent.call(operator.add, number)


def die(_):
    os._exit(1)


def wait_for_ever(parent, trace):
    try:
        parent.call(asyncio.Queue.put, os.getpid())
        while True:
            signal.sigtimedwait([], 0.05)
    finally:
        trace.touch()


class _SlowToFree:
    def __reduce__(self):
        return int, ()

    def __del__(self):
        time.sleep(1)


def leave_a_slow_finalizer(_):
    """The parent gets a zero, and the child frees the object once it has replied."""
    return _SlowToFree()
