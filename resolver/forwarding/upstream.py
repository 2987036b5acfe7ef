"""One upstream, and what is known of its health."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import dns.name
from dns.rdatatype import RdataType

from boundary.exchange import Cause, Exchange, Failure, Outcome, UdpRequest
from boundary.pauses import SHORTEST, paused_since
from boundary.waiting import Alarm
from resolver.forwarding import loops
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import CD, RD, Key, make_key
from resolver.wire.requests import is_answer, matches, read_status, write_query

log = logging.getLogger(__name__)

PATIENCE = 1.0
"""Silence after which the next upstream is asked too, and a datagram is sent again."""
PROBE_TIMEOUT = 2.5
"""With PATIENCE before it, long enough for an upstream that takes 3 s over everything to stay up."""
RECOVERY_TIMEOUT = 4.0
"""For the probes of an upstream that is down, so that a slow one can come back too."""
PROBE_TRIES = 3
PROBE_INTERVAL, LONGEST_PROBE_INTERVAL = 2.0, 60.0
"""The pause between probes of an upstream that is down. While no client asks, it grows to the longer one. They do not
stop, since a balancer that has seen the health fail would never send another query."""
LOOP_CHECK_INTERVAL = 30.0
LOOP_MEMORY = 10.0
"""How long after the last sign of a loop an upstream is used again."""


class Health(NamedTuple):
    name: str
    up: bool
    rtt: float | None
    """Smoothed, in seconds. None before its first reply."""
    queries: int
    """Requests sent for clients, repeats included and probes not."""
    failures: int
    """Those of them that brought no answer."""
    answers: int
    """Replies that settled their question, those to probes included."""
    refusals: int
    """Probes that it declined after it had declined clients' questions: the fault is then not those names'."""
    declining: bool
    """It has answered nothing since it last declined."""


class Upstream:
    """It is down when a probe, and everything else sent meanwhile, brings no reply. Any reply brings it back."""

    def __init__(self, name: str, exchange: Exchange, *, lossy: bool, zone: Name, secret: bytes) -> None:
        self.name = name
        self.exchange = exchange
        self.lossy = lossy
        self.up = True
        self.looping = False
        self.rtt: float | None = None
        self.queries = self.failures = self.replies = self.answers = self.refusals = 0
        self.awaited = 0
        """Requests for clients that have no outcome yet."""
        self.last_reply = self.came_up = -math.inf
        """The second is when it last stopped being down."""
        self._answers_at_decline = -1
        self._zone = zone
        self._secret = secret
        self._probe: _Probe | None = None
        self._next_probe: Alarm | None = None
        self._last_probe = self._last_loop_check = self._last_loop = -math.inf
        self._last_needed = -math.inf
        self._closed = False

    @property
    def has_room_to_repeat(self) -> bool:
        """Whether half of its slots are free. A client may hold as many, and its repeats must not take the rest."""
        return 2 * self.awaited < self.exchange.capacity

    def health(self) -> Health:
        declining = self._answers_at_decline == self.answers
        return Health(self.name, self.up, self.rtt, self.queries, self.failures, self.answers, self.refusals, declining)

    def send(
        self, key: Key, bits: int, deadline: float, done: Callable[[Outcome], None], edns: bool = True
    ) -> UdpRequest | None:
        return self.exchange.send(
            write_query(key, bits, edns, self.exchange.encrypted), deadline, partial(matches, key), done
        )

    def replied(self, sent: float, now: float) -> None:
        # A slow name says little about the server, so a high sample counts for less than a low one.
        sample = now - sent
        if sample > SHORTEST and paused_since(sent):
            pass  # the delay was ours
        elif self.rtt is None:
            self.rtt = sample
        else:
            self.rtt += (sample - self.rtt) / (2 if sample < self.rtt else 8)
        self._heard(now)

    def declined(self, now: float) -> None:
        """It replied with an error. From the second in a row, a probe shows whether it declines everything."""
        if self._answers_at_decline == self.answers:
            self.doubt(now)
        self._answers_at_decline = self.answers

    def stalled(self, now: float) -> None:
        """A request is overdue. The name may be slow, the upstream dead, or the request waiting on itself."""
        self._check_for_loop(now)
        if now - self.last_reply >= PATIENCE / 2:
            self.doubt(now)

    def doubt(self, now: float) -> None:
        """Probes it, unless that has just been done."""
        if self.up and now - self._last_probe >= PATIENCE / 2:
            self._start_probe(now)

    def needed(self, now: float) -> None:
        """A question has come while it is down, so its next probe must not be far off."""
        if self._next_probe and not self.looping and now - max(self._last_needed, self._last_probe) > PROBE_INTERVAL:
            self._next_probe.disarm()
            self._probe_again()
        self._last_needed = now

    def came_back(self, name: Name, now: float) -> bool:
        """Whether we sent this name to the upstream, to look for a loop."""
        if found := loops.was_sent_to(self.name, name, self._secret, now):
            self._found_loop(now)
        return found

    def close(self) -> None:
        self._closed = True
        if self._probe:
            self._probe.stop()
        if self._next_probe:
            self._next_probe.disarm()
        self.exchange.close()

    def _heard(self, now: float) -> None:
        self.replies += 1
        self.last_reply = now
        if not (self.up or self.looping):
            self.up, self.came_up = True, now
            log.info("upstream %s is up again", self.name)

    def _start_probe(self, now: float) -> None:
        if not (self._probe or self._closed):
            self._last_probe = now
            deadline = now + (PROBE_TIMEOUT if self.up else RECOVERY_TIMEOUT)
            self._probe = _Probe(
                self, make_key(self._zone, RdataType.NS), deadline, partial(self._probed, self.replies)
            )
            self._probe.send()

    def _probed(self, replies_before: int, outcome: Outcome) -> None:
        self._probe = None
        now = asyncio.get_running_loop().time()
        if isinstance(outcome, bytes):
            self._heard(now)
            self.answers += is_answer(outcome)
            self.refusals += self._answers_at_decline == self.answers
        elif self.up and self.replies == replies_before and outcome.cause is not Cause.EXHAUSTED:
            self.up, self._last_needed = False, now
            log.warning("upstream %s is down: %s", self.name, outcome)
        self._plan_probe(now)

    def _plan_probe(self, now: float) -> None:
        if not (self.up or self._next_probe or self._closed):
            idle = 0 if self.looping else min(now - self._last_needed, LONGEST_PROBE_INTERVAL)
            self._next_probe = Alarm(now + max(PROBE_INTERVAL, idle), self._probe_again)

    def _probe_again(self) -> None:
        self._next_probe = None
        now = asyncio.get_running_loop().time()
        self.looping = now - self._last_loop < LOOP_MEMORY
        if self.looping:
            self._check_for_loop(now)
            self._plan_probe(now)
        elif not self.up:
            self._start_probe(now)

    def _check_for_loop(self, now: float) -> None:
        if self._closed or now - self._last_loop_check < (PATIENCE if self.looping else LOOP_CHECK_INTERVAL):
            return
        self._last_loop_check = now
        label = loops.label(self._secret, self.name, now)
        with suppress(dns.name.NameTooLong):
            key = make_key(names.from_text(label.decode(), self._zone), RdataType.A)
            self.send(key, RD | CD, now + PROBE_TIMEOUT, partial(self._checked_for_loop, label))

    def _checked_for_loop(self, label: bytes, outcome: Outcome) -> None:
        """If the name came back to another worker, that one's error says so."""
        if isinstance(outcome, bytes) and (error := read_status(outcome)[2]) and label.decode() in error.text:
            self._found_loop(asyncio.get_running_loop().time())

    def _found_loop(self, now: float) -> None:
        if not self.looping:
            log.error("upstream %s is down: forwarding loop: it sends our queries back to us", self.name)
        self.up, self.looping, self._last_loop = False, True, now
        self._plan_probe(now)


class _Probe:
    """One question, repeated where a datagram or a connection may have been lost, with one outcome."""

    def __init__(self, upstream: Upstream, key: Key, deadline: float, done: Callable[[Outcome], None]) -> None:
        self._upstream = upstream
        self._key = key
        self._deadline = deadline
        self._done: Callable[[Outcome], None] | None = done
        self._tries = 0
        self._repeat: Alarm | None = None

    def send(self) -> None:
        self._tries += 1
        self._disarm()
        if self._upstream.lossy and self._tries < PROBE_TRIES:
            self._repeat = Alarm(asyncio.get_running_loop().time() + PROBE_TIMEOUT / PROBE_TRIES, self.send)
        self._upstream.send(self._key, RD | CD, self._deadline, self._ended)

    def stop(self) -> None:
        self._done = None
        self._disarm()

    def _disarm(self) -> None:
        if self._repeat:
            self._repeat.disarm()

    def _ended(self, outcome: Outcome) -> None:
        if not (done := self._done):
            return
        if isinstance(outcome, Failure) and outcome.cause is Cause.INTERRUPTED and self._tries < PROBE_TRIES:
            self.send()
        else:
            self.stop()
            done(outcome)
