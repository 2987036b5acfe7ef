"""Clients that act out a visit: a test client without I/O, joined to the in-memory sockets."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from tests.simulation.schedule import FRESH, HTTP2, QUIC, WIDE_OPEN
from tests.simulation.truths import Truth, message_of, truth
from tests.support.clients import SCHEMES, make_client

QUIC_SLACK = 0.5
"""Pacing and congestion control may hold back what a QUIC client has written."""


@dataclass(eq=False)
class Asked:
    """One query, and what became of it."""

    visitor: "Visitor"
    number: int
    truth: Truth
    question: bytes
    """Its letter case spells `number`. Answers echo that, so it identifies them on every transport."""
    act: str = "passes"
    """Of the middleware."""
    ticket: int | None = None
    whole: bool = True
    cancelled: bool = False
    arrived: float = math.inf
    """When its last byte reached the server's kernel."""
    accepted: float | None = None
    session: object = None
    floor: int = 0
    """The last reload that had emptied the cache when it was accepted."""
    policies: list = field(default_factory=list)
    """Those that may apply: a reload can come between its acceptance and its turn in the core."""
    seen_by_middleware: bool = False
    started: float | None = None
    """When it was accepted, or else when the middleware passed it on."""
    resolved: float | None = None
    verdict: object = None
    made: bytes | None = None
    """The core's answer, whether it arrived or not."""
    reason: str = ""
    """The text of its Extended DNS Error."""
    expected: object = None
    """The model's outcome, once the answer has been checked."""
    excuses: set = field(default_factory=set)

    def __str__(self):
        return f"query {self.number} ({self.truth.name} {self.truth.rdtype})"

    @property
    def answer(self):
        return self.visitor.client.answers.get(self.ticket) if self.whole else None


def _spell(truth, number):
    name = truth.key[:-4]
    bits = (number >> place & 1 for place in count())
    spelt = bytes(byte - 32 if byte >= ord("a") and next(bits) else byte for byte in name)
    return spelt + truth.key[-4:]


class Visitor:
    """What all transports share: the script, and the way to the server, which keeps its order."""

    def __init__(self, world, number, plan, **options):
        self.world, self.plan = world, plan
        self.name = f"client {number}"
        self.peer = f"192.0.2.{1 + plan.host}", 10_000 + number
        self.scheme = SCHEMES[plan.kind]
        self.latency = plan.latency / 1000
        self.client = make_client(plan.kind, **options)
        self.asked = []
        self.listener = None
        self.left = False
        """It takes no more answers."""
        self.mute = False
        """It sends no more."""
        self.was_reset = self.paused = self.lost_datagrams = False
        self._loop = asyncio.get_running_loop()
        self._unsent = []
        self._way = deque()
        self._unanswered = {}

    @property
    def quiet(self):
        return not self._way

    async def act(self):
        await self.world.wait(self.plan.at)
        self.listener = self.world.server.sockets[self.scheme]
        self.note(f"connects over {self.plan.kind}")
        self.connect()
        self.flush()
        for ask in self.plan.asks:
            await self.world.wait(ask.after)
            self._ask(ask)
        await self.world.wait(self.plan.ends_after)
        if self.plan.ending != "stays" and self._may_ask():
            self.note(f"ends: {self.plan.ending}")
            for step in self.plan.ending.split("+"):
                self.end(step)
                self.flush()

    def end(self, step):
        if step == "cut":
            asked = self._new(truth(self.world.schedule.recursion, "one", 0))
            asked.whole, asked.ticket = False, self.client.ask_partly(message_of(asked.question))
        elif step == "vanishes":
            self.left = self.mute = True
        else:
            getattr(self, f"send_{step.lower()}")()

    def note(self, text):
        self.world.note(self.name, text)

    def flush(self):
        if self.mute:
            return
        for data in self.client.outgoing(self._loop.time()):
            self.transmit(data)
        if self._unsent and self.client.ready:
            self.travel(partial(self._stamp, self._unsent))
            self._unsent = []

    def travel(self, arrival, gap=None):
        """Calls `arrival` when all before it have arrived. With a `gap`, it does so in a later turn of the loop."""
        last = self._way[-1][0] if self._way else -math.inf
        self._way.append((max(self._loop.time() + self.latency, last + (gap or 0)), gap is not None, arrival))
        if len(self._way) == 1:
            self._loop.call_at(self._way[0][0], self._arrive)

    def arrived(self, data):
        if not self.left:
            self.client.receive(data, self._loop.time())
            answers, failures = self.client.answers, self.client.failures
            for ticket in [each for each in self._unanswered if each in answers or each in failures]:
                self.note(f"gets {failures.get(ticket) or 'the answer'} to query {self._unanswered.pop(ticket).number}")
            self.flush()

    def _arrive(self):
        due = self._way[0][0]
        self._way.popleft()[2]()
        while self._way and self._way[0][0] <= due and not self._way[0][1]:
            self._way.popleft()[2]()
        if self._way:
            self._loop.call_at(self._way[0][0], self._arrive)

    def _stamp(self, queries):
        for asked in queries:
            asked.arrived = self._loop.time() + QUIC_SLACK * (self.plan.kind in QUIC)

    def _connected(self):
        return not (self.mute or self.client.closed or (self.plan.kind in QUIC and self.client.quic.is_closing()))

    def _may_ask(self):
        return self._connected() and not self.client.goaways

    def _new(self, truth, act="passes"):
        number = len(self.world.asked) + 1
        asked = Asked(self, number, truth, _spell(truth, number), act)
        self.world.asked[asked.question] = asked
        self.asked.append(asked)
        return asked

    def _ask(self, ask):
        if not self._may_ask():
            return
        first = len(self.world.asked) + 1 if ask.name in FRESH else 0
        for number in range(first, first + ask.count):
            asked = self._new(truth(self.world.schedule.recursion, ask.name, number), ask.middleware)
            as_get = {"method": "GET"} if self.scheme in ("http", "https", "h3") and asked.number % 2 else {}
            asked.ticket = self.client.ask(message_of(asked.question), **as_get)
            self._unsent.append(asked)
            self._unanswered[asked.ticket] = asked
            self.note(f"sends {asked}")
        if ask.cancel_after is not None:
            self._loop.call_later(ask.cancel_after / 1000, self._cancel, self.asked[-ask.count])
        self.flush()

    def _cancel(self, asked):
        if self._connected() and asked.ticket in self._unanswered:
            self.note(f"cancels query {asked.number}")
            asked.cancelled = True
            self.client.cancel(asked.ticket)
            self.flush()


class StreamVisitor(Visitor):
    def __init__(self, world, number, plan):
        options = {"window": plan.window, "echoes_pings": not plan.impatient} if plan.kind in HTTP2 else {}
        super().__init__(world, number, plan, **options)
        self._connection = None
        self._fin_due = False

    @property
    def got_in(self):
        return bool(self._connection and self._connection.accepted)

    def connect(self):
        self._connection = self.listener.connect(self.peer, self.plan.window, self)
        if not self._connection:
            self.ended("refusal")
        elif self.plan.pause:
            begins, lasts = self.plan.pause
            self._loop.call_later(begins / 1000, self._read, False)
            self._loop.call_later((begins + lasts) / 1000, self._read, True)

    def transmit(self, data):
        gap = None
        for size in (*self.plan.chunks, len(data)):
            piece, data = data[:size], data[size:]
            if piece:
                self.travel(partial(self._connection.feed, piece), gap)
                gap = self.plan.gap / 1000

    def flush(self):
        super().flush()
        if self._fin_due and self.client.ready and not self.mute:
            self.mute = True
            self.travel(self._connection.feed_fin, self.plan.gap / 1000 if self.plan.chunks else None)

    def end(self, step):
        super().end(step)
        if step == "vanishes":
            self._connection.let_read(False)

    def ended(self, how):
        self.note(f"sees the server's {how}")
        self.client.receive_eof()
        if how != "FIN":
            self.was_reset = self.mute = True
        elif not self.plan.impatient:
            self.send_fin()
            self.flush()

    def send_fin(self):
        self._fin_due = True

    def send_rst(self):
        self.left = self.mute = True
        self.travel(self._connection.feed_reset)

    def send_close_notify(self):
        self.client.close_notify()

    def send_garbage(self):
        getattr(self.client, "raw_request", self.client.write)(b"\xff" * 20 + b"\r\n\r\n")

    def send_goaway(self):
        self.client.goaway()

    def _read(self, reads):
        if not (self.left or self.client.closed):
            self.note("reads again" if reads else "stops reading")
            self.paused = True
            self._connection.let_read(reads)


class DatagramVisitor(Visitor):
    got_in = True

    def __init__(self, world, number, plan):
        options = {}
        if plan.kind in QUIC:
            options = {"idle_timeout": 1 if plan.impatient else 60}
            options |= {"max_stream_data": plan.window} if plan.window != WIDE_OPEN else {}
        super().__init__(world, number, plan, **options)
        self._datagrams = count()
        self._timer = None
        self._way_back = deque()

    @property
    def quiet(self):
        handshaking = self._connected() and not self.client.ready and not self.listener.closed
        return not (self._way or self._way_back or handshaking)

    def connect(self):
        self.listener.clients[self.peer] = self

    def flush(self):
        super().flush()
        if self._timer:
            self._timer.cancel()
        if not self.mute and (when := self.client.timer) is not None:
            self._timer = self._loop.call_at(max(when, self._loop.time() + 1e-4), self.flush)

    def transmit(self, data):
        if not self._lost("to"):
            self.travel(partial(self.listener.feed, data, self.peer))

    def carry(self, data):
        if not self._lost("from"):
            self._way_back.append(data)
            self._loop.call_later(self.latency, self._take)

    def send_connection_close(self):
        self.client.close()
        self.left = True

    def send_garbage(self):
        """To DoQ a message that is too short, and to HTTP/3 a body before its head."""
        quic = self.client.quic
        quic.send_stream_data(quic.get_next_available_stream_id(), b"\0\1\0", end_stream=True)

    def send_reset_stream(self):
        self.client.abandon(self.asked[-1].ticket)

    def _take(self):
        self.arrived(self._way_back.popleft())

    def _lost(self, direction):
        if lost := next(self._datagrams) in self.plan.loses:
            self.lost_datagrams = True
            self.note(f"loses a datagram {direction} the server")
        return lost


def visitor(world, number, plan):
    return (DatagramVisitor if plan.kind in ("udp", *QUIC) else StreamVisitor)(world, number, plan)
