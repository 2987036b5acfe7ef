"""How the search chooses schedules: each by itself, from a seeded generator, so that rates mean something."""

from functools import partial

from tests.simulation.name_servers import CONCERNS, FLAWS
from tests.simulation.schedule import (
    ACTS,
    ENDINGS,
    FAULTS,
    FRESH,
    HTTP2,
    LISTS,
    NAMES,
    QUIC,
    WIDE_OPEN,
    Ask,
    Cancel,
    Limits,
    Lists,
    Policy,
    Reload,
    Schedule,
    Shortage,
    Visit,
)

PLAIN = ("tcp", "udp", "http1", "h2c")
MIXED = (*PLAIN * 7, "dot", "dot", "dot", "https1", "h2", "h2", "doq", "h3")
"""A handshake costs more than all the rest of a run, so the encrypted transports are a minority."""

# Few values, whose sums meet each other and the product's own timers: races need ties.
_TIMES = 0, 0, 0, 0, 1, 10, 10, 20, 100, 500, 1000, 1010, 2000, 5000
_DELAYS = 0, 1, 10, 10, 10, 20, 100, 100, 500, 1000, 1000, 1800, 3000, 5000, 6000
_SERVER_DELAYS = 0, 1, 10, 10, 20, 20, 100, 100, 400, 1000
_JUST_AFTER = 0, 5, 50
_PAUSES = 400, 400, 1500, 6000, 31_000
_COUNTS = 1, 1, 1, 1, 1, 1, 2, 3, 6
_CHUNKS = 1, 2, 3, 9, 14, 40, 100, -1, -2, -20
_LIMITS = (
    *(("idle_timeout", value) for value in (100, 10, 500, 1000)),
    *(("queries_per_session", value) for value in (1, 2, 4)),
    *((name, value) for name in ("sessions", "sessions_per_client") for value in (1, 2)),
    *((name, 4) for name in ("resolutions", "waiting_queries", "middleware_calls", "queries_per_second")),
    ("handshakes", 1),
    ("buffered_bytes", 5000),
    ("cache_size", 2000),
)


def schedules(kinds=MIXED, recursion=None, flood=False):
    """A function from a `random.Random` to a schedule. Unless it is asked for, a few have recursion or a flood."""
    return lambda random: _Chooser(random, kinds).schedule(recursion, flood)


class _Chooser:
    def __init__(self, random, kinds):
        self._random, self._kinds = random, kinds
        self._among = random.choice
        self._time = partial(random.choice, _TIMES)
        # Clients that ask for the same names share resolutions and cached answers, and that is where faults are.
        self._names = (*random.sample((*NAMES, *LISTS), 2) * 8, *NAMES)

    def schedule(self, recursion, flood):
        if flood or (not recursion and self._one_in(30)):
            return self._flooded(self._ordinary(recursion=False))
        return self._ordinary(self._one_in(12) if recursion is None else recursion)

    def _ordinary(self, recursion):
        flaw = self._among(tuple(FLAWS)) if recursion and not self._one_in(3) else None
        if flaw:
            self._names += (CONCERNS[FLAWS[flaw][0]],) * len(self._names)
        policy = self._policy() if self._one_in(2) else Policy()
        reloads = self._some(2, self._reload) if self._one_in(4) else ()
        acts = any(each and each.middleware for each in (policy, *(reload.policy for reload in reloads)))
        return Schedule(
            visits=self._some(3, lambda: self._visit(acts)),
            delays=self._some(3, lambda: self._among(_SERVER_DELAYS if recursion else _DELAYS)),
            faults=self._faults() if self._one_in(3) else (),
            dead_upstream=self._one_in(8),
            recursion=recursion,
            flaw=flaw,
            cached=None if recursion else self._among((None, None, None, None, "expired", "expired", "expiring")),
            limits=self._limits(),
            policy=policy,
            reloads=reloads,
            shutdown=self._time() if self._one_in(4) else None,
            cancel=self._cancel() if self._one_in(8) else None,
            pause=(self._time() + self._among(_JUST_AFTER), self._among(_PAUSES)) if self._one_in(6) else None,
            shortcuts=not self._one_in(5),
            loop="asyncio" if self._one_in(4) else "uvloop",
            seed=self._random.randrange(256),
        )

    def _flooded(self, schedule):
        """Adds a shortage, clients that flood, and a bystander who asks a little all the while."""
        hosts, known, begins = self._among((1, 1, 2, 3)), self._among(self._names), self._time() % 1000
        # Each shortage with the least flood that brings it about: a name, a burst, and the wait before more come.
        shortage, hosts, name, burst, pause = self._among(
            (
                (Shortage(cpu=10), hosts, "new", 300 // hosts, 260),
                (Shortage(descriptors=120), hosts, self._among(FRESH), 24 // hosts + 2, self._among((10, 260))),
                (Shortage(slots=160), 1, "hopeless", 90, self._among((260, 2600, 2600))),
                (Shortage(outage=6500), 1, "new", 1, 6000),
            )
        )
        visits = list(schedule.visits)
        for host in range(2, 2 + hosts):
            asks = [Ask(name=known), Ask(after=begins, name=name, count=burst)]
            asks += [Ask(name=self._among(self._names)), Ask(after=pause, name=name, count=12 if burst == 1 else 3)]
            if shortage.cpu:  # it takes the server some turns to learn what a resolution costs
                asks.append(Ask(after=600, name=name, count=3))
            asks += [Ask(after=self._among((0, 10)), name=each) for each in (known, self._among(self._names))]
            visits.append(Visit(kind=self._among(("udp", "tcp")), host=host, asks=asks))
        waits = (100, 200, 3300, 1000, 100, self._among((100, 4000)))
        asks = [Ask(after=after, name=self._among(("new", "new", self._among(self._names)))) for after in waits]
        visits.append(Visit(kind="udp", host=self._among((0, 1)), asks=asks))
        delays = tuple(delay if delay <= 500 else 10 for delay in schedule.delays)
        changes = {"visits": tuple(visits), "shortage": shortage, "delays": delays}
        if not self._one_in(3):  # these would often end the flood before it bites
            changes |= {"limits": Limits(), "shutdown": None}
        return schedule.model_copy(update=changes)

    def _visit(self, acts):
        kind = self._among(self._kinds)
        asks = self._some(3, lambda: self._ask(kind, acts))
        plan = {"kind": kind, "at": self._time(), "asks": asks, "host": self._among((0, 1))}
        plan["latency"] = self._among((0, 0, 1, 10, 20))
        if kind == "udp":
            return Visit(**plan)
        plan["ending"] = self._among(("stays", "stays", *ENDINGS[kind]))
        plan |= {"ends_after": self._time(), "impatient": self._one_in(4)}
        plan["window"] = 1000 if self._one_in(3) else WIDE_OPEN
        if self._one_in(6):
            plan["dark"] = self._time(), self._among((100, 2000, 2000, 3000))
        elif kind not in QUIC and self._one_in(8):
            plan["rate"] = 8000
        if ("dark" in plan or "rate" in plan) and self._one_in(2):  # it speaks once more, after any goodbye
            if kind in HTTP2:
                plan["afterword"] = 1500
            else:
                asks.append(Ask(after=1500, name=self._among(self._names)))
        if kind in QUIC:
            return Visit(**plan, loses=self._some(2, lambda: self._random.randrange(25)) if self._one_in(3) else ())
        if self._one_in(2):
            plan |= {"chunks": self._some(4, lambda: self._among(_CHUNKS)), "gap": self._among((0, 1, 10))}
        return Visit(**plan, deaf=(self._time(), self._among((100, 3000, 60_000))) if self._one_in(5) else None)

    def _ask(self, kind, acts):
        return Ask(
            after=self._time(),
            name=self._among(self._names),
            count=self._among(_COUNTS),
            cancel_after=self._time() if kind in QUIC + HTTP2 and self._one_in(4) else None,
            middleware=self._among(("passes", "slow", *ACTS)) if acts else "passes",
        )

    def _faults(self):
        return [(number, self._among(FAULTS)) for number in sorted(set(self._some(4, lambda: self._among(range(8)))))]

    def _limits(self):
        return Limits(**dict(self._random.sample(_LIMITS, self._among((0, 0, 1, 1, 2)))))

    def _policy(self):
        group = self._lists() if self._one_in(2) else None
        middleware = self._among((None, None, None, "all", "all", "some"))
        return Policy(lists=self._lists(), group=group, inherit=bool(group) and self._one_in(3), middleware=middleware)

    def _lists(self):
        block, allow = self._among((0, 1, 1, 2)), self._among((0, 0, 0, 1))
        return Lists(block=sorted(self._random.sample(LISTS, block)), allow=self._random.sample(LISTS, allow))

    def _reload(self):
        return Reload(
            at=self._time(),
            limits=self._limits(),
            policy=self._policy() if self._one_in(2) else None,
            upstreams=self._one_in(3),
            flush=self._one_in(3),
            listeners=self._one_in(3),
        )

    def _cancel(self):
        session, suspension = self._among((0, 0, 1, 2)), self._random.randrange(5)
        return Cancel(session=session, suspension=suspension, woken=self._one_in(2), again=self._one_in(2))

    def _one_in(self, odds):
        return not self._random.randrange(odds)

    def _some(self, most, make):
        """At least one, and more often few than many."""
        return [make() for _ in range(self._among((1, *range(1, most + 1))))]
