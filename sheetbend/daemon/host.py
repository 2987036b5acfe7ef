"""What only a process of our own may do for the node or the control plane in it."""

import asyncio
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from boundary.tasks import Tasks
from sheetbend.base.channel import BlockingChannel, Channel, ChannelClosedError
from sheetbend.base.child import do_one_job
from sheetbend.config.schema import Config
from sheetbend.daemon import systemd
from sheetbend.daemon.fork import ForkedChild
from sheetbend.daemon.interpreter import short_switch_interval
from sheetbend.node.host import Ask, Host, Respond
from sheetbend.observe.log import Log

T = TypeVar("T")


class OwnProcess(Host):
    """The `Host` of the supervisor and of each worker, which may fork, tune the interpreter and tell systemd."""

    def __init__(self, log: Log) -> None:
        super().__init__()
        self._log, self.limits = log, log.limits

    def computing(self) -> AbstractContextManager[None]:
        return short_switch_interval()

    @contextmanager
    def reloading(self) -> Iterator[None]:
        systemd.notify_reloading()
        try:
            yield
        finally:
            systemd.notify("STOPPING=1" if self.stopping else "READY=1")

    def reconfigured(self, config: Config) -> None:
        self._log.configure(config.log)
        Log.conceal(config.clients)

    async def run_apart(self, work: Callable[[threading.Event], T]) -> T:
        return await self._in_child(None, _run, work)

    async def run_asking(self, work: Callable[[threading.Event, Ask], T], answer: Respond) -> T:
        return await self._in_child(answer, _run_asking, work)

    async def _in_child(self, target: object, job: Callable[..., T], work: object) -> T:
        """Runs a job in a forked child.

        A thread would not do: the work may hang, and make it unsafe to fork a worker.
        """
        async with self.lock:
            child = ForkedChild(lambda line, _: do_one_job(line), (), self._log.settings, Counter())
        tasks = Tasks()
        try:
            channel = await Channel.over(child.line)
            tasks.spawn(channel.serve(target, tasks.spawn), "serving a child process")
            return await channel.call(job, work)
        except ChannelClosedError:
            raise ChildProcessError(f"its process ended with status {await child.ended()}") from None
        finally:
            child.signal(signal.SIGTERM)
            await asyncio.shield(asyncio.gather(child.ended(), tasks.finished()))


def _run(_: BlockingChannel, work: Callable[[threading.Event], T]) -> T:
    return work(threading.Event())  # SIGTERM stops it, so the event is never set


def _run_asking(parent: BlockingChannel, work: Callable[[threading.Event, Ask], T]) -> T:
    return work(threading.Event(), lambda question: parent.call(_answer, question))


async def _answer(answer: Respond, question: str) -> list[str]:
    return await answer(question)
