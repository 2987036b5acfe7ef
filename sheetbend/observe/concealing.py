"""Hides the clients' IDs in the log records of a server that runs in a user's program, whose handlers are not ours."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any

from sheetbend.base.concealer import Concealer
from sheetbend.config.clients import ClientConfig
from sheetbend.observe.log import PACKAGES

LOGGERS = (*PACKAGES, "quic")


class RecordConcealer:
    """Wraps the factory of log records, for as long as some server has a client with an ID.

    A filter would not do, since it sees only the records of its own logger, and none from those below it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids: dict[object, list[str]] = {}
        self._concealer = Concealer()
        self._inner: Callable[..., logging.LogRecord] = logging.LogRecord
        self._installed = False

    def follow(self, server: object, clients: Iterable[ClientConfig] = ()) -> None:
        """Sets the clients of one server. When it stops, it has none."""
        with self._lock:
            self._ids[server] = [client.id for client in clients if client.id]
            self._ids = {each: ids for each, ids in self._ids.items() if ids}
            self._concealer = Concealer([each for ids in self._ids.values() for each in ids])
            if self._ids and not self._installed:
                self._inner, self._installed = logging.getLogRecordFactory(), True
                logging.setLogRecordFactory(self)
            elif not self._ids and logging.getLogRecordFactory() is self:  # the program may have wrapped it in turn
                logging.setLogRecordFactory(self._inner)
                self._installed = False

    def __call__(self, *args: Any, **options: Any) -> logging.LogRecord:
        record = self._inner(*args, **options)
        if str(record.name).partition(".")[0] in LOGGERS:
            if (concealed := self._concealer.text(message := record.getMessage())) != message:
                record.msg, record.args = concealed, ()
            if record.exc_info:
                traceback = logging.Formatter().formatException(record.exc_info)
                if (concealed := self._concealer.text(traceback)) != traceback:
                    record.exc_info, record.exc_text = None, concealed
        return record


log_records = RecordConcealer()
