"""Every cause for which a single query may go without its right answer, and how often the search lets that be.

An excuse that grows common hides faults, as a check that is switched off does. So each has a cap.
"""

from collections import Counter
from enum import Enum

CHANCE = 3
"""Standard deviations that a short search may lie above a cap."""


class Excuse(Enum):
    """The cause, and its cap: the percentage of all queries in the usual mix of schedules."""

    # The answer was not delivered.
    LEFT = "the client did not stay", 10
    NOT_READING = "the client stopped reading for longer than write_timeout, or wrote to the closed connection", 2
    NO_CREDIT = "after its half-close or protocol error, an HTTP/2 client could grant no credit", 0.5
    OWN_TIMEOUT = "a lost datagram used up the client's own idle timeout", 0.1
    INTERRUPTED = "the boundary task did not live", 3
    BUFFERS = "the session held more than its share of the buffers", 0.3
    SLOW_AT_SHUTDOWN = "the shutdown could not wait for a slow client", 0.1
    # The query was not accepted.
    LISTENER_CLOSED = "its listener had closed", 2
    NO_ROOM = "a limit on sessions kept its client out", 1
    STREAM_LIMIT = "its session had no room for another stream", 1
    TOO_LATE = "it arrived after its session had stopped taking queries", 8
    HELD_BACK = "it was held up on the way until its session had stopped taking queries", 0.2
    # The answer was a refusal, a failure, or stale.
    RATE = "its client had used up queries_per_second", 1
    SHARE = "its client's share of work in flight, or all of it, was taken", 5
    BACKLOG = "its client's own earlier misses had waited too long", 1
    SLOTS = "its client held as many descriptors or upstream slots as were free", 1
    STOPPING = "the shutdown could not wait for its resolution", 0.4
    SLOW_UPSTREAM = "the forwarders were too slow with its name", 7
    FAULTY_UPSTREAM = "the forwarders failed twice, with its name or a probe", 1
    HOPELESS = "no forwarder ever replies for its name", 11
    OUTAGE = "no forwarder was replying", 2.5
    BAD_AUTHORITY = "name servers were slow or failed before it was answered", 1
    STALE = "an expired answer stood in for one that was late or refused", 2.5
    # The answer was late.
    QUEUED = "it waited behind its own client's misses", 6
    # The answer was not in the cache.
    EVICTED = "its answer made room in a full cache", 2.5

    def __init__(self, cause, cap):
        self.cause, self.cap = cause, cap


class TooManyExcuses(AssertionError):
    """A search that excuses so much proves too little."""


def tally(queries):
    """The excuses of one run. Its queries share their luck, so the square of each count adds to the variance."""
    counts = Counter(excuse for asked in queries for excuse in asked.excuses)
    return {**counts, **{(excuse, "variance"): count**2 for excuse, count in counts.items()}}


def check_caps(met):
    """`met` is what a search of the usual mix returns."""
    queries, over = met["queries"], []
    for excuse in Excuse:
        if met[excuse] > queries * excuse.cap / 100 + CHANCE * met[excuse, "variance"] ** 0.5:
            over.append(
                f"{met[excuse]} of {queries} queries were excused, over the cap of {excuse.cap}%: {excuse.cause}"
            )
    if over:
        raise TooManyExcuses("\n".join(over))
