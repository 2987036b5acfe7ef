"""Where sessions enter: the core's queue, the limits across sessions, and shutdown."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable
from operator import attrgetter

from boundary.delay import INTERVAL, TARGET, LoopDelay
from boundary.fair_queue import LONGEST_WAIT, FairQueue, HandshakeQueue
from boundary.items import Client
from boundary.ledger import Ledger
from boundary.networks import Network, client_key, within
from boundary.rounds import Rounds
from boundary.session import GRACE_SECONDS, Session, SessionGate, SessionLink, Wait
from boundary.settings import SessionLimits, SessionTimes
from boundary.states import Ending
from boundary.tasks import Tasks
from boundary.waiting import Alarm

SLIGHT_LEAD = 3
"""Sessions. A client has a few more than another just because its last ones are still saying goodbye."""
MOST_LEAVING = 1024
"""Evicted sessions that are still saying goodbye."""
SPARE_LEAVING = 8
"""As many of them when sessions have all the descriptors."""
_HANDSHAKE = Wait.HANDSHAKE


class Gate(SessionGate):
    """Admits the sessions of one server, and applies the limits across them. A reload assigns `times` and `limits`."""

    def __init__(self, times: SessionTimes, limits: SessionLimits) -> None:
        self.times = times
        self.limits = limits
        self.descriptors: float = math.inf
        """Sessions that the process can afford, exempt ones included."""
        self.lan: Iterable[Network] = ()
        """Our own IPv6 networks, in which each address is a client of its own."""
        self.name_of: Callable[[Client], str] | None = None
        """The name of a client that is known by what it shows, or else an empty text."""
        self.delay = LoopDelay()
        self.queries = asyncio.Queue()
        """Bounded by the sessions' room, so a put never waits. None tells the core to stop."""
        self.ledger = Ledger()
        self.handshake_queue = HandshakeQueue(self.ledger.limits)
        self._input_queue = FairQueue()
        self.rounds = Rounds()
        """In these, sessions set their first timer, and links ask the kernel what has been acknowledged."""
        self.sessions: set[Session] = set()
        self.buffered_bytes = 0
        self.stopping = False
        self.tasks = Tasks()
        """Shutdown waits for these."""
        self._permanent: set[Session] = set()
        self._idle: OrderedDict[Session, None] = OrderedDict()
        self._leaving: dict[Session, None] = {}
        self._buffered: dict[Session, int] = {}
        # Exempt sessions are in none of these three.
        self._limited: dict[Session, str] = {}
        self._by_client: dict[str, dict[Session, None]] = {}
        self._opening: OrderedDict[Session, None] = OrderedDict()
        self._last_exempt: tuple[str, object, bool] = "", None, False
        self._heaviest = ""
        """The client that had most sessions when one was last opened."""

    @property
    def handshakes(self) -> int:
        """The number of unfinished handshakes that count against `limits.handshakes`."""
        return len(self._opening)

    def client_key(self, address: str) -> str:
        """Returns the key under which an address counts against the limits for each client."""
        return client_key(address, self.lan)

    def crowded(self, address: str) -> bool:
        """Returns whether a limit on this address's sessions is half used.

        If so, an address that may be forged must prove itself first.
        """
        limits = self.limits
        used = [(len(self.sessions), self.descriptors)]
        if not self._is_exempt(address):
            own = self._count(self.client_key(address))
            used += (own, limits.sessions_per_client), (len(self._limited), limits.sessions)
            used.append((len(self._opening), limits.handshakes))
        return any(2 * (count + 1) > limit for count, limit in used)

    def sheds(self, address: str) -> bool:
        """Returns whether to refuse a new connection at once, because its client's handshakes are already waiting.

        A burst may wait a while, as long as that delays nobody else. But it may not evict anybody to wait.
        """
        queue = self.handshake_queue
        if not queue or self._is_exempt(address):
            return False
        client = self.client_key(address)
        waited = queue.waited(client)
        patience = INTERVAL if self.delay.standing() else LONGEST_WAIT / 2
        if waited > patience or (waited > TARGET and self._full(client)):
            self.ledger.limits["handshake_delay"] += 1
            return True
        return False

    def takes_most(self, address: str) -> bool:
        """Returns whether a new session would evict another, and this client has over half as many as any client."""
        if self._is_exempt(address):
            return False
        client = self.client_key(address)
        return self._full(client) and 2 * self._count(client) > max(2, self._count(self._heaviest))

    def begin_handshake(self, address: str, work: Callable[[], None], refuse: Callable[[], None] | None = None) -> None:
        """Calls `work`, the costly step of a handshake, in its client's turn.

        If that comes too late, calls `refuse`.
        """
        if self._is_exempt(address):
            work()
        else:
            self.handshake_queue.submit(self.client_key(address), work, refuse)

    def take_bulk(self, address: str, work: Callable[[], None]) -> None:
        """Calls `work`, which handles a large piece of a session's input, in its client's turn."""
        self._input_queue.submit(self.client_key(address), work)

    def open(self, link: SessionLink, transport: str, address: str) -> Session | None:
        """Starts a session for one client's connection, or returns None if there is no room for it."""
        client = None if self._is_exempt(address) else self.client_key(address)
        if self.stopping or not self._make_room(client):
            return None
        session = self._start(link, transport)
        self.sessions.add(session)
        if client:
            self._charge(session, client)
            self._opening[session] = None
        self._idle[session] = None
        if self._leaving:
            self._limit_leaving()
        session.expect(_HANDSHAKE)
        return session

    def open_permanent(self, link: SessionLink, transport: str) -> Session:
        """Starts the session of a socket that all clients share. It has no deadlines, and no limit counts it."""
        session = self._start(link, transport)
        self._permanent.add(session)
        session.established()
        session.received(Wait.NEXT_QUERY)
        return session

    def hold(self, session: Session, size: int) -> None:
        """Records the bytes that a link holds for a slow client. Over the limit, the largest holder goes."""
        self.buffered_bytes += size - self._buffered.pop(session, 0)
        if size and session.gone:
            self.buffered_bytes -= size
        elif size:
            self._buffered[session] = size
            while self.buffered_bytes > self.limits.buffered_bytes:
                self.ledger.limits["buffered_bytes"] += 1
                max(self._buffered, key=self._buffered.__getitem__).close(Ending.EVICTED)

    async def shut_down(self, deadline: float) -> None:
        """Stops accepting and delivers what is owed. Sessions that are left at `deadline` (loop time) are closed."""
        self.stopping = True
        for session in [*self.sessions, *self._permanent]:
            try:
                session.stop(Ending.SHUTDOWN)
            except Exception:
                session.fail()
        alarm = Alarm(deadline, self._close_all)
        await self.tasks.finished()
        alarm.disarm()
        self.rounds.clear()

    # The sessions' side.

    def note_established(self, session: Session) -> None:
        self._opening.pop(session, None)

    def note_client(self, session: Session, client: Client) -> None:
        """Counts an identified client's session under its name, and not under an address that strangers may share."""
        if self.name_of and session in self._limited and (name := self.name_of(client)):
            own = f"client {name}"
            if self._limited[session] != own and self._make_own_room(own):
                self._discharge(session)
                self._charge(session, own)
                self._limit_leaving()

    def note_busy(self, session: Session) -> None:
        self._idle.pop(session, None)

    def note_idle(self, session: Session) -> None:
        if session in self.sessions:
            self._idle[session] = None

    def note_closed(self, session: Session) -> None:
        self._permanent.discard(session)
        self._leaving.pop(session, None)
        self.buffered_bytes -= self._buffered.pop(session, 0)
        self._forget(session)

    def _forget(self, session: Session) -> None:
        """Takes a session out of every limit on sessions, and counts its ending."""
        if session in self.sessions:
            self.sessions.remove(session)
            self.ledger.endings[session.transport, str(session.ending)] += 1
            self._opening.pop(session, None)
            self._idle.pop(session, None)
        self._discharge(session)

    def _charge(self, session: Session, client: str) -> None:
        self._limited[session] = client
        self._by_client.setdefault(client, {})[session] = None
        if self._count(client) >= self._count(self._heaviest):
            self._heaviest = client

    def _discharge(self, session: Session) -> None:
        if (client := self._limited.pop(session, None)) is not None:
            del self._by_client[client][session]
            if not self._by_client[client]:
                del self._by_client[client]

    def _start(self, link: SessionLink, transport: str) -> Session:
        session = Session(self, link, transport)
        self.tasks.spawn(session.run(), f"{transport} session", session.clean_up)
        return session

    # Making room.

    def _is_exempt(self, address: str) -> bool:
        """Returns whether `limits.exempt` holds the address. A session asks several times, so the last one is kept."""
        last_address, networks, exempt = self._last_exempt
        if address != last_address or networks is not self.limits.exempt:
            exempt = within(address, self.limits.exempt)
            self._last_exempt = address, self.limits.exempt, exempt
        return exempt

    def _count(self, client: str) -> int:
        return len(self._by_client.get(client, ()))

    def _full(self, client: str) -> bool:
        limits = self.limits
        return (
            self._count(client) >= limits.sessions_per_client
            or max(len(self._opening), len(self.handshake_queue)) >= limits.handshakes
            or len(self._limited) >= limits.sessions
            or len(self.sessions) >= self.descriptors
        )

    def _make_room(self, client: str | None) -> bool:
        """Evicts what must go for one more session, and returns whether there is room.

        `client` is None if it is exempt.
        """
        limits, idle = self.limits, self._idle
        if client:
            if not self._make_own_room(client):
                return False
            if len(self._opening) >= limits.handshakes:
                self._evict("handshakes", self._choose(self._opening, self._opening))
            if len(self._limited) >= limits.sessions:
                limited = filter(self._limited.__contains__, idle)
                if not self._evict("sessions", self._choose(limited, idle)):
                    return False
        return len(self.sessions) < self.descriptors or self._evict("descriptors", self._choose(idle, idle))

    def _make_own_room(self, client: str) -> bool:
        at_limit = self._count(client) >= self.limits.sessions_per_client
        return not at_limit or self._evict("sessions_per_client", self._oldest_of(client, self._idle))

    def _choose(self, oldest_first: Iterable[Session], eligible: Container[Session]) -> Session | None:
        """Returns the session to evict: the oldest, unless another client holds more sessions than its client.

        A slight lead does not cost a client a new session, whose first queries may be waiting to be read.
        """
        if not (oldest := next(iter(oldest_first), None)):
            return None
        lead = self._count(self._heaviest) - max(1, self._count(self._limited.get(oldest, "")))
        if lead <= 0 or not (own := self._oldest_of(self._heaviest, eligible)):
            return oldest
        is_new = not own.served and own.active_at > oldest.active_at + GRACE_SECONDS
        return oldest if is_new and lead <= SLIGHT_LEAD else own

    def _oldest_of(self, client: str, eligible: Container[Session]) -> Session | None:
        own = (session for session in self._by_client[client] if session in eligible)
        return min(own, key=attrgetter("active_at"), default=None)

    def _evict(self, limit: str, victim: Session | None) -> bool:
        """Ends a session that is owed no answer, and returns whether there was one.

        Its last answer may still be on its way, so one that has been served ends in good order.
        """
        self.ledger.limits[limit] += 1
        if victim and victim.served:
            self._leaving[victim] = None
            try:
                victim.stop(Ending.EVICTED)
                victim.end_input()
            except Exception:
                victim.fail()
            self._forget(victim)
        elif victim:
            victim.close(Ending.EVICTED)
        return victim is not None

    def _limit_leaving(self) -> None:
        while len(self._leaving) > min(MOST_LEAVING, max(0, self.descriptors - len(self.sessions)) + SPARE_LEAVING):
            self.ledger.limits["goodbyes"] += 1
            with_nothing_to_lose = (session for session in self._leaving if not session.unacknowledged)
            next(with_nothing_to_lose, next(iter(self._leaving))).close(Ending.EVICTED)

    def _close_all(self) -> None:
        for session in [*self.sessions, *self._permanent, *self._leaving]:
            session.close(Ending.SHUTDOWN)
