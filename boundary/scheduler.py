"""Decides when each resolution starts, and which are refused, by what runs out: CPU, descriptors and upstream slots.

Each client has a queue for each route. The queues take turns, and a turn of the event loop starts only as many as keep
it short, so cached answers never wait long. As in FQ-CoDel (RFC 8290), a queue whose delay stands takes no more. The
client that takes most has the longest queue, and is refused first.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Protocol

from boundary.delay import INTERVAL
from boundary.waiting import Alarm

TARGET = 0.25
"""Seconds of standing delay. Only the client's own misses wait for it, so it can be long enough to pass any burst."""
CALM = 1.0
"""Seconds without such a delay, after which the next one may be a single stall."""
TURN = 0.005
"""Seconds that a turn of the event loop should take."""
FEWEST, FIRST, MOST = 2, 6, 64
"""Resolutions started in one turn. After a pause nothing is known of their cost, so the first two begin low."""
LONGEST = 1800
"""Starts that may lie ahead of a new miss. They take about TARGET on a fast machine, so the rest need not be timed."""

_EARLY = 0.002
"""A timer may fire this much before its time."""


class Route(Protocol):
    """The way to some upstreams."""

    @property
    def sockets(self) -> int:
        """How many descriptors one resolution may well hold at a time."""

    @property
    def capacity(self) -> float:
        """How many requests it can have in flight."""


class Lane:
    """One client's resolutions on one route."""

    def __init__(self, network: str, route: Route) -> None:
        self.network, self.route = network, route
        self.queue: deque[tuple[float, float, Callable[[], None]]] = deque()
        """When each came, its deadline, and what starts it."""
        self.running = 0
        self.arrivals = 0.0
        """The sum of the times at which the running ones came."""
        self.served = 0.0
        """When it last had its turn."""


class Scheduler:
    def __init__(self) -> None:
        self.sockets = 4096
        """The descriptors that upstream requests may hold. A reload assigns it."""
        self.shed: set[str] = set()
        """Clients whose queue stands for lack of CPU."""
        self._lanes: dict[tuple[str, Route], Lane] = {}
        self._round: deque[Lane] = deque()
        self._running: dict[Route, int] = {}
        self._sockets_held = 0
        self._pace, self._starts_left = FIRST // 2, FIRST
        self._turn_due = False
        self._late_since = self._late_at = -math.inf
        self._alarm: Alarm | None = None

    def refusal(self, network: str, route: Route, now: float) -> str | None:
        """The name of the limit that refuses this client a further resolution, if any does."""
        lane = self._lanes.get((network, route))
        if not self._has_slot(lane.running if lane else 0, route):
            turning_over = lane and lane.running and now - lane.arrivals / lane.running < TARGET
            return None if turning_over else "upstream_slots"
        if lane and lane.queue and self._stands(lane.queue[0][0], now):
            self.shed.add(network)
            return "overload"
        # So many clients wait that one round takes too long.
        return "overload" if self._turn_due and self._round and self._stands(self._round[0].served, now) else None

    def submit(self, network: str, route: Route, now: float, deadline: float, start: Callable[[], None]) -> Lane:
        """Calls `start`, now or later, and by the deadline at the latest. The caller reports the end to `finished`."""
        lane = self._lanes.get((network, route)) or self._lanes.setdefault((network, route), Lane(network, route))
        lane.queue.append((now, deadline, start))
        if len(lane.queue) == 1:
            lane.served = now
            if self._starts_left and not self._turn_due and self._has_slot(lane.running, route):
                self._start(lane, now)
            else:
                self._round.append(lane)
                self._plan_turn()
        elif len(lane.queue) * len(self._round) > LONGEST:
            self.shed.add(network)
        return lane

    def finished(self, lane: Lane, came: float) -> None:
        lane.running -= 1
        lane.arrivals -= came
        self._sockets_held -= lane.route.sockets
        if left := self._running.pop(lane.route) - 1:
            self._running[lane.route] = left
        if not lane.running and not lane.queue:
            del self._lanes[lane.network, lane.route]
        if self._round:
            self._plan_turn()

    def holds_up(self, lane: Lane) -> bool:
        """Whether its queue is long, or the slots will run out before it is empty."""
        return len(lane.queue) > MOST or not self._has_slot(lane.running + 2 * len(lane.queue), lane.route)

    def _stands(self, since: float, now: float) -> bool:
        """Whether a wait is too long, and waits have been so for an INTERVAL. What one stall leaves is gone by then."""
        if now - since <= TARGET:
            return False
        if now - self._late_at > CALM:
            self._late_since = now
        self._late_at = now
        return now - self._late_since >= INTERVAL

    def _has_slot(self, held: int, route: Route) -> bool:
        """A client may hold as many slots as are still free. So however many flood, some are left for the next one."""
        if route.sockets and (held + 1) * route.sockets > self.sockets - self._sockets_held:
            return False
        used = self._running.get(route, 0)
        return max(held, used) < MOST or held < route.capacity - used

    def _start(self, lane: Lane, now: float) -> None:
        came, _, start = lane.queue.popleft()
        if not lane.queue or (now - lane.queue[0][0] <= TARGET and len(lane.queue) * len(self._round) <= LONGEST):
            self.shed.discard(lane.network)
        lane.running += 1
        lane.arrivals += came
        self._sockets_held += lane.route.sockets
        self._running[lane.route] = self._running.get(lane.route, 0) + 1
        self._starts_left -= 1
        start()

    def _plan_turn(self) -> None:
        if not self._turn_due:
            self._turn_due, loop = True, asyncio.get_running_loop()
            loop.call_soon(self._take_turn, loop.time())

    def _take_turn(self, planned: float) -> None:
        now = asyncio.get_running_loop().time()
        self._pace = self._starts_left = max(FEWEST, min(MOST, int(self._pace * TURN / max(now - planned, TURN / 2))))
        self._turn_due, passed_over = False, 0
        while self._starts_left and passed_over < len(self._round):
            lane = self._round.popleft()
            lane.served = now
            if self._has_slot(lane.running, lane.route) or now >= lane.queue[0][1] - _EARLY:
                self._start(lane, now)
                passed_over = 0
            else:
                self.shed.discard(lane.network)
                lane.served = math.inf  # how long it waits for a slot says nothing about the CPU
                passed_over += 1
            if lane.queue:
                self._round.append(lane)
        if self._alarm:
            self._alarm.disarm()
        if self._round and not self._starts_left:
            self._plan_turn()
        elif self._round:  # all wait for slots
            self._alarm = Alarm(min([lane.queue[0][1] for lane in self._round]), self._plan_turn)
        else:
            self._pace, self._starts_left = min(self._pace, FIRST // 2), min(self._pace, FIRST)
