"""Where sessions enter: the core's queue, the limits across sessions, and shutdown."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Iterable
from operator import attrgetter

from boundary.delay import LoopDelay
from boundary.items import Batch
from boundary.ledger import Ledger
from boundary.networks import Network, client_key, within
from boundary.session import Link, Session, Wait
from boundary.settings import SessionLimits, SessionTimes
from boundary.states import Ending
from boundary.tasks import Tasks


class Gate:
    """One for each process. A reload assigns `times` and `limits`."""

    def __init__(self, times: SessionTimes, limits: SessionLimits) -> None:
        self.times = times
        self.limits = limits
        self.descriptors: float = math.inf
        """Sessions that the process can afford, exempt ones included."""
        self.lan: Iterable[Network] = ()
        """Our own IPv6 networks, in which each address is a client of its own."""
        self.delay = LoopDelay()
        self.queries: asyncio.Queue[Batch | None] = asyncio.Queue()
        """Bounded by the sessions' room, so a put never waits. None tells the core to stop."""
        self.ledger = Ledger()
        self.sessions: set[Session] = set()
        self.buffered_bytes = 0
        self.stopping = False
        self._tasks = Tasks()
        self._permanent: set[Session] = set()
        self._idle: OrderedDict[Session, None] = OrderedDict()
        self._buffered: dict[Session, int] = {}
        # Exempt sessions are in none of these three.
        self._limited: dict[Session, str] = {}
        self._by_address: dict[str, set[Session]] = {}
        self._opening: OrderedDict[Session, None] = OrderedDict()

    @property
    def handshakes(self) -> int:
        """Those that count against the limit."""
        return len(self._opening)

    def client_key(self, address: str) -> str:
        """Whose allowance an address uses."""
        return client_key(address, self.lan)

    def crowded(self, address: str) -> bool:
        """Whether a limit on this address's sessions is half used. An address that may be forged must prove itself."""
        limits = self.limits
        used = [(len(self.sessions), self.descriptors)]
        if not within(address, limits.exempt):
            own = len(self._by_address.get(self.client_key(address), ()))
            used += (own, limits.sessions_per_client), (len(self._limited), limits.sessions)
            used.append((len(self._opening), limits.handshakes))
        return any(2 * (count + 1) > limit for count, limit in used)

    def open(self, link: Link, transport: str, address: str) -> Session | None:
        """Starts a session for one client's connection, or returns None if there is no room for it."""
        limited = not within(address, self.limits.exempt)
        address = self.client_key(address)
        if self.stopping or not self._make_room(address, limited):
            return None
        session = self._start(link, transport)
        self.sessions.add(session)
        if limited:
            self._limited[session] = address
            self._by_address.setdefault(address, set()).add(session)
            self._opening[session] = None
        self._idle[session] = None
        session.expect(Wait.HANDSHAKE)
        return session

    def open_permanent(self, link: Link, transport: str) -> Session:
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
        timer = asyncio.get_running_loop().call_at(deadline, self._close_all)
        await self._tasks.finished()
        timer.cancel()

    # The sessions' side: boundary.session.Owner.

    def note_established(self, session: Session) -> None:
        self._opening.pop(session, None)

    def note_busy(self, session: Session) -> None:
        self._idle.pop(session, None)

    def note_idle(self, session: Session) -> None:
        if session in self.sessions:
            self._idle[session] = None

    def note_closed(self, session: Session) -> None:
        self._permanent.discard(session)
        self.hold(session, 0)
        if session in self.sessions:
            self.sessions.remove(session)
            self.ledger.endings[session.transport, str(session.ending)] += 1
            self._opening.pop(session, None)
            self._idle.pop(session, None)
        if (address := self._limited.pop(session, None)) is not None:
            self._by_address[address].remove(session)
            if not self._by_address[address]:
                del self._by_address[address]

    def _start(self, link: Link, transport: str) -> Session:
        session = Session(self, link, transport)
        self._tasks.spawn(session.run(), f"{transport} session").add_done_callback(session.clean_up)
        return session

    def _make_room(self, address: str, limited: bool) -> bool:
        limits = self.limits
        if limited:
            own = self._by_address.get(address, ())
            if len(own) >= limits.sessions_per_client:
                idle = sorted((session for session in own if not session.pending), key=attrgetter("active_at"))
                if not self._evict("sessions_per_client", idle):
                    return False
            if len(self._opening) >= limits.handshakes:
                self._evict("handshakes", self._opening)
            idle_limited = (session for session in self._idle if session in self._limited)
            if len(self._limited) >= limits.sessions and not self._evict("sessions", idle_limited):
                return False
        return len(self.sessions) < self.descriptors or self._evict("descriptors", self._idle)

    def _evict(self, limit: str, candidates: Iterable[Session]) -> bool:
        """Closes the first candidate. None of them is owed an answer."""
        self.ledger.limits[limit] += 1
        victim = next(iter(candidates), None)
        if victim:
            victim.close(Ending.EVICTED)
        return victim is not None

    def _close_all(self) -> None:
        for session in [*self.sessions, *self._permanent]:
            session.close(Ending.SHUTDOWN)
