"""The table of endings: who can do it, how, and what must come of it."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.support.clients import SCHEMES
from tests.support.queries import query

EVERY = tuple(SCHEMES)
TLS = ("dot", "https1", "h2")
STREAMS = ("tcp", "http1", "h2c", *TLS)
HTTP2 = ("h2c", "h2")
QUIC = ("doq", "h3")
SESSIONS = (*STREAMS, *QUIC)

IN_FLIGHT = 10
ALL, THIRD = frozenset(range(IN_FLIGHT)), frozenset({2})
NEVER_ACCEPTED = "cut.example.com."


@dataclass(frozen=True)
class Ending:
    name: str
    kinds: tuple[str, ...]
    act: Callable
    """What the client does while its ten queries wait for the upstream."""
    counted_as: str | None
    """The session's ending in the counters. None if the session goes on."""
    lost: frozenset[int] = frozenset()
    """The tickets whose answers nobody can read."""
    reason: str | None = None


def close_notify_and_fin(connection):
    connection.close_notify()
    connection.fin()


def cut_message_and_fin(connection):
    connection.ask_partly(query(NEVER_ACCEPTED))
    connection.fin()


def goaway_and_close_notify(connection):
    connection.goaway()
    close_notify_and_fin(connection)


def reset_stream_before_fin(connection):
    ticket = connection.ask_partly(query(NEVER_ACCEPTED))
    connection.flush()
    connection.abandon(ticket)


ENDINGS = (
    Ending("staying", EVERY, lambda connection: None, None),
    Ending("FIN", STREAMS, lambda connection: connection.fin(), "fin"),
    Ending("close_notify", TLS, lambda connection: connection.close_notify(), "close_notify"),
    Ending("close_notify+FIN", TLS, close_notify_and_fin, "close_notify"),
    Ending("cut_message+FIN", STREAMS, cut_message_and_fin, "fin"),
    Ending("RST", STREAMS, lambda connection: connection.reset(), "reset", ALL, "reset"),
    Ending("GOAWAY", HTTP2, lambda connection: connection.goaway(), "goaway"),
    Ending("GOAWAY+close_notify+FIN", ("h2",), goaway_and_close_notify, "goaway"),
    Ending("RST_STREAM", HTTP2, lambda connection: connection.cancel(2), None, THIRD, "stream_reset"),
    Ending("STOP_SENDING", QUIC, lambda connection: connection.cancel(2), None, THIRD, "stream_reset"),
    Ending("RESET_STREAM_before_FIN", QUIC, reset_stream_before_fin, None),
    Ending("CONNECTION_CLOSE", QUIC, lambda connection: connection.close(), "client_close", ALL, "client_close"),
)
