"""Every cause for which a single query may go without a right and fresh answer.

An *expected* outcome is the only one that the manual allows, given the record of the run: any other is a fault. An
*excuse* covers a query for which the model cannot tell. One that grows common hides faults, so each has a cap.
"""

from enum import Enum


class Expected(Enum):
    # The answer was not delivered, and was counted as undeliverable.
    LEFT = "its client had gone before the answer could arrive"
    NOT_READING = "its client took nothing for write_timeout"
    OWN_TIMEOUT = "its QUIC client's own idle timeout passed, through loss or a pause"
    INTERRUPTED = "its boundary task was cancelled before the answer could arrive"
    SLOW_AT_SHUTDOWN = "the shutdown's time ran out while the link still held data"
    # The query was not accepted.
    LISTENER_CLOSED = "its listener had closed"
    NO_ROOM = "the sessions were at their limit, and none was idle"
    STREAM_LIMIT = "its session had no room for another stream"
    TOO_LATE = "it arrived after the rightful end of its session's input"
    UNREAD = "a shutdown, an eviction or a reset ended its session before the loop could read it"
    # The answer was a refusal, a failure, or stale.
    RATE = "its client had used up queries_per_second"
    SHARE = "its client held its whole share of the work in flight"
    BACKLOG = "its client's own misses were too many to start in time"
    STOPPING = "the shutdown's time ran out before any reply came"
    NO_REPLY = "no reply could come before its deadline, and none did"
    KNOWN_DOWN = "every forwarder had ignored a probe"
    STALE = "no reply could come within stale_wait, and none did"

    def __init__(self, cause):
        self.cause = cause


class Excuse(Enum):
    """The cause, and its cap: the percentage of all queries in the usual mix of schedules."""

    # The answer was not delivered.
    SLOW_LINK = "it may have been waiting for credit or a repair when its client or session went", 0.1
    BUFFERS = "its session may have held most of the buffers", 0.25
    CLOSE_AS_ACK = "it counted as answered, since its QUIC client closed after it was sent", 0.05
    # The query was not accepted.
    RACE = "it arrived just as its listener or its session's input closed", 0.1
    HELD_BACK = "a full session or a lost datagram may have held it back until the end", 0.35
    # The answer was a refusal, a failure, or stale.
    RATE = "its client may have used up queries_per_second, across a reload or a pause", 0.1
    SHARE = "its client's share of work in flight, or all of it, may have been taken", 0.4
    BACKLOG = "its client's own misses may have been too many to start in time", 0.15
    SLOTS = "its client may have held as many descriptors or upstream slots as were free", 0.5
    FAULTY_UPSTREAM = "the forwarders failed twice, with its name or a probe", 0.4
    OUTAGE = "the forwarders came back while it waited, or just before", 0.3
    BAD_AUTHORITY = "name servers were slow or lost requests before it was answered", 0.15
    # The answer was not in the cache.
    EVICTED = "its answer may have made room in a full cache", 0.25

    def __init__(self, cause, cap):
        self.cause, self.cap = cause, cap


EXCUSED_CAP = 2
"""The percentage of queries that may have any excuse."""
SERVED_FLOOR = 60
"""The percentage of queries that must get a right and fresh answer, so that expected outcomes hide nothing either."""


class TooManyExcuses(AssertionError):
    """A search that excuses so much proves too little."""


def over_caps(met):
    """Returns a sentence for each cap that was passed. `met` is what a search of the usual mix returns."""
    queries = met["queries"]
    caps = [(met[each], each.cap, each.cause) for each in Excuse] + [(met["queries excused"], EXCUSED_CAP, "in all")]
    over = [
        f"{count} of {queries} queries were excused, over the cap of {cap}%: {cause}"
        for count, cap, cause in caps
        if 100 * count > cap * queries
    ]
    if 100 * met["queries served"] < SERVED_FLOOR * queries:
        over.append(f"only {met['queries served']} of {queries} queries were served, under {SERVED_FLOOR}%")
    return over
