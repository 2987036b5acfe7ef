"""A session's life as one table, with no I/O."""

from enum import Enum, StrEnum, auto


class State(Enum):
    OPENING = "the handshake is in progress"
    OPEN = "queries are accepted"
    STOPPING = "the client has been told to stop; queries on their way are still accepted"
    DRAINING = "no more queries come, and answers are owed"
    CLOSING = "every answer has been sent; the client has yet to acknowledge them, or to hang up"
    CLOSED = "the socket is released"

    __hash__ = object.__hash__  # Enum's own is Python code, and every session looks these up


class Event(Enum):
    ESTABLISHED = "handshake done"
    STOP = "idle or shutdown"
    INPUT_ENDED = "input ended"
    SETTLED = "nothing pending"
    GONE = "gone"

    __hash__ = object.__hash__


# An event that a state does not list changes nothing. The point of the table is what it lacks: once a session
# is open, the end of input leads to CLOSED only through SETTLED.
TRANSITIONS: dict[State, dict[Event, State]] = {
    State.OPENING: {
        Event.ESTABLISHED: State.OPEN,
        Event.STOP: State.CLOSED,
        Event.INPUT_ENDED: State.CLOSED,
        Event.GONE: State.CLOSED,
    },
    State.OPEN: {Event.STOP: State.STOPPING, Event.INPUT_ENDED: State.DRAINING, Event.GONE: State.CLOSED},
    State.STOPPING: {Event.INPUT_ENDED: State.DRAINING, Event.GONE: State.CLOSED},
    State.DRAINING: {Event.SETTLED: State.CLOSING, Event.GONE: State.CLOSED},
    State.CLOSING: {Event.GONE: State.CLOSED},
    State.CLOSED: {},
}


class Ending(StrEnum):
    """Why a session ended, or why an answer was not delivered. The values are metric labels."""

    # The client's doing.
    FIN = auto()
    CLOSE_NOTIFY = auto()
    GOAWAY = auto()
    CLIENT_CLOSE = auto()
    RESET = auto()
    STREAM_RESET = auto()
    VANISHED = auto()
    PROTOCOL_ERROR = auto()
    HANDSHAKE_ABORTED = auto()
    """It broke off the handshake after it had been sent our certificate, as a client does that does not trust it."""
    # Deadlines.
    IDLE = auto()
    HANDSHAKE_TIMEOUT = auto()
    MESSAGE_TIMEOUT = auto()
    UNREAD = auto()
    # Our doing.
    SHUTDOWN = auto()
    EVICTED = auto()
    FLOOD = auto()
    DROPPED = auto()
    SEND_FAILED = auto()
    CANCELLED = auto()
    INTERNAL_ERROR = auto()
