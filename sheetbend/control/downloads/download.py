"""What a download over HTTPS and a zone transfer have in common."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, Self

from sheetbend.config.local import LocalConfig
from sheetbend.node.host import Ask


class BadDownloadError(Exception):
    """A list could not be downloaded, or what came is not usable."""

    def __init__(self, cause: str, limit: str = "") -> None:
        super().__init__(cause)
        self.limit = limit
        """The setting that the download ran into, if any."""


class TransferHeader(NamedTuple):
    """The first line of a transferred zone's copy. Its width is fixed, as it is written last."""

    serial: int
    refresh: int

    def __bytes__(self) -> bytes:
        return b"; serial %10d refresh %10d\n" % self

    @classmethod
    def of(cls, copy: Path) -> Self | None:
        try:
            with copy.open("rb") as file:
                return cls(*map(int, file.readline(80).split()[2::2]))
        except (OSError, ValueError, TypeError):
            return None


@dataclass
class Download:
    """One download of a list into a draft, within the time and the size that `[local]` allows."""

    url: str
    draft: IO[bytes]
    local: LocalConfig
    stop: threading.Event
    resolve: Ask
    """Gives a host's addresses from our own resolver, which is asked before the system's."""
    began: float = field(default_factory=time.monotonic)

    @property
    def remaining(self) -> float:
        return 0 if self.stop.is_set() else max(0, self.began + self.local.download_timeout - time.monotonic())

    def check_time(self) -> None:
        if not self.remaining:
            cause = f"it took longer than download_timeout ({self.local.download_timeout:g} s)"
            raise BadDownloadError(cause, "download_timeout") from None

    def check_size(self, size: int) -> None:
        if size > self.local.download_bytes:
            raise BadDownloadError(f"it is larger than download_bytes ({self.local.download_bytes})", "download_bytes")
