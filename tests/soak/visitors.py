"""What the clients of the soak do. Each visit is one call, from a loopback address of its own kind."""

import random
import time
from collections import Counter, deque
from contextlib import suppress

from tests.contract.endings import ENDINGS, EVERY, HTTP2, QUIC, SESSIONS, STREAMS
from tests.soak import floods
from tests.support.clients.floods import FLOODS
from tests.support.clients.sockets import connect
from tests.support.programs import PATIENCE
from tests.support.queries import ask_new, big_query, is_answer, new_name, query

POPULAR = "popular.example.com."
CHURN = [(ending, kind) for ending in ENDINGS for kind in ending.kinds]


def short_session(server, ending, kind, names, source=None):
    """Asks, and ends the session at once. Returns how many answers it stayed for, and how many of them it lost."""
    with connect(server, kind, source=source) as connection:
        connection.until(lambda: connection.ready or connection.closed)
        asked = {connection.ask(query(name)): name for name in names}
        connection.flush()
        ending.act(connection)
        counts = tally(connection, {ticket: name for ticket, name in asked.items() if ticket not in ending.lost})
        if counts["lost"]:
            rcodes = [wire[3] & 15 for wire in connection.answers.values()]
            print(f"lost on {kind}, {ending.name}: {rcodes=} {connection.failures=} {connection.closed=}", flush=True)
        return counts


def tally(connection, asked):
    """Nothing is asked twice, and an error counts as a loss."""
    if asked:
        with suppress(AssertionError):
            connection.until(lambda: all(each in connection.answers for each in asked) or connection.closed)
    right = sum(
        ticket in connection.answers and is_answer(connection.answers[ticket], asked[ticket]) for ticket in asked
    )
    return Counter(asked=len(asked), lost=len(asked) - right)


class Visitor:
    """`visit` is called again after `PAUSE` seconds, for as long as the soak runs."""

    PAUSE = 1.0
    FIRST_PAUSE = 0.0
    ADDRESSES = ()
    """The last bytes of its addresses."""

    def __init__(self, server):
        self.server = server
        self.random = random.Random(type(self).__name__)
        self.counts = Counter()
        self._left_open = deque()

    def source(self):
        return f"127.0.0.{self.random.choice(self.ADDRESSES)}"

    def connect(self, kinds, **options):
        """The connection is left open until 300 later ones have been made."""
        if len(self._left_open) >= 300:
            self._left_open.popleft().socket.close()
        self._left_open.append(connect(self.server, self.random.choice(kinds), source=self.source(), **options))
        return self._left_open[-1]

    def established(self, kinds, **options):
        connection = self.connect(kinds, **options)
        connection.until(lambda: connection.ready or connection.closed)
        return connection

    def leave(self):
        for connection in self._left_open:
            connection.close_socket()


class WellBehaved(Visitor):
    """Keeps one session on each transport for the whole soak, and asks each for a cached name and a new one."""

    PAUSE, ADDRESSES = 0.1, (2,)

    def visit(self):
        connections = self._left_open or [self.connect([kind]) for kind in EVERY]
        flights = [(each, {each.ask(query(POPULAR)): POPULAR} | ask_new(each, 1)) for each in connections]
        began = time.monotonic()
        while waiting := [each for each in connections if each.settled < 2]:
            for kind, each in zip(EVERY, connections, strict=True):
                each.step(0.005 * (each is waiting[0]))
                assert not each.closed, f"the well-behaved {kind} session was closed: {each.closed}"
                assert each not in waiting or time.monotonic() < began + PATIENCE, f"no answer came over {kind}"
        for connection, asked in flights:
            self.counts.update(counts := tally(connection, asked))
            if counts["lost"]:
                print(f"the well-behaved client got {connection.answers} {connection.failures}", flush=True)
            connection.answers.clear()
            connection.heads.clear()
            connection.failures.clear()


class Churn(Visitor):
    """Short sessions, through every ending of the contract."""

    PAUSE, ADDRESSES = 0.03, range(10, 100)

    def visit(self):
        names = [POPULAR, new_name() if self.random.random() < 0.1 else POPULAR, POPULAR]
        self.counts.update(short_session(self.server, *self.random.choice(CHURN), names, self.source()))


class Slow(Visitor):
    """Stops in the handshake, or in the middle of a message."""

    PAUSE, ADDRESSES = 0.1, range(100, 130)

    def visit(self):
        if self.random.random() < 0.7:
            self.connect(("dot", "h2", *QUIC)).flush()
        elif not (connection := self.established(SESSIONS)).closed:
            connection.ask_partly(query(POPULAR))
            connection.flush()


class Deaf(Visitor):
    """Asks for 2 MB of answers, and reads none."""

    PAUSE, ADDRESSES = 0.7, range(130, 160)

    def visit(self):
        connection = self.established(SESSIONS, receive_buffer=4096)
        for _ in range(0 if connection.closed else 50):
            connection.ask(big_query())
        connection.flush()


class Idle(Visitor):
    """Opens sessions and leaves them, half of them from one address."""

    PAUSE, ADDRESSES = 0.03, (*range(160, 200), *[200] * 40)

    def visit(self):
        self.connect(["tcp"])


class Http2Flood(Visitor):
    ADDRESSES = range(210, 220)

    def visit(self):
        connection = self.established(HTTP2)
        FLOODS[list(FLOODS)[self.counts["visits"] % len(FLOODS)]](connection)
        connection.flush()


class QuicFlood(Visitor):
    """Asks for new names, and cancels each at once."""

    PAUSE, ADDRESSES = 5.0, range(220, 230)

    def visit(self):
        connection = self.established(QUIC)
        for _ in range(0 if connection.closed else 200):
            connection.cancel(connection.ask(query(new_name("cancelled"))))
            connection.flush()


class Hasty(Visitor):
    """Bursts of twice the rate limit."""

    PAUSE, ADDRESSES = 2.0, range(230, 240)

    def visit(self):
        connection, wire = self.established(("udp", *STREAMS[:2])), query(POPULAR)
        for _ in range(1000):
            connection.ask(wire)
        connection.flush()


class Overload(Visitor):
    """A fifth of a second of new names, of ClientHellos or of QUIC Initials, in turn."""

    PAUSE = FIRST_PAUSE = 15.0

    def visit(self):
        flood, scheme, options = (
            (floods.new_names, "udp", {"rate": 10_000, "sources": floods.addresses(2)}),
            (floods.client_hellos, "tls", {}),
            (floods.quic_initials, "quic", {"different": 500}),
        )[self.counts["visits"] % 3]
        self.counts["sent"] += flood((self.server.host, self.server.ports[scheme]), 0.2, **options)


VISITORS = (WellBehaved, Churn, Slow, Deaf, Idle, Http2Flood, QuicFlood, Hasty, Overload)
