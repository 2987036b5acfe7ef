"""A server's record of each query: the query log and dnstap."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from typing import Any

import dns.rcode

from boundary.items import Client
from resolver.core import Observer
from resolver.verdict import Verdict
from resolver.wire.records import Key, describe, split_key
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

    def _observe(self, *seen: Any) -> None:
        _, _, state, query, answer, key, entry, _, verdict = seen
        client, rcode = state.client, dns.rcode.Rcode.to_text(entry.rcode) if answer else "dropped"
        if self._logging:
            _log_query(client, key, rcode, verdict)
        if self._tapping:
            if not self._frames:
                self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self.flush)
            extra = f"verdict={verdict.kind} rcode={rcode}".encode()
            self._frames.append(dnstap.encode(client, query, answer, extra, time.time_ns(), self._identity))


def _log_query(client: Client, key: Key, rcode: str, verdict: Verdict) -> None:
    """dnspython escapes the name, so a client cannot forge a line."""
    question = describe(*split_key(key)[:2]).split() if key else ("-", "-")
    values = client.address, client.transport, *question, rcode
    fields = dict(zip(("client", "transport", "name", "type", "rcode"), values, strict=True))
    log.info("query %s %s %s %s %s", *values, extra={"fields": fields | {"verdict": verdict.kind}})
