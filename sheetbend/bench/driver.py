"""What churn and load share in one client process: the clock, the schedule and the counting."""

import asyncio
import itertools
import math
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

from resolver.wire.requests import truncated
from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.clients.session import LoadSession, OnOutcome, SentQuery
from sheetbend.bench.plan import ClientEnding, LoadPlan
from sheetbend.bench.questions import question_stream, rcode
from sheetbend.bench.tally import FRESH_KEPT, LoadCounts, timeline_step, working_time
from sheetbend.bench.usage import busy_seconds

GRACE = 1.0
"""At a set rate, work that is overdue is still started for so many seconds after the end."""
RETRY_PAUSE = 0.05
"""The pause after a session fails to open, so that a server that is down is not asked in a tight loop."""


class Driver(ABC):
    def __init__(self, plan: LoadPlan, process: int) -> None:
        self.plan = plan
        self.process = process
        self.tally = LoadCounts()
        self.dialer = Dialer(plan.target, plan.resume)
        self.start = self.end = self.last_start = math.inf
        self._questions = question_stream(plan, process)
        self._step = timeline_step(plan.seconds)
        self._overdue: list[float] = []

    @abstractmethod
    async def prepare(self) -> None:
        """Does what must come before the clock starts."""

    @abstractmethod
    async def work(self) -> None: ...

    async def run(self) -> LoadCounts:
        busy, seconds = busy_seconds(), self.plan.round_seconds
        self.start = time.monotonic()
        self.end, self.last_start, self._overdue = self.start + seconds, self.start + seconds + GRACE, []
        work = asyncio.create_task(self.work())
        await asyncio.sleep(seconds)
        self.tally.busy = (busy_seconds() - busy) / (time.monotonic() - self.start)
        await work
        # A distant server that keeps up with a set rate must be credited with it, so its least latency is left out.
        lag = (self.tally.answer.milliseconds(0) or 0) / 1000 if self.plan.rate else 0
        self.tally.seconds = working_time(seconds, self.tally.timeline.total(), self._overdue, lag)
        return self.tally

    async def schedule(self, rate: float) -> AsyncIterator[float]:
        """Yields this process's due times. They do not slip when the consumer is slow: that would hide the delay."""
        plan = self.plan
        first, last = (math.ceil(round(rate * at, 6)) for at in (plan.offset, plan.offset + plan.round_seconds))
        serials = range(first + self.process, last, plan.processes)
        for done, serial in enumerate(serials):
            due, now = self.start + serial / rate - plan.offset, time.monotonic()
            if now > self.last_start:
                self.tally.missed += len(serials) - done
                return
            while now < due:
                await asyncio.sleep(max(due - now, 0.001))
                now = time.monotonic()
            if done % 32 == 0:  # lets answers in while we catch up
                await asyncio.sleep(0)
            yield due

    async def open(self, outcome: OnOutcome, ending: ClientEnding, due: float) -> LoadSession | None:
        try:
            client = await self.dialer.open(outcome, _narrow_window if ending is ClientEnding.SLOW_READER else None)
        except SessionError as error:
            self.tally.failed[str(error)] += 1
            await asyncio.sleep(RETRY_PAUSE)
            return None
        self.tally.handshake.record(time.monotonic() - due)
        self.tally.sessions[ending] += 1
        self.tally.resumed += client.connection.resumed
        return client

    def ask(self, client: LoadSession, ending: ClientEnding, due: float, count: int = 1) -> None:
        for query, fresh in itertools.islice(self._questions, count):
            client.ask(query, due)
            if fresh:
                self.tally.fresh.append((ending, query))
                if len(self.tally.fresh) * self.plan.processes > FRESH_KEPT:
                    self.tally.fresh.popleft()

    def count(self, ending: ClientEnding, asked: SentQuery, result: bytes | str) -> None:
        if isinstance(result, str):
            self.tally.lost[ending] += 1
            self.tally.loss_causes[result] += 1
        else:
            self.tally.answered[ending] += 1
            self.tally.rcodes[rcode(result)] += 1
            self.tally.truncated += truncated(result)
            self.tally.answer.record((now := time.monotonic()) - asked.due)
            if now - asked.sent > self.plan.target.timeout:
                self.tally.late[ending] += 1

    def mark_finished(self, at: float) -> None:
        if at <= self.end:
            self.tally.timeline[int((self.plan.offset + at - self.start) / self._step)] += 1
        else:
            self._overdue.append(at - self.start)


def _narrow_window(sock: socket.socket) -> None:
    """Makes unread answers wait in the server, as a slow link does. A window cannot shrink once it is offered."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
