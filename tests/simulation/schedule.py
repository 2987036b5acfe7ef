"""All that decides one run, as data. Times are milliseconds, and each default is the least eventful choice."""

import shlex
from typing import Literal

from pydantic import BaseModel, ConfigDict

from tests.simulation.name_servers import FLAWS

STREAM_ENDINGS = ("stays", "FIN", "RST", "cut", "cut+FIN", "vanishes", "garbage")
TLS_ENDINGS = (*STREAM_ENDINGS, "close_notify", "close_notify+FIN")
QUIC_ENDINGS = ("stays", "CONNECTION_CLOSE", "cut", "cut+RESET_STREAM", "vanishes", "garbage")
ENDINGS = {
    "tcp": STREAM_ENDINGS,
    "udp": ("stays",),
    "http1": STREAM_ENDINGS,
    "h2c": (*STREAM_ENDINGS, "GOAWAY"),
    "dot": TLS_ENDINGS,
    "https1": TLS_ENDINGS,
    "h2": (*TLS_ENDINGS, "GOAWAY"),
    "doq": QUIC_ENDINGS,
    "h3": QUIC_ENDINGS,
}
"""For each kind of client, how it can end its session. "cut" is a message that is begun and never finished."""

QUIC = ("doq", "h3")
HTTP2 = ("h2c", "h2")

NAMES = ("one", "two", "three", "brief", "large", "huge", "absent", "uncached", "alias", "bare")
"""An "alias" leads to "one", in the same reply. A "bare" one leads to "two", which its reply leaves out."""
FRESH = ("new", "hopeless")
"""Each such query is for a name that nobody has asked before. No forwarder ever replies for a "hopeless" one."""
ODD = ("moving", "balanced", "deep", "renumbered")
"""With recursion, each is in a zone of its own, whose server may have a flaw."""
LISTS = ("one", "two", "alias", "bare")
"""Each holds the names of that kind."""
ACTS = ("passes", "slow", "answers", "rewrites", "redirects", "raises", "hangs", "returns None")
FAULTS = ("loss", "reset", "late", "servfail", "garbage")
WIDE_OPEN = 65535


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Ask(Plan):
    after: int = 0
    name: Literal[NAMES + FRESH + ODD] = "one"
    count: int = 1
    """Queries in one write, each for another name of that kind."""
    cancel_after: int | None = None
    """Resets the first one's stream, on transports that have streams."""
    middleware: Literal[ACTS] = "passes"
    """What the middleware does with these queries, if it sees them."""


class Visit(Plan):
    """One client's session."""

    kind: Literal[tuple(ENDINGS)] = "tcp"
    at: int = 0
    asks: tuple[Ask, ...] = (Ask(),)
    ending: str = "stays"
    ends_after: int = 0
    host: int = 0
    """Clients on one host share an address. Host 1 is in the group, if there is one."""
    latency: int = 0
    chunks: tuple[int, ...] = ()
    """Each write is cut into pieces of these sizes, and the rest. A negative size counts from the end."""
    gap: int = 0
    """Between pieces."""
    window: int = WIDE_OPEN
    """Bytes that the server may send ahead of the client's reading."""
    deaf: tuple[int, int] | None = None
    """When it stops reading, and for how long."""
    rate: int = 0
    """Bytes a second that the way back carries over TCP. Zero sets no limit."""
    dark: tuple[int, int] | None = None
    """When the way back begins to drop every packet, and for how long."""
    afterword: int | None = None
    """So long after its ending, an HTTP/2 client that still can sends one more frame."""
    loses: tuple[int, ...] = ()
    """QUIC datagrams, numbered across both directions."""
    impatient: bool = False
    """Its QUIC idle timeout is one second. On other transports it neither echoes a PING nor closes after us."""


class Limits(Plan):
    """The settings of these names. None leaves the default."""

    idle_timeout: int | None = None
    queries_per_session: int | None = None
    sessions: int | None = None
    sessions_per_client: int | None = None
    handshakes: int | None = None
    buffered_bytes: int | None = None
    resolutions: int | None = None
    waiting_queries: int | None = None
    middleware_calls: int | None = None
    queries_per_second: int | None = None
    cache_size: int | None = None


class Lists(Plan):
    block: tuple[Literal[LISTS], ...] = ()
    allow: tuple[Literal[LISTS], ...] = ()


class Policy(Plan):
    lists: Lists = Lists()
    group: Lists | None = None
    inherit: bool = False
    """The group has everyone's lists too."""
    middleware: Literal["all", "some"] | None = None
    """The names that are in its zones."""


class Reload(Plan):
    at: int = 0
    limits: Limits = Limits()
    policy: Policy | None = None
    """None keeps the one in force."""
    upstreams: bool = False
    """Replaces the resolve stage. New forwarders make the old ones' answers wrong."""
    flush: bool = False
    listeners: bool = False
    """Closes every listener, and opens another in its place."""


class Cancel(Plan):
    """Cancels a boundary task."""

    session: int = 0
    """Counted in the order of opening."""
    suspension: int = 0
    """Zero is before its first step."""
    woken: bool = False
    """Not as it begins to wait, but when what it waited for has come."""
    again: bool = False
    """And in every turn of the loop while it cleans up."""


class Shortage(Plan):
    """What a flood can use up. It concerns forwarding alone."""

    cpu: int = 0
    """What it costs to begin a resolution. The clock moves on by so much, and nothing else runs meanwhile."""
    descriptors: int = 65536
    """The process's limit."""
    slots: int | None = None
    """Both forwarders are asked over TCP, and each carries so many requests at a time."""
    outage: int = 0
    """For so long from the start, no forwarder replies."""


class Schedule(Plan):
    visits: tuple[Visit, ...] = (Visit(),)
    delays: tuple[int, ...] = (10,)
    """Of upstream replies: for each name in turn, or with recursion for each server."""
    faults: tuple[tuple[int, Literal[FAULTS]], ...] = ()
    """What befalls the upstream request with that number."""
    dead_upstream: bool = False
    """The first of the two forwarders, or one of a zone's two name servers, never replies."""
    recursion: bool = False
    flaw: Literal[tuple(FLAWS)] | None = None
    """How a name server is wrong, with recursion."""
    cached: Literal["expired", "expiring"] | None = None
    """The cache begins with such answers for some forwarded names, to be served stale or prefetched."""
    shortage: Shortage = Shortage()
    limits: Limits = Limits()
    policy: Policy = Policy()
    reloads: tuple[Reload, ...] = ()
    shutdown: int | None = None
    """Without a time, it comes when all is over."""
    cancel: Cancel | None = None
    pause: tuple[int, int] | None = None
    """When the server's process is stopped, and for how long. Clients, links and upstreams go on."""
    shortcuts: bool = True
    """Whether the fast path is on. Without it, every forwarded miss goes the long way."""
    loop: Literal["uvloop", "asyncio"] = "uvloop"
    """Whose order a turn has. A worker runs on the first, and an embedded server may run on the second."""
    seed: int = 0
    """Orders the timers that are due together and the sockets that are ready together."""

    def command(self, variant=None):
        words = ["-m", "tests.simulation", "replay", self.model_dump_json(exclude_defaults=True)]
        return shlex.join([".venv/bin/python", *words, *(["--broken", variant] if variant else [])])
