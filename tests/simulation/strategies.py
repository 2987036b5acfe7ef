"""How Hypothesis chooses schedules. Every choice shrinks towards the schedule's default."""

from hypothesis import strategies as st

from tests.simulation.schedule import (
    ENDINGS,
    FAULTS,
    HTTP2,
    NAMES,
    QUIC,
    WIDE_OPEN,
    Ask,
    Cancel,
    Limits,
    Reload,
    Schedule,
    Visit,
)

PLAIN = ("tcp", "udp", "http1", "h2c")
MIXED = (*PLAIN * 7, "dot", "dot", "dot", "https1", "h2", "h2", "doq", "h3")
"""A handshake costs more than all the rest of a run, so the encrypted transports are a minority."""


def _among(*values):
    return st.sampled_from(values)


# Few values, whose sums meet each other and the product's own timers: races need ties.
_TIMES = _among(0, 0, 0, 1, 10, 10, 20, 100, 500, 1000, 1010, 2000, 5000)
_DELAYS = st.lists(_among(10, 0, 1, 10, 20, 100, 500, 1000, 1800, 3000, 5000, 6000), min_size=1, max_size=3)
_SERVER_DELAYS = st.lists(_among(10, 0, 1, 20, 100, 400, 1000), min_size=1, max_size=3)
_NAMES = _among(*NAMES[:3], *NAMES)
_COUNTS = _among(1, 1, 1, 1, 2, 3, 6)
_CHUNKS = st.lists(_among(1, 2, 3, 9, 14, 40, 100, -1, -2, -20), min_size=1, max_size=4)
_ASKS = st.integers(1, 3)
_FAULTS = st.lists(st.tuples(st.integers(0, 9), _among(*FAULTS)), min_size=1, max_size=4, unique_by=lambda f: f[0])
_LIMITS = st.lists(
    _among(
        *(("idle_timeout", value) for value in (100, 10, 500, 1000)),
        *(("queries_per_session", value) for value in (1, 2, 4)),
        *((name, value) for name in ("sessions", "sessions_per_client") for value in (1, 2)),
        *((name, 4) for name in ("resolutions", "waiting_queries", "queries_per_second")),
        ("handshakes", 1),
        ("buffered_bytes", 5000),
        ("cache_size", 2000),
    ),
    max_size=2,
).map(lambda pairs: Limits(**dict(pairs)))
_FLAG = st.booleans()
_RELOADS = st.lists(st.builds(Reload, at=_TIMES, limits=_LIMITS, flush=_FLAG, listeners=_FLAG), min_size=1, max_size=2)
_CANCELS = st.builds(Cancel, session=st.integers(0, 2), suspension=st.integers(0, 4), woken=_FLAG, again=_FLAG)
_PAUSES = st.tuples(_TIMES, _among(100, 3000, 60_000))
_LOSSES = st.lists(st.integers(0, 24), min_size=1, max_size=2)
_ONE_IN = {odds: _among(*[False] * (odds - 1), True) for odds in range(2, 13)}
_ENDINGS = {kind: _among(*endings) for kind, endings in ENDINGS.items()}
_HOSTS, _LATENCIES, _GAPS = st.integers(0, 1), _among(0, 0, 1, 10, 20), _among(0, 1, 10)
_CACHED = _among(None, None, None, "expired", "expired", "expiring")
_SEEDS = st.integers(0, 255)


def _visit(draw, kinds):
    def sometimes(odds, strategy, otherwise=None):
        return draw(strategy) if draw(_ONE_IN[odds]) else otherwise

    kind = draw(kinds)
    asks = [
        Ask(
            after=draw(_TIMES),
            name=draw(_NAMES),
            count=draw(_COUNTS),
            cancel_after=sometimes(4, _TIMES) if kind in QUIC + HTTP2 else None,
        )
        for _ in range(draw(_ASKS))
    ]
    plan = {"kind": kind, "at": draw(_TIMES), "asks": asks, "host": draw(_HOSTS), "latency": draw(_LATENCIES)}
    if kind == "udp":
        return Visit(**plan)
    plan |= {"ending": draw(_ENDINGS[kind]), "ends_after": draw(_TIMES), "impatient": draw(_ONE_IN[4])}
    plan["window"] = 1000 if draw(_ONE_IN[3]) else WIDE_OPEN
    if kind in QUIC:
        return Visit(**plan, loses=sometimes(3, _LOSSES, ()))
    if chunks := sometimes(2, _CHUNKS):
        plan |= {"chunks": chunks, "gap": draw(_GAPS)}
    return Visit(**plan, pause=sometimes(4, _PAUSES))


@st.composite
def _schedules(draw, kinds, recursion):
    def sometimes(odds, strategy, otherwise=None):
        return draw(strategy) if draw(_ONE_IN[odds]) else otherwise

    recursive = draw(_ONE_IN[12]) if recursion is None else recursion
    return Schedule(
        visits=draw(kinds),
        delays=draw(_SERVER_DELAYS if recursive else _DELAYS),
        faults=sometimes(2 if recursive else 3, _FAULTS, ()),
        dead_upstream=draw(_ONE_IN[8]),
        recursion=recursive,
        cached=None if recursive else draw(_CACHED),
        limits=draw(_LIMITS),
        reloads=sometimes(4, _RELOADS, ()),
        shutdown=sometimes(3, _TIMES),
        cancel=sometimes(8, _CANCELS),
        seed=draw(_SEEDS),
    )


def schedules(kinds=MIXED, recursion=None):
    """With `recursion` None, a few of them resolve from the root."""
    return _schedules(st.lists(st.composite(_visit)(_among(*kinds)), min_size=1, max_size=3), recursion)
