"""What only a process of our own may do: fork, tune the interpreter, and speak to systemd."""

import gc
import resource
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from sheetbend.base.channel import BlockingChannel, ChannelClosedError
from sheetbend.base.child import do_one_job
from sheetbend.config.schema import Config
from sheetbend.daemon import systemd
from sheetbend.daemon.fork import ForkedChild
from sheetbend.node.host import Ask, Host, Respond
from sheetbend.observe.log import Log

T = TypeVar("T")

SWITCH_INTERVAL = 0.0002
"""How long the loop waits for the GIL after each system call. The usual 5 ms would all but stop it."""
MOST_DESCRIPTORS = 2**20
YOUNG_OBJECTS = 20_000
"""The allocations between two collections. With Python's 700, each burst of misses is searched while in flight."""


class OwnProcess(Host):
    """The `Host` of the supervisor and of each worker, which may fork, tune the interpreter and tell systemd."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log, self.limits = log, log.limits

    @contextmanager
    def computing(self) -> Iterator[None]:
        usual = sys.getswitchinterval()
        sys.setswitchinterval(SWITCH_INTERVAL)
        try:
            yield
        finally:
            sys.setswitchinterval(usual)

    @contextmanager
    def reloading(self) -> Iterator[None]:
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            yield
        finally:
            systemd.notify("STOPPING=1" if self.stopping else "READY=1")

    def reconfigured(self, config: Config) -> None:
        self._log.configure(config.log)
        Log.conceal(config.clients)

    async def run_apart(self, work: Callable[[threading.Event, Ask], T], answer: Respond) -> T:
        """Runs the work in a forked child. In a thread it might hang, and make it unsafe to fork a worker."""
        async with self.lock:
            child = ForkedChild(lambda line, _: do_one_job(line), (), self._log.settings, Counter())
        async with child.serving(answer) as channel:
            try:
                return await channel.call(_run, work)
            except ChannelClosedError:
                raise ChildProcessError(f"its process ended with status {await child.ended()}") from None


def _run(parent: BlockingChannel, work: Callable[[threading.Event, Ask], T]) -> T:
    return work(threading.Event(), lambda question: parent.call(_answer, question))  # SIGTERM stands for the event


async def _answer(answer: Respond, question: str) -> list[str]:
    return await answer(question)


def collect_garbage_seldom(busy: Callable[[], bool]) -> None:
    """Makes garbage collection rare. While `busy`, the older generations are mostly work in flight, so they wait."""

    def plan(*_: object) -> None:
        older = (200, 100) if busy() else (0, 1)  # ten young generations at once would take 50 ms
        gc.set_threshold(YOUNG_OBJECTS, *older)

    gc.callbacks.append(plan)
    plan()


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, MOST_DESCRIPTORS)
    with suppress(OSError, ValueError):  # macOS has a ceiling below its hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
