"""Decides when each resolution starts, and which are refused, by what runs out: CPU, descriptors and upstream slots.

Each client has a queue for each route. The queues take turns, and a turn of the event loop starts only as many as keep
it short, so cached answers never wait long. One measure decides every refusal: the backlog, which is how long a new
miss would wait in its client's queue. The client that takes most has the longest backlog, and is refused first.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Protocol

from boundary.pauses import postponed
from boundary.waiting import Alarm

TARGET = 0.25
"""Seconds of backlog that are always allowed. A queue that never empties is held to this."""
FLOOD_TARGET, FORGIVEN_AFTER, MOST_FLOODERS = 0.06, 1.0, 16384
"""A client that was refused for want of CPU is held to this backlog behind its own misses, for so many seconds. That
leaves room for the others. Work that has waited long also costs more, since it has left the processor's caches."""
SPARED = 3
"""That rule spares the first misses in a client's queue, so that it can still ask for a name's A, AAAA and HTTPS."""
TURN = 0.005
"""Seconds that a turn of the event loop should take."""
FEWEST, FIRST, MOST = 2, 6, 64
"""Resolutions started in one turn. After a pause nothing is known of their cost, so the first two begin low."""
FLOOD_RATE, REFUSALS_PER_START = 8000, 16
"""At so many a second, refusals alone can fill a turn. It then starts one resolution for every few of them."""
LEAST_COST = 0.00025
"""Seconds that a start is reckoned to take at least. This bounds the memory of the queues on a fast machine."""

_EARLY = 0.002
"""A timer may fire this much before its time."""


class UpstreamCapacity(Protocol):
    """What the scheduler needs to know of the upstreams to which a resolution goes."""

    @property
    def sockets(self) -> int:
        """The number of descriptors that one resolution is likely to hold at a time."""

    @property
    def capacity(self) -> float:
        """The number of requests that these upstreams can have in flight."""


class Lane:
    """The waiting and running resolutions of one client that go to the same upstreams."""

    def __init__(self, network: str, route: UpstreamCapacity) -> None:
        self.network, self.route = network, route
        self.queue: deque[tuple[float, Callable[[float], None]]] = deque()
        """The deadline of each, and what starts it."""
        self.formed = 0.0
        """When the queue was last empty."""
        self.running = 0
        self.starts = 0.0
        """The sum of the times at which the running ones started."""


class Scheduler:
    """Starts resolutions in turn for each client, and refuses those that could not start in time."""

    def __init__(self) -> None:
        self.sockets = 4096
        """The descriptors that upstream requests may hold. A reload assigns it."""
        self._lanes: dict[tuple[str, UpstreamCapacity], Lane] = {}
        self._round: deque[Lane] = deque()
        self._running: dict[UpstreamCapacity, int] = {}
        self._flooders: dict[str, float] = {}
        """Until when each client that was refused for want of CPU is held to `FLOOD_TARGET`."""
        self._sockets_held = self._queued = self._admitted = self._refused = self._newcomers = 0
        self._cost = LEAST_COST
        """Seconds from one start to the next, smoothed, while resolutions wait for the CPU."""
        self._refusal_rate, self._flooded_until = 0.0, -math.inf
        self._pace, self._starts_left = FIRST // 2, FIRST
        self._turn_due = False
        self._alarm: Alarm | None = None

    def refusal(self, network: str, route: UpstreamCapacity, now: float, patience: float) -> str | None:
        """Returns the name of the limit that refuses this client a further resolution, or None.

        A burst may wait if all of it can start within `patience` seconds of its beginning. What lasts longer is a
        flood, which a long queue would only make slower.
        """
        lane = self._lanes.get((network, route))
        queued = len(lane.queue) if lane else 0
        allowed = max(patience - (now - lane.formed if lane and queued else 0), TARGET)
        for_cpu = self._cpu_backlog(queued)
        if lane and queued and now < self._flooded_until and self._free_slots(lane.running, route) > 0:
            # Flooders' short queues fill again and again, so this one moves more slowly than their length suggests.
            for_cpu = max(for_cpu, lane.queue[-1][0] - lane.queue[0][0])
        is_flooding = queued >= SPARED and self._floods(network, now)
        if for_cpu > (FLOOD_TARGET if is_flooding else allowed) and self._turn_due:
            return "overload"
        for_slot = self._slot_backlog(lane, now) if lane else 0.0 if self._free_slots(0, route) > 0 else math.inf
        if max(for_cpu, for_slot) <= allowed:
            return None
        return "upstream_slots" if for_slot > for_cpu else "overload"

    def note_overload(self, network: str, now: float) -> None:
        """Records that a client's miss was refused for want of CPU."""
        if self._turn_due:
            self._refused += 1
            if len(self._flooders) >= MOST_FLOODERS:
                self._flooders.clear()
            self._flooders[network] = self._flooded_until = now + FORGIVEN_AFTER

    def submit(
        self, network: str, route: UpstreamCapacity, now: float, deadline: float, start: Callable[[float], None]
    ) -> Lane:
        """Queues a resolution, and calls `start` by the deadline at the latest.

        `start` is given the time, which it must later pass to `finished`.
        """
        lane = self._lanes.get((network, route)) or self._lanes.setdefault((network, route), Lane(network, route))
        lane.queue.append((deadline, start))
        self._queued += 1
        self._admitted += 1
        if len(lane.queue) == 1:
            # Many clients whose queues empty in turn make one standing queue, and not ever new bursts.
            crowd = self._round[-1] if len(self._round) > MOST else None
            lane.formed = crowd.formed if crowd and crowd.route is route else now
            if self._starts_left and not self._turn_due and self._free_slots(lane.running, route) > 0:
                self._start(lane, now)
            elif self._floods(network, now):
                self._round.append(lane)
                self._plan_turn()
            else:
                # As in FQ-CoDel (RFC 8290), a client with no queue goes first. Such clients get half of a turn at most.
                self._newcomers += 1
                first = 2 * self._newcomers <= self._pace and len(self._round) > self._pace
                self._round.insert(self._newcomers - 1 if first else len(self._round), lane)
                self._plan_turn()
        return lane

    def finished(self, lane: Lane, started: float) -> None:
        lane.running -= 1
        lane.starts -= started
        self._sockets_held -= lane.route.sockets
        if left := self._running.pop(lane.route) - 1:
            self._running[lane.route] = left
        if not lane.running and not lane.queue:
            del self._lanes[lane.network, lane.route]
        if self._round:
            self._plan_turn()

    def has_spare(self, route: UpstreamCapacity) -> bool:
        """Returns whether work that no client waits for may start. It must not take a place that a client will need."""
        within_route = 4 * self._running.get(route, 0) < route.capacity
        return within_route and 4 * self._sockets_held < self.sockets and self._queued < FIRST

    def is_brief(self, lane: Lane) -> bool:
        """Returns whether the whole queue will start within a few turns, so that another client may wait for it."""
        # Clients that come later in this turn take their part of the free slots too.
        return len(lane.queue) <= min(MOST, self._free_slots(lane.running, lane.route) // 4)

    def fits(self, lane: Lane) -> bool:
        """Returns whether the resolution that is starting has a slot. At its deadline, one starts even without."""
        return self._free_slots(lane.running, lane.route) >= 0

    def _floods(self, network: str, now: float) -> bool:
        return network in self._flooders and now < self._flooders[network]

    def _cpu_backlog(self, queued: int) -> float:
        """Returns the seconds until a miss gets the CPU, behind so many of its client's and as many of each other's."""
        return min(self._queued, (queued + 1) * len(self._round)) * self._cost

    def _slot_backlog(self, lane: Lane, now: float) -> float:
        """Returns the seconds until an upstream slot is free for one more resolution.

        On average, a running resolution is half way through.
        """
        free = max(0, self._free_slots(lane.running, lane.route))
        slots, without_slot = lane.running + free, len(lane.queue) + 1 - free
        if without_slot <= 0:
            return 0.0
        if not slots:
            return math.inf
        holding_time = 2 * (lane.running * now - lane.starts) / slots
        return without_slot * holding_time / slots

    def _free_slots(self, held: int, route: UpstreamCapacity) -> int:
        """Returns how many more resolutions a client may start.

        It may hold as many slots as stay free, so a flood leaves some for others.
        """
        used, sockets, capacity = self._running.get(route, 0), route.sockets, int(min(route.capacity, 2**30))
        # A few slots are not worth dividing, and a client that holds none may try the next upstream.
        free = max((min(MOST, capacity) if held else MOST) - used, (capacity - used - held + 1) // 2)
        return min(free, ((self.sockets - self._sockets_held) // sockets - held + 1) // 2) if sockets else free

    def _start(self, lane: Lane, now: float) -> None:
        _, start = lane.queue.popleft()
        self._queued -= 1
        lane.running += 1
        lane.starts += now
        self._sockets_held += lane.route.sockets
        self._running[lane.route] = self._running.get(lane.route, 0) + 1
        self._starts_left -= 1
        start(now)

    def _plan_turn(self, began: float | None = None) -> None:
        """Schedules the next batch of starts.

        `began` is when the present turn began, if its starts count towards the next one's length.
        """
        if not self._turn_due:
            self._turn_due, loop = True, asyncio.get_running_loop()
            loop.call_soon(self._take_turn, loop.time() if began is None else began)

    def _take_turn(self, planned: float) -> None:
        now = asyncio.get_running_loop().time()
        if now - planned > TARGET:  # our own stall makes no burst a flood
            for lane in self._round:
                lane.formed = min(now, lane.formed + now - planned)
        # Taking a burst in is done only once, so the time that it adds to a turn is not put down to the starts.
        work = max(1, self._pace, self._admitted // 3)
        # One stall says little about the next turn, so a sample counts as four times the estimate at most.
        sample = min((now - planned) / work, 4 * self._cost) if not self._starts_left else 0.0
        self._cost = max(LEAST_COST, self._cost + (sample - self._cost) / 8)
        self._refusal_rate += (self._refused - self._refusal_rate * (now - planned)) / max(now - planned, 0.05)
        flooded = self._refusal_rate > FLOOD_RATE
        fewest = max(FEWEST, min(MOST // 2, self._refused // REFUSALS_PER_START) if flooded else 0)
        self._admitted = self._refused = self._newcomers = 0
        self._pace = self._starts_left = max(fewest, min(MOST, int(self._pace * TURN / max(now - planned, TURN / 2))))
        self._turn_due, passed_over = False, 0
        while self._starts_left and passed_over < len(self._round):
            lane = self._round.popleft()
            if self._free_slots(lane.running, lane.route) > 0 or _is_due(lane.queue[0][0], now):
                self._start(lane, now)
                passed_over = 0
            else:
                passed_over += 1
            if lane.queue:
                self._round.append(lane)
        if self._alarm:
            self._alarm.disarm()
        if self._round and not self._starts_left:
            self._plan_turn(now)
        elif self._round:  # all wait for slots
            self._alarm = Alarm(min([postponed(lane.queue[0][0]) for lane in self._round]), self._plan_turn)
        else:
            self._pace, self._starts_left = min(self._pace, FIRST // 2), min(self._pace, FIRST)
            self._cost = LEAST_COST


def _is_due(deadline: float, now: float) -> bool:
    return now >= deadline - _EARLY and now >= postponed(deadline) - _EARLY
