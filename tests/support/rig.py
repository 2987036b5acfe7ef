"""The real program on every transport, with a scripted upstream, its clients and its counters."""

import json
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import dns.edns
import psutil

from sheetbend.control.control_socket import call
from tests.support.clients import SCHEMES
from tests.support.clients.sockets import connect
from tests.support.programs import PATIENCE
from tests.support.queries import assert_answered, query
from tests.support.server import Server
from tests.support.upstream import Upstream, standard_reply

LISTENERS = tuple(dict.fromkeys(SCHEMES.values()))


@dataclass(frozen=True)
class Counters:
    accepted: int
    answered: int
    cache_hits: int
    undeliverable: Counter
    endings: Counter
    outlived: Counter
    limits: Counter
    pending: int
    sessions_open: int
    resolutions_pending: int

    @classmethod
    def of(cls, stats):
        """Checks that the account adds up."""
        counters = cls(
            accepted=stats["queries_accepted"],
            answered=stats["queries_answered"],
            cache_hits=stats["cache_hits"],
            undeliverable=Counter(stats["queries_undeliverable_by_reason"]),
            endings=Counter(stats["sessions_ended_by_ending"]),
            outlived=Counter(stats["resolutions_outlived_by_ending"]),
            limits=Counter(stats["limits"]),
            pending=stats["queries_pending"],
            sessions_open=stats["sessions_open"],
            resolutions_pending=stats["resolutions_pending"],
        )
        assert counters.undeliverable.total() == stats["queries_undeliverable"]
        assert counters.accepted == counters.answered + counters.undeliverable.total() + counters.pending
        assert counters.pending >= 0
        return counters

    def since(self, earlier):
        totals = ("accepted", "answered", "cache_hits", "undeliverable", "endings", "outlived", "limits")
        return replace(self, **{name: getattr(self, name) - getattr(earlier, name) for name in totals})


class Rig:
    """Further keywords are tables of the configuration. Use it in a `with`; it fails if the server logs a traceback."""

    def __init__(self, folder, *, host="127.0.0.1", top="", preferred=None, descriptors=None, **tables):
        """`preferred` is the URL of an upstream to ask first. `descriptors` is the server's hard limit."""
        self.upstream = Upstream()
        self.server = Server(folder, None, LISTENERS, host=host)
        upstreams = [url for url in (preferred, self.upstream.url) if url]
        tables["[forward]"] = {"zone": ".", "upstreams": upstreams, "dnssec": False}
        self._top, self._tables, self._descriptors = top, tables, descriptors
        self._connections, self._attended = [], []
        self._log_seen = 0
        self.configure()

    def configure(self, **changes):
        """However long a loaded machine makes the upstream hold its replies, no resolution runs out of time."""
        tables = self._tables | changes
        tables["limits"] = {"resolution_time": PATIENCE} | tables.get("limits", {})
        lines = []
        for name, table in tables.items():
            lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        self.server.configure(top=self._top, tables="\n".join(lines))

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.upstream)
            if self._descriptors:
                self.server.prefix = ["prlimit", f"--nofile={self._descriptors}"]
            stack.enter_context(self.server)
            stack.callback(self._let_go)
            self.zero()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
        self._check_log()

    @contextmanager
    def case(self):
        """One test's use of a shared rig. Afterwards no session, query or resolution may be left."""
        self.zero()
        try:
            yield
        finally:
            self._let_go()
            self._check_log()
            self.until(self.at_rest)

    def at_rest(self):
        counters = self.counters()
        return not (counters.sessions_open or counters.pending or counters.resolutions_pending)

    def stats(self):
        """What `sheetbend stats --json` prints, without the time that a new process takes."""
        return call(self.server.config, "stats")

    def zero(self):
        self._zero = Counters.of(self.stats())

    def counters(self):
        return Counters.of(self.stats()).since(self._zero)

    def worker(self):
        """The process that serves queries."""
        children = psutil.Process(self.server.process.pid).children()
        return next(child for child in children if child.net_connections("udp"))

    def connect(self, kind, *, attended=True, **options):
        """`until` reads and writes for an attended connection."""
        connection = connect(self.server, kind, **options)
        self._connections.append(connection)
        if attended:
            self._attended.append(connection)
        return connection

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        self._attend()
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting, at {self.counters()}\n{self.server.log}"
            time.sleep(0.01)
            self._attend()

    def pass_time(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def let_the_server_read(self):
        """Loopback delivers at once, so after a few turns of the worker's event loop it has seen all that we sent."""
        for _ in range(3):
            self._attend()
            self.stats()
            time.sleep(0.005)  # QUIC paces its packets

    def assert_resolves(self, names):
        with connect(self.server, "udp") as connection:
            assert_answered(connection, {connection.ask(query(name)): name for name in names})

    def nsid(self):
        options = self.server.ask("localhost.", options=[dns.edns.NSIDOption(b"")]).options
        return b"".join(option.nsid for option in options if option.otype == dns.edns.NSID).decode()

    def _attend(self):
        for connection in self._attended:
            if connection.socket.fileno() >= 0:
                connection.step()

    def _let_go(self):
        self.upstream.release()
        self.upstream.reply = standard_reply
        for connection in self._connections:
            connection.close_socket()
        self._connections, self._attended = [], []

    def _check_log(self):
        log = self.server.log
        news, self._log_seen = log[self._log_seen :], len(log)
        assert "Traceback" not in news, news
