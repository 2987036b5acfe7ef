"""A server's record of each query: the query log and dnstap."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable

import dns.rcode

from boundary.items import Client
from resolver.core import Observer
from resolver.verdict import Verdict
from resolver.wire.queries import parse_query
from resolver.wire.records import describe, split_key
from resolver.wire.requests import read_status
from sheetbend.config.service import LogConfig
from sheetbend.logs import dnstap

log = logging.getLogger("sheetbend.queries")

GATHER_SECONDS = 0.05


class QueryLog:
    def __init__(self, write_dnstap: Callable[[bytes, int], None]) -> None:
        """`write_dnstap` takes a batch of frames, and the number of queries in it."""
        self._write_dnstap = write_dnstap
        self._timer: asyncio.TimerHandle | None = None
        self._identity = socket.gethostname().encode()
        self._logging = self._tapping = False
        self._frames: list[bytes] = []

    def observer(self, settings: LogConfig) -> Observer | None:
        """None when both are off, which costs the hot path nothing."""
        self._logging, self._tapping = settings.queries, bool(settings.dnstap_file or settings.dnstap_socket)
        return self._observe if self._logging or self._tapping else None

    def flush(self) -> None:
        frames, self._frames = self._frames, []
        if self._timer:
            self._timer.cancel()
        if frames:
            self._write_dnstap(b"".join(frames), len(frames))

    def _observe(self, client: Client, query: bytes, answer: bytes, verdict: Verdict) -> None:
        if self._logging:
            _log_query(client, query, answer, verdict)
        if self._tapping:
            if not self._frames:
                self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self.flush)
            self._frames.append(dnstap.encode(client, query, answer, time.time_ns(), self._identity))


def _log_query(client: Client, query: bytes, answer: bytes, verdict: Verdict) -> None:
    """dnspython escapes the name, so a client cannot forge a line."""
    key, _ = parse_query(query)
    question = describe(*split_key(key)[:2]).split() if key else ("-", "-")
    rcode = dns.rcode.Rcode.to_text(read_status(answer)[0]) if answer else "dropped"
    values = client.address, client.transport, *question, rcode
    fields = dict(zip(("client", "transport", "name", "type", "rcode"), values, strict=True))
    log.info("query %s %s %s %s %s", *values, extra={"fields": fields | {"verdict": verdict.kind}})
