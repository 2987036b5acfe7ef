"""Passes each answered query on to the query log, dnstap and the history."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from typing import Any

import dns.rcode

from boundary.items import Client
from boundary.ledger import Ledger
from resolver.core import Observer
from resolver.resolve.routing import Route
from resolver.verdict import Verdict
from resolver.wire.records import Key, describe, split_key
from sheetbend.config.schema import Config
from sheetbend.observe import dnstap
from sheetbend.observe.history_recorder import Recorder
from sheetbend.observe.records import DnstapFrames, Records

log = logging.getLogger("sheetbend.queries")

GATHER_SECONDS = 0.05


class QueryLog:
    def __init__(self, send: Callable[[Records], None], ledger: Ledger) -> None:
        self._send = send
        self._ledger = ledger
        self._timer: asyncio.TimerHandle | None = None
        self._identity = socket.gethostname().encode()
        self._logging = self._tapping = False
        self._frames: list[bytes] = []
        self._recorder: Recorder | None = None

    def configure(self, config: Config, route: Callable[[Key], Route]) -> Observer | None:
        """Returns the observer for the core to call. If all three are off it is None, so queries pay nothing."""
        self.flush()
        settings = config.log
        self._logging, self._tapping = settings.queries, bool(settings.dnstap_file or settings.dnstap_socket)
        if config.history.keep:
            self._recorder = self._recorder or Recorder(self._send, self._ledger.limits)
            self._recorder.configure(config, route)
        else:
            self._recorder = None
        self._ledger.witness = self._recorder.witness if self._recorder else None
        if self._logging or self._tapping:
            return self._observe
        return self._recorder.observe if self._recorder else None

    def flush(self) -> None:
        self._flush_frames()
        if self._recorder:
            self._recorder.flush()

    def _flush_frames(self) -> None:
        frames, self._frames = self._frames, []
        if self._timer:
            self._timer.cancel()
        if frames:
            self._send(DnstapFrames(b"".join(frames), len(frames)))

    def _observe(self, *seen: Any) -> None:
        _, _, state, query, answer, key, entry, _, verdict = seen
        client, rcode = state.client, dns.rcode.Rcode.to_text(entry.rcode) if answer else "dropped"
        if self._logging:
            _log_query(client, key, rcode, verdict)
        if self._tapping:
            if not self._frames:
                self._timer = asyncio.get_running_loop().call_later(GATHER_SECONDS, self._flush_frames)
            extra = f"verdict={verdict.kind} rcode={rcode}".encode()
            self._frames.append(dnstap.encode(client, query, answer, extra, time.time_ns(), self._identity))
        if self._recorder:
            self._recorder.observe(*seen)


def _log_query(client: Client, key: Key, rcode: str, verdict: Verdict) -> None:
    """Writes one line of the query log. dnspython escapes the name, so a client cannot forge a line."""
    question = describe(*split_key(key)[:2]).split() if key else ("-", "-")
    values = client.address, client.transport, *question, rcode
    fields = dict(zip(("client", "transport", "name", "type", "rcode"), values, strict=True))
    log.info("query %s %s %s %s %s", *values, extra={"fields": fields | {"verdict": verdict.kind}})
