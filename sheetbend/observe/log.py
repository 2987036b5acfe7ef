"""The log, on standard error. Lines that a slow reader has no room for are dropped and counted."""

import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from sheetbend.base.concealer import Concealer
from sheetbend.config.clients import ClientConfig
from sheetbend.config.operating import LogConfig
from sheetbend.observe.spool import Spool

BUFFER_BYTES = 2**20
PACKAGES = ("boundary", "transports", "resolver", "sheetbend")

always = logging.getLogger("sheetbend.always")
"""The logger for the start-up message, which is written whatever the level, as the query log is."""


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        return f"{datetime.fromtimestamp(record.created):%Y-%m-%d %H:%M:%S} {level}{record.message}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class Log(logging.Handler):
    """The only log handler of a process. A forked child makes its own."""

    _conceal = Concealer()

    def __init__(self, settings: LogConfig, limits: Counter[str]) -> None:
        super().__init__()
        self.limits = limits
        self._spool = Spool(_write, BUFFER_BYTES)
        logging.root.handlers = [self]
        logging.captureWarnings(True)
        self.configure(settings)

    def configure(self, settings: LogConfig) -> None:
        self.settings = settings
        self.setFormatter(JsonFormatter() if settings.format == "json" else TextFormatter())
        logging.root.setLevel(logging.ERROR)  # below that, libraries log what clients send them
        always.setLevel(logging.INFO)
        logging.getLogger("sheetbend.queries").setLevel(logging.INFO)
        for package in PACKAGES:
            logging.getLogger(package).setLevel(settings.level.upper())

    @classmethod
    def conceal(cls, clients: Iterable[ClientConfig]) -> None:
        """Keeps these clients' IDs out of the log, in this process and in those that it forks."""
        cls._conceal = Concealer([client.id for client in clients if client.id])

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
        except Exception as error:  # the caller must go on, as with any handler
            text = f"{record.msg} (the rest could not be written: {error!r})"
        if not self._spool.put(self._conceal(f"{text}\n".encode(errors="backslashreplace"))):
            self.limits["log_buffer"] += 1

    def finish(self) -> None:
        self._spool.close(patience=0.1)


def _write(lines: Iterator[bytes]) -> None:
    """Writes each line to standard error in one call, so that the lines of several processes do not mix."""
    for line in lines:
        with suppress(OSError):
            while line:
                line = line[os.write(2, line) :]
