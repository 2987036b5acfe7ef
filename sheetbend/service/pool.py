"""The supervisor's side of the workers: starting them, giving orders, and replacing one that dies or stands still."""

import asyncio
import logging
import signal
import socket
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from boundary.tasks import Tasks
from sheetbend.admin.figures import Figures, lasting, merged
from sheetbend.errors import UserError
from sheetbend.service.channel import Channel
from sheetbend.service.child import Child
from sheetbend.service.messages import Beat, Order, Reply, Report, Tapped
from sheetbend.service.sockets import Place
from sheetbend.service.worker import Inheritance, run_worker

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
START_SECONDS = 60
"""Beyond the watchdog's time, for loading the cache."""
REPORT_SECONDS = 1
"""A worker that takes longer is represented by its last figures."""
LONGEST_PAUSE = 5
"""Before replacing a worker that keeps dying young."""
YOUNG_SECONDS = 5

Bequeath = Callable[[int, socket.socket], Inheritance]


class Member:
    """One worker process."""

    def __init__(self, slot: int, bequeath: Bequeath) -> None:
        self.slot = slot
        self.figures: Figures = Counter()
        self.places: set[Place] = set()
        self.serving = False
        self.silence = 0.0
        """Seconds, counted in the supervisor's own ticks: a clock that jumps, or a laptop's sleep, adds only one."""
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._serials = count()
        self._hatch, theirs = socket.socketpair()
        with theirs:
            heir = bequeath(slot, theirs)
            keep = [theirs, *heir.sockets.values()]
            self.child = Child(
                partial(run_worker, heir), keep, heir.current.assembly.config.log, heir.current.assembly.limits
            )

    async def connect(self) -> None:
        self._channel = await Channel.over(self.child.line)

    def ask(self, order: Order, sockets: Sequence[socket.socket] | None = None) -> asyncio.Future[Any]:
        """The reply is None if the worker ends first."""
        if sockets is not None:
            with suppress(ConnectionError):
                socket.send_fds(self._hatch, [b"."], [sock.fileno() for sock in sockets])
        serial = next(self._serials)
        reply = self._replies[serial] = asyncio.get_running_loop().create_future()
        self._channel.send((serial, order))
        return reply

    async def follow(self, changed: Callable[[], None], tapped: Callable[[Tapped], None]) -> None:
        """Returns when the process has let go of its line."""
        while message := await self._channel.receive():
            self.silence = 0
            match message:
                case Beat(figures, places):
                    self.figures, self.places, self.serving = figures, places, True
                    changed()
                case Reply(serial, value) if not (reply := self._replies.pop(serial)).done():
                    reply.set_result(value)
                case Tapped():
                    tapped(message)
        self._channel.close()
        self._hatch.close()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)


class Pool:
    def __init__(self, size: int, bequeath: Bequeath, tapped: Callable[[Tapped], None]) -> None:
        self.size = size
        self.members: list[Member] = []
        self.stopping = False
        self.steady = asyncio.Lock()
        """Held to fork, and to change what a worker inherits. So none misses a change, or copies a busy thread."""
        self._bequeath = bequeath
        self._tapped = tapped
        self._departed: Figures = Counter()
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._keepers = Tasks()

    @property
    def responsive(self) -> int:
        return sum(member.serving and member.silence <= 2 * REPORT_SECONDS for member in self.members)

    def start(self) -> asyncio.Future[None]:
        """The result is there once every worker serves. It is a UserError if one ends before that."""
        for slot in range(self.size):
            self._keepers.spawn(self._keep(slot), "keeping a worker")
        return self._started

    async def ask(self, order: Order) -> list[Any]:
        return await asyncio.gather(*(member.ask(order) for member in self.members))

    async def figures(self) -> Figures:
        if replies := [m.ask(Report()) for m in self.members if m.serving and m.silence <= REPORT_SECONDS]:
            await asyncio.wait(replies, timeout=REPORT_SECONDS)
        return merged([self._departed, *(member.figures for member in self.members)])

    def tick(self, watchdog: float) -> None:
        """Stuck code is never interrupted in place."""
        for member in self.members:
            member.silence += TICK_SECONDS
            if member.silence > watchdog + (0 if member.serving else START_SECONDS):
                log.error("worker %d has stood still for %g s; killing it", member.child.pid, watchdog)
                member.silence = 0
                member.serving = False
                member.child.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        self.stopping = True
        for member in self.members:
            member.child.signal(number)

    async def ended(self, patience: float) -> None:
        """Waits for the workers, and kills those that take longer."""
        deadline = asyncio.get_running_loop().time() + patience
        while self.members and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        self.signal(signal.SIGKILL)

    async def _keep(self, slot: int) -> None:
        loop, pause = asyncio.get_running_loop(), 0.0
        while True:
            born = loop.time()
            try:
                fate = await self._employ(slot)
            except OSError as error:
                fate = f"a worker could not be started: {error.strerror}"
            if self.stopping:
                return
            if not self._started.done():
                self._started.set_exception(UserError(f"{fate} during start-up"))
                return
            log.error("%s; starting another", fate)
            self._departed["worker_replacements",] += 1
            pause = pause if loop.time() - born < YOUNG_SECONDS else 0
            await asyncio.sleep(pause)
            pause = min(2 * pause or 0.1, LONGEST_PAUSE)

    async def _employ(self, slot: int) -> str:
        """Runs one worker, and says how it ended."""
        async with self.steady:
            if self.stopping:
                return ""
            member = Member(slot, self._bequeath)
            await member.connect()
            self.members.append(member)
        if self.stopping:
            member.child.signal(signal.SIGTERM)
        await member.follow(self._note_serving, self._tapped)
        self.members.remove(member)
        self._departed.update(lasting(member.figures))
        self._departed["queries_undeliverable", "worker_ended"] += member.figures["queries_pending",]
        member.child.signal(signal.SIGKILL)
        status = await member.child.ended()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"worker {member.child.pid} {how}"

    def _note_serving(self) -> None:
        if not self._started.done() and sum(member.serving for member in self.members) == self.size:
            self._started.set_result(None)
