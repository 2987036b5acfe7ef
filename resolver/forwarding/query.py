"""One question, put to one upstream after another until any of them answers."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import dns.rcode
from dns.edns import EDECode

from boundary.exchange import Cause, Failure, Outcome, UdpRequest
from boundary.pauses import postponed
from boundary.waiting import Mailbox, Waiters
from resolver.forwarding.upstream import PATIENCE, Upstream
from resolver.result import ResolutionError
from resolver.wire.records import CD, Key
from resolver.wire.requests import is_answer, read_status, truncated

DATAGRAMS = 3
"""Sent to one silent upstream for one question (RFC 9520 §3.1). One more follows if it was down and comes back."""
STREAM_PATIENCE = 3.5
"""A connection loses nothing, but the server behind it may. After this long the question is put once more."""
SETBACKS = {Cause.INTERRUPTED: 3, Cause.UNREACHABLE: 1, Cause.BAD_REPLY: 1}
"""After how many failures of each kind an upstream is still asked again."""
REQUESTS = 100
"""The most for one question to one upstream, which matters if it ends every connection after a few replies."""
_NO_EDNS = (dns.rcode.FORMERR, dns.rcode.NOTIMP, dns.rcode.BADVERS)
"""What a server that does not know EDNS may say: RFC 6891 §7, and RFC 2671 §5.3 before it."""
_NO_CD = (dns.rcode.FORMERR, dns.rcode.REFUSED)
"""What a router may say if it takes CD for a reserved bit (RFC 5625 §4.1). If no other is left, it is asked again."""
LOOP = "forwarding loop: it sends our queries back to us"


class Reply(NamedTuple):
    wire: bytes
    upstream: str


class _Attempts:
    """The requests sent to one upstream for this question."""

    __slots__ = (
        "datagram",
        "edns",
        "in_flight",
        "listening",
        "replies_before",
        "requests",
        "sent",
        "setbacks",
        "silences",
        "unanswered",
        "upstream",
    )

    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self.edns = True
        self.listening = True
        self.datagram: UdpRequest | None = None
        self.sent = 0.0
        self.requests = self.in_flight = self.setbacks = self.replies_before = self.silences = 0
        self.unanswered = 1
        """The datagrams since its last reply. `silences` counts the times that the newest has been overdue."""


class ForwardedQuery:
    def __init__(self, key: Key, bits: int, upstreams: Sequence[Upstream], deadline: float) -> None:
        self._key = key
        self._bits = bits
        self._queue = list(upstreams)
        self._deadline = deadline
        self._loop = asyncio.get_running_loop()
        self._mailbox: Mailbox[tuple[_Attempts, bool, Reply | Outcome]] | None = None
        self._lines: dict[Upstream, _Attempts] = {}
        self._errors: dict[str, str] = {}
        self._code: EDECode | None = None
        self._next_step = deadline
        self._waiters: Waiters | None = None
        self.reply: Reply | None = None
        """The first that answers the question."""

    def begin(self, waiters: Waiters, ready: Callable[[], None]) -> None:
        """Sends the first request. `ready` is called when it ends or is overdue; without a `reply` by then, `run`."""
        self._waiters, self._ready = waiters, ready
        waiters.add(ready, self._loop)
        self._ask_next()

    async def run(self) -> Reply:
        if self.reply:
            return self.reply
        mailbox = self._mailbox = self._mailbox or Mailbox()
        if not self._lines:
            self._ask_next()
        while self._still_hoping():
            letter = await mailbox.get(min(self._next_step, postponed(self._deadline)))
            if letter is None:
                if self._next_step >= postponed(self._deadline) - PATIENCE / 100:
                    break
                self._widen()
                continue
            line, edns, outcome = letter
            if isinstance(outcome, Reply):
                return outcome
            if not line.listening or edns != line.edns:
                continue
            if isinstance(outcome, Failure):
                self._failed(line, outcome)
            else:
                self._declined(line, outcome)
        self._abandon_requests()
        raise self._error()

    def _abandon_requests(self) -> None:
        for line in self._lines.values():
            if line.in_flight and line.datagram:
                line.datagram.abandon()

    def _still_hoping(self) -> bool:
        """Once an upstream has declined the question, those that are down are not worth the client's wait."""
        return any(line.listening and (line.upstream.up or self._code is None) for line in self._lines.values())

    def _ask_next(self) -> None:
        now = self._loop.time()
        self._next_step = now + PATIENCE
        while self._queue and (now < self._deadline or now < postponed(self._deadline)):
            upstream = self._queue.pop(0)
            if upstream.looping:
                self._errors[upstream.name] = LOOP
            elif upstream.up or self._code is None:
                line = self._lines.get(upstream) or self._lines.setdefault(upstream, _Attempts(upstream))
                line.listening = True
                self._send(line)
                return

    def _send(self, line: _Attempts) -> None:
        upstream = line.upstream
        upstream.queries += 1
        upstream.awaited += 1
        line.requests += 1
        line.in_flight += 1
        line.sent = self._loop.time()
        line.replies_before = upstream.replies
        line.datagram = upstream.send(
            self._key, self._bits, self._deadline, partial(self._ended, line, line.edns, line.sent), line.edns
        )

    def _ended(self, line: _Attempts, edns: bool, sent: float, outcome: Outcome) -> None:
        """Also runs after the question is settled, since a late outcome still tells of the upstream's health."""
        line.in_flight -= 1
        upstream = line.upstream
        upstream.awaited -= 1
        if self._waiters is not None:
            self._waiters.wake(self._ready, self._loop)
        if isinstance(outcome, bytes):
            upstream.replied(sent, self._loop.time())
            if is_answer(outcome):
                upstream.answers += 1
                line.datagram = None  # it leads back here, and a cycle would be left to the collector
                if not self.reply:
                    self.reply = Reply(outcome, upstream.name)
                    self._abandon_requests()
                if self._mailbox:
                    self._mailbox.put((line, edns, self.reply))
                return
            upstream.declined(self._loop.time())
        elif self.reply and outcome.cause is Cause.EXHAUSTED:  # it was abandoned, which is no fault of the upstream's
            return
        upstream.failures += 1
        self._mailbox = self._mailbox or Mailbox()
        self._mailbox.put((line, edns, outcome))

    def _widen(self) -> None:
        """After a silence, ask again where a request may be lost, and ask the next upstream too."""
        now = self._loop.time()
        for upstream, line in self._lines.items():
            if not line.listening:
                continue
            if upstream.looping:
                line.listening = False
                self._errors[upstream.name] = LOOP
                continue
            upstream.stalled(now)
            if upstream.lossy:
                line.silences += 1
                # The pauses grow. What was sent while it was down is lost, and would hold its slot until the deadline.
                due = line.unanswered < DATAGRAMS and line.silences >= line.unanswered
                due = due or (line.unanswered == DATAGRAMS and line.sent < upstream.came_up)
                if due:
                    line.silences, line.unanswered = 0, line.unanswered + 1
            else:
                due = now - line.sent >= STREAM_PATIENCE and upstream.has_room_to_repeat
            if due and line.datagram:
                upstream.queries += 1
                line.requests += 1
                line.datagram.repeat()
            elif due:
                self._send(line)
        self._ask_next()

    def _failed(self, line: _Attempts, failure: Failure) -> None:
        upstream = line.upstream
        if failure.cause is Cause.EXHAUSTED and line.in_flight:  # an earlier datagram may yet be answered
            return
        lost = failure.cause is Cause.INTERRUPTED
        if not (lost and upstream.replies > line.replies_before):  # a connection that served others is no bad sign
            line.setbacks += 1
        again = line.setbacks <= SETBACKS.get(failure.cause, 0) and line.requests < REQUESTS
        if again and lost:
            self._send(line)
            return
        if again:
            self._queue.append(upstream)
        if failure.cause is not Cause.EXHAUSTED:
            upstream.doubt(self._loop.time())
        # What is wrong with a certificate is for the log: the name expected in it may be an account's secret.
        self._give_up(line, str(failure.cause if failure.cause is Cause.UNTRUSTED else failure))

    def _declined(self, line: _Attempts, reply: bytes) -> None:
        rcode, _, explanation = read_status(reply)
        line.silences, line.unanswered = 0, 1
        if rcode in _NO_CD and self._bits & CD and not self._queue:
            self._bits &= ~CD
            self._send(line)
            return
        if rcode in _NO_EDNS and line.edns:
            line.edns = False
            self._send(line)
            return
        if explanation and self._code in (None, EDECode.NO_REACHABLE_AUTHORITY):
            self._code = explanation.code
        elif self._code is None:
            self._code = EDECode.NO_REACHABLE_AUTHORITY
        text = "its reply was truncated" if truncated(reply) else f"answered {dns.rcode.Rcode.to_text(rcode)}"
        self._give_up(line, f"{text} ({explanation.text})" if explanation and explanation.text else text)

    def _give_up(self, line: _Attempts, reason: str) -> None:
        line.listening = False
        self._errors[line.upstream.name] = reason
        if self._queue:
            self._ask_next()

    def _error(self) -> ResolutionError:
        timed_out = str(Cause.TIMEOUT)
        errors = {upstream.name: timed_out for upstream in self._lines} | self._errors
        if self._code is not None:
            code = self._code
        elif all(text == timed_out for text in errors.values()):
            code = EDECode.NO_REACHABLE_AUTHORITY
        else:
            code = EDECode.OTHER if LOOP in errors.values() else EDECode.NETWORK_ERROR
        text = "; ".join(f"upstream {name}: {text}" for name, text in errors.items())
        return ResolutionError(code, text or "no upstream was left to ask in time")
