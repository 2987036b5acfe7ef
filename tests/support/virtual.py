"""An event loop whose clock jumps to the next timer, so that hours pass in no time."""

import asyncio
import selectors


class Stuck(Exception):
    """Nothing is runnable and nothing is timed, yet the main task has not ended."""


class _Jump(selectors.SelectSelector):
    """Waits for no descriptor. Where the loop would sleep, time moves on instead."""

    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise Stuck
        self.now += timeout
        return []


class Datagram:
    """A `boundary.exchange.UdpRequest` that holds no socket."""

    def __init__(self, repeat):
        self.repeat, self.abandoned = repeat, False

    def abandon(self):
        self.abandoned = True


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jump = _Jump()
        super().__init__(self._jump)

    def time(self):
        return self._jump.now


def spend(seconds):
    """Time passes within this turn of the running loop, as it does while a CPU works."""
    asyncio.get_running_loop()._jump.now += seconds


def run(main):
    """Runs a coroutine in virtual time, which begins at zero."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)
