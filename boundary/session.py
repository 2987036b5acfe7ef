"""One client session: its state, the answers that it is owed, its deadlines, and its task."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Protocol

from boundary.items import Answer, Batch, Client, Query, Ticket
from boundary.ledger import Ledger
from boundary.pauses import postponed
from boundary.rounds import INTERVAL, Rounds
from boundary.settings import SessionLimits, SessionTimes
from boundary.states import TRANSITIONS, Ending, Event, State
from boundary.waiting import Alarm

log = logging.getLogger(__name__)

GRACE_SECONDS = 1.0
"""For queries that crossed our request to stop, and for the client's reply to our goodbye: a long round trip."""

TIMER_RESOLUTION = 0.002
"""uvloop rounds timers to milliseconds, so one may fire this much before its time."""


class SessionLink(Protocol):
    """The transport's half of a session. It owns the socket and the library object, and never awaits."""

    def send(self, answers: list[Answer]) -> None:
        """Reports each answer, now or later, through `Session.sent`, `Session.answered` or `Session.withheld`."""

    def stop_input(self) -> None:
        """Asks the client to send no more queries. It must call `Session.end_input`, or expect `Wait.LAST_QUERIES`."""

    def finish(self) -> None:
        """Ends the connection in good order, now that every answer has been sent.

        It closes the session once they are acknowledged or time runs out.
        """

    def release(self) -> None:
        """Frees the socket and all buffers at once. It is called exactly once, and last."""


class SessionGate:
    """The part of the `Gate` that a session uses: the shared settings and counters, and its reports to the gate.

    It is a base class and no protocol, so that compiled sessions can reach it directly.
    """

    times: SessionTimes
    limits: SessionLimits
    ledger: Ledger
    rounds: Rounds
    queries: asyncio.Queue[Batch | None]

    def hold(self, session: Session, size: int) -> None:
        raise NotImplementedError

    def note_established(self, session: Session) -> None:
        raise NotImplementedError

    def note_client(self, session: Session, client: Client) -> None:
        raise NotImplementedError

    def note_busy(self, session: Session) -> None:
        raise NotImplementedError

    def note_idle(self, session: Session) -> None:
        raise NotImplementedError

    def note_closed(self, session: Session) -> None:
        raise NotImplementedError


class Wait(IntEnum):
    """Something that we are waiting for the client to do, by a deadline."""

    HANDSHAKE = auto()
    MESSAGE = auto()
    READER = auto()
    ACKNOWLEDGEMENT = auto()
    LAST_QUERIES = auto()
    GOODBYE = auto()
    NEXT_QUERY = auto()


# Each session looks at these, and an enum's members are slow to reach.
_OPENING, _OPEN, _STOPPING, _DRAINING, _CLOSED = State.OPENING, State.OPEN, State.STOPPING, State.DRAINING, State.CLOSED
_ESTABLISHED, _INPUT_ENDED, _SETTLED, _GONE = Event.ESTABLISHED, Event.INPUT_ENDED, Event.SETTLED, Event.GONE
_HANDSHAKE, _NEXT_QUERY = Wait.HANDSHAKE, Wait.NEXT_QUERY

_TIMEOUTS = {
    Wait.HANDSHAKE: "handshake_timeout",
    Wait.MESSAGE: "message_timeout",
    Wait.READER: "write_timeout",
    Wait.ACKNOWLEDGEMENT: "write_timeout",
    Wait.NEXT_QUERY: "idle_timeout",
}
"""The field of `SessionTimes` for each wait. The others have `GRACE_SECONDS`."""


class Session:
    """The life of one client connection, whatever its transport.

    `Gate.open` makes it. Only `run` awaits, so a cancellation cannot land inside a change of state.
    """

    def __init__(self, gate: SessionGate, link: SessionLink, transport: str) -> None:
        self.gate = gate
        self.transport = transport
        self.state = _OPENING
        self.ending: Ending | None = None
        """The first cause. A later one, such as a reset after a half-close, is only a reason for lost answers."""
        self.pending = 0
        """Accepted queries whose answers have not been sent."""
        self.unacknowledged = 0
        """Answers that have been sent, and may yet be lost."""
        self.confirm: Callable[[], object] | None = None
        """Set by a link that must ask for acknowledgements. It reports those that have come, and does nothing else."""
        self.served = False
        """Whether it has had an answer."""
        self.accepting = False
        self._has_input = False
        self.answers: list[Answer] = []
        """Its queue. The task takes all that are there at once, so that they share one write."""
        self._asleep: asyncio.Future[None] | None = None
        self._link = link
        self._loop = asyncio.get_running_loop()
        self.active_at = self._loop.time()
        self._deadlines: dict[Wait, float] = {}
        self._timer: Alarm | None = None
        self._timer_at = math.inf

    # The core's side: boundary.items.ReturnAddress.

    def deliver(self, answers: list[Answer]) -> None:
        if self.state is not _CLOSED:
            self.answers += answers
            self._wake()

    @property
    def gone(self) -> str | None:
        return self.ending if self.state is _CLOSED else None

    # The link's side.

    def room(self) -> int:
        """Returns how many more queries may be submitted. Each reserves the place of its answer in our queue."""
        return max(0, self.gate.limits.queries_per_session - self.pending) if self.accepting else 0

    def established(self) -> None:
        if self._on(_ESTABLISHED):
            self.received(_HANDSHAKE)
            self.expect(_NEXT_QUERY)
            self.gate.note_established(self)

    def submit(self, queries: list[Query]) -> None:
        """Accepts the queries of one read. From here on each has exactly one outcome."""
        gate = self.gate
        if not self.pending:
            gate.note_busy(self)
            if not self.served and queries:
                gate.note_client(self, queries[0][2])
        self.pending += len(queries)
        gate.ledger.accepted += len(queries)
        gate.queries.put_nowait((self, queries))
        self._wake()  # the task then runs right behind the core, and a cached answer waits for no further turn

    def note_input(self, is_waiting: bool) -> None:
        """Reports whether input that has been read waits for its turn. Meanwhile the session must not be evicted."""
        if is_waiting:
            self.gate.note_busy(self)
        elif self._has_input and not self.pending:
            self.gate.note_idle(self)
        self._has_input = is_waiting

    def answered(self, count: int, tickets: Sequence[Ticket] = ()) -> None:
        """Reports answers as delivered at once, for a transport that has no acknowledgements."""
        self.sent(count)
        self.acknowledged(count, tickets)

    def sent(self, count: int) -> None:
        """Reports answers that have left. That makes room for queries; `acknowledged` or `lost` gives the outcome."""
        if self.pending:
            self.unacknowledged += count
            self._settle(count)

    def acknowledged(self, count: int, tickets: Sequence[Ticket] = ()) -> None:
        """Reports sent answers as delivered. `tickets` say which, where they need not be the oldest."""
        if self.unacknowledged:
            self.unacknowledged -= count
            self.gate.ledger.answered += count
            if self.ending is not None:
                self.gate.ledger.answered_late[self.transport, self.ending] += count
            if witness := self.gate.ledger.witness:
                witness(self, count, "", tickets)

    def lost(self, count: int, reason: Ending, tickets: Sequence[Ticket] = ()) -> None:
        """Reports sent answers that will never be acknowledged."""
        if self.unacknowledged:
            self.unacknowledged -= count
            self.gate.ledger.undeliverable[reason] += count
            if witness := self.gate.ledger.witness:
                witness(self, count, reason, tickets)

    def withheld(self, count: int, reason: Ending, tickets: Sequence[Ticket] = ()) -> None:
        """Reports answers that will never be sent."""
        self.sent(count)
        self.lost(count, reason, tickets)

    def end_input(self, ending: Ending | None = None) -> None:
        """Records that no more queries will come. The session lives on until nothing is pending."""
        self._on(_INPUT_ENDED, ending)

    def stop(self, ending: Ending) -> None:
        """Begins an orderly end from our side."""
        if self._on(Event.STOP, ending) and self.state is _STOPPING:
            self._link.stop_input()

    def close(self, ending: Ending) -> None:
        """Ends the session at once, and counts its pending answers as undeliverable. Their resolutions go on."""
        self._on(_GONE, ending)

    def fail(self) -> None:
        """Ends this session, and no other, because of the exception that is being handled."""
        log.exception("a %s session failed", self.transport)
        self.close(Ending.INTERNAL_ERROR)

    def expect(self, wait: Wait) -> None:
        """Starts the deadline for this wait, unless it is already running."""
        if wait not in self._deadlines and self.state is not _CLOSED:
            patience = getattr(self.gate.times, _TIMEOUTS[wait]) if wait in _TIMEOUTS else GRACE_SECONDS
            self._deadlines[wait] = when = self._loop.time() + patience
            if self._timer is None and patience > INTERVAL:
                self.gate.rounds.add(self._arm_earliest)  # a short session ends before it needs a timer
            else:
                self._arm(when)

    def received(self, wait: Wait) -> None:
        self._deadlines.pop(wait, None)

    # The boundary task.

    async def run(self) -> None:
        try:
            while self.state is not _CLOSED:
                if self.state is _DRAINING and not self.pending:
                    self._on(_SETTLED)
                    self._link.finish()
                    if self.state is not _CLOSED:
                        self.gate.note_idle(self)  # a slow goodbye must not keep another client out
                elif self.answers:
                    answers, self.answers = self.answers, []
                    self._link.send(answers)
                else:
                    self._asleep = self._loop.create_future()
                    await self._asleep
        except Exception:
            self.fail()

    def clean_up(self) -> None:
        """Releases the link when the session's task is done, however that came about."""
        if self.state is not _CLOSED:
            self.close(Ending.CANCELLED)
        self.answers.clear()
        self._link.release()
        # A resolution may hold the session for seconds yet; the link's buffers need not wait.
        self.confirm = None
        self._link = None  # type: ignore[assignment]

    def _wake(self) -> None:
        asleep, self._asleep = self._asleep, None
        if asleep is not None and not asleep.cancelled():
            asleep.set_result(None)

    def _on(self, event: Event, ending: Ending | None = None) -> bool:
        state = TRANSITIONS[self.state].get(event)
        if state is None:
            return False
        if self.unacknowledged and self.confirm and (state is _CLOSED or self.ending is None):
            self.confirm()  # what has arrived by now is neither late nor lost
        self.state = state
        self.ending = self.ending or ending
        self.accepting = state is _OPEN or state is _STOPPING
        if state is _CLOSED:
            self._write_off(ending or Ending.INTERNAL_ERROR)
        if state is _CLOSED or state is _DRAINING:
            self._wake()
        return True

    def _settle(self, count: int) -> None:
        self.pending -= count
        if not self.pending:
            self.active_at, self.served = self._loop.time(), True
            if self.state is _DRAINING:
                self._wake()
            elif not self._has_input:
                self.gate.note_idle(self)

    def _write_off(self, reason: Ending) -> None:
        self.unacknowledged += self.pending
        self.pending = 0
        self.lost(self.unacknowledged, reason)
        if self._timer is not None:
            self._timer.disarm()
        self.gate.rounds.discard(self._arm_earliest)
        self._deadlines.clear()
        self.gate.note_closed(self)

    # Deadlines share one timer. It is moved only to an earlier time, so steady traffic never touches it.

    def _arm(self, when: float) -> None:
        if when < self._timer_at:
            if self._timer:
                self._timer.disarm()
            self._timer_at = when
            self._timer = Alarm(when, self._ring)

    def _ring(self) -> None:
        self._timer_at = math.inf
        now = self._loop.time()
        try:
            for wait in list(self._deadlines):
                if postponed(self._deadlines.get(wait, math.inf)) <= now + TIMER_RESOLUTION:
                    del self._deadlines[wait]
                    self._expire(wait, now)
        except Exception:
            self.fail()
        self._arm_earliest()

    def _arm_earliest(self) -> None:
        self._arm(min(map(postponed, self._deadlines.values()), default=math.inf))

    def _expire(self, wait: Wait, now: float) -> None:
        match wait:
            case Wait.HANDSHAKE:
                self.close(Ending.HANDSHAKE_TIMEOUT)
            case Wait.MESSAGE:
                self.stop(Ending.MESSAGE_TIMEOUT)
            case Wait.READER | Wait.ACKNOWLEDGEMENT:
                self.close(Ending.UNREAD)
            case Wait.LAST_QUERIES:
                self.end_input()
            case Wait.GOODBYE:
                if not self.unacknowledged:  # otherwise the link starts this wait again, at the last acknowledgement
                    self.close(Ending.VANISHED)
            case Wait.NEXT_QUERY:
                self._check_idle(now)

    def _check_idle(self, now: float) -> None:
        """Stops the session if it has been idle for too long. A session that is owed an answer is not idle."""
        idle_at = (now if self.pending else self.active_at) + self.gate.times.idle_timeout
        if self.pending or postponed(idle_at) > now + TIMER_RESOLUTION:
            self._deadlines[Wait.NEXT_QUERY] = idle_at
        else:
            self.stop(Ending.IDLE)
