"""Clients that act out a visit: a test client without I/O, joined to the in-memory sockets.

They live outside the server's process, so they go on while that is paused.
"""

import math
from dataclasses import dataclass, field
from itertools import count

from tests.simulation.schedule import FRESH, HTTP2, ODD, QUIC, WIDE_OPEN
from tests.simulation.truths import Truth, message_of, truth
from tests.support.clients import SCHEMES, make_client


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
    cancelled_at: float = math.inf
    offered: float = math.inf
    """When it would have arrived, if nothing had held it back in a client whose handshake was done."""
    arrived: float = math.inf
    arrived_in: float = math.inf
    """When, and in which turn of the loop, its last byte reached the server's kernel."""
    accepted: float | None = None
    arrived_as: float = math.inf
    accepted_as: float = math.inf
    passed_as: float = math.inf
    made_as: float = math.inf
    """The places, in the order of all events, of its arrival, its acceptance, its middleware's call and its answer."""
    session: object = None
    limits: dict | None = None
    limits_when_made: dict | None = None
    """Those in force when it was accepted, and when the core answered."""
    floor: int = 0
    """The last reload that had emptied the cache when it was accepted."""
    policies: list = field(default_factory=list)
    """Those that may apply: a reload can come between its acceptance and its turn in the core."""
    seen_by_middleware: bool = False
    started: float | None = None
    """When it was accepted, or else when the middleware passed it on."""
    queued: float | None = None
    """For how long it waited before a request for it was upstream, once that has been worked out."""
    resolved: float | None = None
    verdict: object = None
    made: bytes | None = None
    """The core's answer, whether it arrived or not."""
    was_evicted: bool = False
    """Whether its question had been in a small cache, and was no longer there when it was accepted."""
    received: float = math.inf
    reason: str = ""
    """The text of its Extended DNS Error."""
    expected: object = None
    """The model's outcome, once the answer has been checked."""
    causes: set = field(default_factory=set)
    """Why it went without a right and fresh answer: members of Expected and of Excuse."""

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
        self.asked, self.sessions = [], []
        self.listener = None
        self.connected_at = self.connected_in = self.left_at = self.deaf_since = math.inf
        self.did = {}
        """For each step of an ending that it took, since when it had then been writing without a break."""
        self.mute = False
        """It sends no more."""
        self.reading = True
        self.was_reset = self.lost_datagrams = self.done = False
        self.backlog_when_left = False
        self._loop = world.loop
        self._rank = world.loop.rank()
        self._script = self._act()
        self._unsent = []
        self._last_arrival = self._writing_since = -math.inf
        self._unanswered = {}
        self.later(0, self._step)

    @property
    def left(self):
        """Whether it takes no more answers."""
        return self.left_at < math.inf

    @property
    def quiet(self):
        return self.done and self._last_arrival <= self._loop.time()

    @property
    def backlog(self):
        """Whether the server's kernel holds bytes for it that it has not acknowledged."""
        return False

    def later(self, seconds, callback, *args):
        self._loop.outside(self._loop.time() + seconds, self._rank, callback, *args)

    def dark_until(self):
        """Returns the end of the present outage of the way back, or zero if there is none."""
        if not self.plan.dark:
            return 0
        begins, ends = (round(self.connected_at + at / 1000, 6) for at in (self.plan.dark[0], sum(self.plan.dark)))
        return ends if begins <= self._loop.time() < ends else 0

    def end(self, step):
        self.did[step] = self._loop.time()
        if self._last_arrival >= self._loop.time() + self.latency:  # an earlier write is still coming in pieces
            self.did[step] = self._writing_since
        if step == "cut":
            asked = self._new(truth(self.world.schedule.recursion, "one", 0))
            asked.whole, asked.ticket = False, self.client.ask_partly(message_of(asked.question))
        elif step == "vanishes":
            self.leave()
        else:
            getattr(self, f"send_{step.lower()}")()

    def leave(self):
        self.mute, self.backlog_when_left = True, self.backlog
        self.left_at = min(self.left_at, self._loop.time())

    def note(self, text):
        self.world.note(self.name, text)

    def flush(self):
        if self.mute:
            return
        for data in self.client.outgoing(self._loop.time()):
            self.transmit(data)
        if self._unsent and self.client.ready:
            arrives, held_back = max(self._last_arrival, self._loop.time() + self.latency), []
            for asked in self._unsent:
                asked.offered = min(asked.offered, arrives)
                if self.has_sent(asked):
                    asked.arrived = arrives
                else:
                    held_back.append(asked)
            self._loop.outside(
                arrives, self._rank, self._stamp, [each for each in self._unsent if each not in held_back]
            )
            self._unsent = held_back

    def has_sent(self, asked):
        return True

    def travel(self, arrival, *args, gap=None):
        """Calls `arrival` when all before it have arrived. With a `gap`, it does so in a later turn of the loop."""
        if gap is not None and self._last_arrival >= self._loop.time():
            self._loop.outside(self._last_arrival, self._rank, lambda: True)
        if gap is None and self._last_arrival < self._loop.time() + self.latency:
            self._writing_since = self._loop.time()
        self._last_arrival = round(max(self._loop.time() + self.latency, self._last_arrival + (gap or 0)), 6)
        self._loop.outside(self._last_arrival, self._rank, arrival, *args)

    def arrived(self, data):
        if not self.left:
            self.client.receive(data, self._loop.time())
            answers, failures = self.client.answers, self.client.failures
            for ticket in [each for each in self._unanswered if each in answers or each in failures]:
                asked = self._unanswered.pop(ticket)
                asked.received = self._loop.time()
                self.note(f"gets {failures.get(ticket) or 'the answer'} to query {asked.number}")
            self.flush()

    def _stamp(self, queries):
        for asked in queries:
            asked.arrived_as, asked.arrived_in = next(self.world.order), self._loop.turn

    def _step(self):
        for milliseconds in self._script:
            if milliseconds:
                self.later(milliseconds / 1000, self._step)
                return
        self.done = True

    def _act(self):
        """Yields the milliseconds to wait."""
        plan = self.plan
        yield plan.at
        self.listener, self.connected_at = self.world.server.sockets[self.scheme], self._loop.time()
        self.connected_in = self._loop.turn
        self.note(f"connects over {plan.kind}")
        if plan.dark:
            self.later(plan.dark[0] / 1000, self.note, f"hears nothing for {plan.dark[1] / 1000:g} s")
        self.connect()
        self.flush()
        for ask in plan.asks:
            yield ask.after
            self._ask(ask)
        yield plan.ends_after
        if plan.ending != "stays" and self._may_ask():
            self.note(f"ends: {plan.ending}")
            for step in plan.ending.split("+"):
                self.end(step)
                self.flush()
        if plan.afterword is not None and plan.kind in HTTP2:
            yield plan.afterword
            if self._connected() and not self.did.keys() & {"FIN", "close_notify", "cut", "garbage"}:
                self.note("sends a PING")
                self.client.ping()
                self.flush()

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
        first = len(self.world.asked) + 1 if ask.name in FRESH + ODD else 0
        for number in range(first, first + ask.count):
            asked = self._new(truth(self.world.schedule.recursion, ask.name, number), ask.middleware)
            as_get = {"method": "GET"} if self.scheme in ("http", "https", "h3") and asked.number % 2 else {}
            asked.ticket = self.client.ask(message_of(asked.question), **as_get)
            self._unsent.append(asked)
            self._unanswered[asked.ticket] = asked
            self.note(f"sends {asked}")
        if ask.cancel_after is not None:
            self.later(ask.cancel_after / 1000, self._cancel, self.asked[-ask.count])
        self.flush()

    def _cancel(self, asked):
        if self._connected() and asked.ticket in self._unanswered:
            self.note(f"cancels query {asked.number}")
            asked.cancelled_at = self._loop.time()
            self.client.cancel(asked.ticket)
            self.flush()


class StreamVisitor(Visitor):
    def __init__(self, world, number, plan):
        options = {"window": plan.window, "echoes_pings": not plan.impatient} if plan.kind in HTTP2 else {}
        super().__init__(world, number, plan, **options)
        self.connection = None
        self._fin_due = False

    @property
    def got_in(self):
        return bool(self.connection and self.connection.accepted)

    @property
    def hindered(self):
        """Whether its link, its windows or its reading may have held up an answer."""
        needs_credit = self.plan.kind in HTTP2 and any(asked.truth.rdtype == "TXT" for asked in self.asked)
        return needs_credit or self.deaf_since < math.inf or bool(self.connection and self.connection.held_up)

    @property
    def backlog(self):
        return bool(self.connection and self.connection.unacknowledged)

    def connect(self):
        self.connection = self.listener.connect(self)
        if not self.connection:
            self.ended("refusal")
        elif self.plan.deaf:
            self.later(self.plan.deaf[0] / 1000, self._stop_reading)

    def transmit(self, data):
        gap = None
        for size in (*self.plan.chunks, len(data)):
            piece, data = data[:size], data[size:]
            if piece:
                self.travel(self.connection.feed, piece, gap=gap)
                gap = self.plan.gap / 1000

    def flush(self):
        super().flush()
        if self._fin_due and self.client.ready and not self.mute:
            self.mute = True
            self.travel(self.connection.feed_fin, gap=self.plan.gap / 1000 if self.plan.chunks else None)

    def leave(self):
        """What its kernel has acknowledged counts as delivered, even if it was never read."""
        self.mute = True
        self.connection.read()
        super().leave()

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
        self.leave()
        self.travel(self.connection.feed_reset)

    def send_close_notify(self):
        self.client.close_notify()

    def send_garbage(self):
        getattr(self.client, "raw_request", self.client.write)(b"\xff" * 20 + b"\r\n\r\n")

    def send_goaway(self):
        self.client.goaway()

    def _stop_reading(self):
        if not (self.left or self.client.closed):
            self.note("stops reading")
            self.reading, self.deaf_since = False, self._loop.time()
            self.later(self.plan.deaf[1] / 1000, self._read_again)

    def _read_again(self):
        if not self.left:
            self.note("reads again")
            self.reading = True
            self.connection.read()


class DatagramVisitor(Visitor):
    got_in = True

    def __init__(self, world, number, plan):
        options = {}
        if plan.kind in QUIC:
            options = {"idle_timeout": 1 if plan.impatient else 60}
            options |= {"max_stream_data": plan.window} if plan.window != WIDE_OPEN else {}
        super().__init__(world, number, plan, **options)
        self.heard_at = self.timed_out_at = math.inf
        """When a datagram last reached it, and when its own QUIC idle timeout passed."""
        self.arrivals = []
        """When each of its datagrams reaches the server."""
        self._datagrams = count()
        self._timer_at = math.inf

    @property
    def quiet(self):
        return super().quiet and not (self._connected() and not self.client.ready and not self.listener.closed)

    @property
    def hindered(self):
        """Whether loss, its windows or QUIC's congestion control may have held up an answer."""
        return self.plan.kind in QUIC and (self.lost_datagrams or any(a.truth.rdtype == "TXT" for a in self.asked))

    def connect(self):
        self.listener.clients[self.peer] = self
        self.heard_at = self._loop.time()

    def flush(self):
        was_connected = self._connected()
        super().flush()
        if was_connected and not self._connected():
            self.timed_out_at = self._loop.time()
            self.note("gives up, since its idle timeout has passed")
        timer = None if self.mute else self.client.timer
        if timer is not None and (when := max(timer, self._loop.time() + 1e-4)) < self._timer_at:
            self._timer_at = when
            self._loop.outside(when, self._rank, self._ring, when)

    def has_sent(self, asked):
        """Pacing, congestion control and the stream limit hold back what a QUIC client has written."""
        stream = self.plan.kind in QUIC and self.client.quic._streams.get(4 * asked.ticket)
        return not stream or not (stream.sender._pending_eof or len(stream.sender._pending))

    def transmit(self, data):
        if not self._lost("to"):
            self.travel(self.listener.feed, data, self.peer)
            self.arrivals.append(self._last_arrival)

    def carry(self, data):
        if not self._lost("from", self.dark_until()):
            self.later(self.latency, self._take, data)

    def send_connection_close(self):
        self.client.close()
        self.flush()
        self.leave()

    def send_garbage(self):
        """To DoQ a message that is too short, and to HTTP/3 a body before its head."""
        quic = self.client.quic
        quic.send_stream_data(quic.get_next_available_stream_id(), b"\0\1\0", end_stream=True)

    def send_reset_stream(self):
        self.client.abandon(self.asked[-1].ticket)

    def _ring(self, when):
        if when == self._timer_at:
            self._timer_at = math.inf
            self.flush()

    def _take(self, data):
        if self._connected():
            self.heard_at = self._loop.time()
        self.arrived(data)

    def _lost(self, direction, dark=False):
        if lost := next(self._datagrams) in self.plan.loses or dark:
            self.lost_datagrams = True
            self.note(f"loses a datagram {direction} the server")
        return lost


def visitor(world, number, plan):
    return (DatagramVisitor if plan.kind in ("udp", *QUIC) else StreamVisitor)(world, number, plan)
