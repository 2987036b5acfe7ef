"""What the clients of the soak do. Each visit is one call, from an address of its own kind.

Those who must lose nothing come over the lossy link. The others are on loopback, where they press hardest.
"""

import random
import time
from collections import Counter, deque
from typing import NamedTuple

from tests.contract.endings import ENDINGS, EVERY, HTTP2, QUIC, SESSIONS, STREAMS
from tests.soak import floods
from tests.soak.losses import Losses
from tests.support.clients.floods import FLOODS
from tests.support.clients.sockets import connect
from tests.support.link import Link
from tests.support.programs import PATIENCE
from tests.support.queries import big_query, is_answer, new_name, query
from tests.support.rig import Rig

POPULAR = "popular.example.com."
CHURN = [(ending, kind) for ending in ENDINGS for kind in ending.kinds]


class Scene(NamedTuple):
    rig: Rig
    losses: Losses
    link: Link | None = None


def ask(connection, names):
    """Returns the names by ticket. The queries have EDNS, so that an error comes with its cause."""
    return {connection.ask(query(name, use_edns=0)): name for name in names}


def short_session(scene, ending, kind, names, host=None):
    """Asks, and ends the session at once. Returns how many answers it stayed for, and how many of them it lost."""
    began = time.monotonic()
    with connect(scene.rig.server, kind, host=host) as connection:
        connection.until(lambda: connection.ready or connection.closed)
        asked = ask(connection, names)
        connection.flush()
        if not connection.closed:
            ending.act(connection)
        asked = {ticket: name for ticket, name in asked.items() if ticket not in ending.lost}
        return tally(scene, began, [(f"a {kind} client with the ending {ending.name}", connection, asked)])


def tally(scene, began, flights):
    """Waits for the answers to the flights, each a description, a connection and its names by ticket.

    An error counts as a loss. A query is asked again only if the link has dropped its datagram or that of its answer.
    """
    counts = Counter()
    while time.monotonic() < began + PATIENCE and (waiting := [each for each in flights if _waits(*each[1:])]):
        for _, connection, asked in waiting:
            connection.step(0.02 * (connection is waiting[0][1]))
            if scene.link and connection.datagram and not hasattr(connection, "quic"):
                counts["asked again"] += _ask_again(scene.link, connection, asked, began)
    for who, connection, asked in flights:
        for ticket, name in asked.items():
            right = ticket in connection.answers and is_answer(connection.answers[ticket], name)
            counts.update(asked=1, lost=not right)
            if not right:
                scene.losses.explain(who, connection, ticket, name, began)
    return counts


def _waits(connection, asked):
    return not connection.closed and asked.keys() - connection.answers.keys() - connection.failures.keys()


def _ask_again(link, connection, asked, since):
    port, again = connection.socket.getsockname()[1], 0
    for each in reversed(list(link.dropped)):
        if each.at < since:
            break
        if each.client_port == port and each.datagram and (name := asked.pop(int.from_bytes(each.datagram[:2]), None)):
            asked |= ask(connection, [name])
            again += 1
    return again


class Visitor:
    """`visit` is called again after `PAUSE` seconds, for as long as the soak runs."""

    PAUSE = 1.0
    FIRST_PAUSE = 0.0
    ADDRESSES = ()
    """The last bytes of its addresses."""

    def __init__(self, scene, seed):
        self.scene, self.server = scene, scene.rig.server
        self.random = random.Random(seed)
        self.counts = Counter()
        self._left_open = deque()

    def far(self):
        """An address that leads to the server over the link, and that the server then takes for the client's."""
        return f"192.0.2.{self.random.choice(self.ADDRESSES)}"

    def connect(self, kinds, **options):
        """The connection is left open until 300 later ones have been made."""
        if len(self._left_open) >= 300:
            self._left_open.popleft().socket.close()
        source = f"127.0.0.{self.random.choice(self.ADDRESSES)}"
        self._left_open.append(connect(self.server, self.random.choice(kinds), source=source, **options))
        return self._left_open[-1]

    def established(self, kinds, **options):
        connection = self.connect(kinds, **options)
        connection.until(lambda: connection.ready or connection.closed)
        return connection

    def rest(self, stop, seconds):
        """Returns whether the soak is over."""
        return stop.wait(seconds)

    def leave(self):
        for connection in self._left_open:
            connection.close_socket()


class WellBehaved(Visitor):
    """Keeps one session on each transport for the whole soak, and asks each for a cached name and a new one."""

    PAUSE, ADDRESSES = 0.02, (2,)

    def visit(self):
        if not self._left_open:
            self._left_open.extend(connect(self.server, kind, host=self.far()) for kind in EVERY)
        began, flights = time.monotonic(), []
        for kind, each in zip(EVERY, self._left_open, strict=True):
            flights.append((f"the lasting {kind} session", each, ask(each, [POPULAR, new_name()])))
        self.counts.update(tally(self.scene, began, flights))
        for who, connection, _ in flights:
            assert not connection.closed, f"{who} was closed: {connection.closed}"
            connection.answers.clear()
            connection.heads.clear()
            connection.failures.clear()

    def rest(self, stop, seconds):
        """QUIC acknowledges only while its client runs."""
        ends = time.monotonic() + seconds
        while not stop.wait(min(0.2, max(0, ends - time.monotonic()))) and time.monotonic() < ends:
            for connection in self._left_open:
                connection.step()
        return stop.is_set()


class Churn(Visitor):
    """Short sessions, through every ending of the contract."""

    PAUSE, ADDRESSES = 0.03, range(10, 100)

    def visit(self):
        names = [POPULAR, new_name() if self.random.random() < 0.1 else POPULAR, POPULAR]
        self.counts.update(short_session(self.scene, *self.random.choice(CHURN), names, self.far()))


class ChangingCell(Visitor):
    """A phone whose way back goes dark as its HTTP/2 session ends, and which then sends one more frame."""

    PAUSE, ADDRESSES = 0.3, (3,)
    DARK, SPEAKS_AFTER = 1.6, 1.3

    def visit(self):
        with connect(self.server, kind := self.random.choice(HTTP2), host=self.far()) as connection:
            connection.until(lambda: connection.settings or connection.closed)
            self.scene.link.darken(self.far(), self.DARK)
            began, asked = time.monotonic(), ask(connection, [POPULAR] * 3)
            connection.goaway()
            connection.flush()
            time.sleep(self.SPEAKS_AFTER)
            connection.ping()
            self.counts.update(tally(self.scene, began, [(f"a {kind} client that changed cell", connection, asked)]))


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
        self.scene.losses.note(f"a flood of {flood.__name__.replace('_', ' ')} began")
        self.counts["sent"] += flood((self.server.host, self.server.ports[scheme]), 0.2, **options)


class Pauses(Visitor):
    """Stops the worker for a moment, as a busy host or a virtual machine does."""

    PAUSE = FIRST_PAUSE = 4.0
    SECONDS = 0.4

    def __init__(self, scene, seed):
        super().__init__(scene, seed)
        self._worker = scene.rig.worker()

    def visit(self):
        self.scene.losses.note(f"a pause of {self.SECONDS} s began")
        self._worker.suspend()
        try:
            time.sleep(self.SECONDS)
        finally:
            self._worker.resume()


VISITORS = (WellBehaved, Churn, Churn, ChangingCell, Slow, Deaf, Idle, Http2Flood, QuicFlood, Hasty, Overload, Pauses)
