"""What a benchmark is to do."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from transports.endpoint import Endpoint


class ClientEnding(StrEnum):
    """What a client does once it has sent its queries. After all but ABORT it stays and reads."""

    WAIT = "wait"
    HALF_CLOSE = "half-close"
    CLOSE_NOTIFY = "close_notify"
    GOAWAY = "goaway"
    RESET = "reset"
    """Cancels the first query's stream, and stays for the other answers."""
    ABORT = "abort"
    SLOW_READER = "slow-reader"
    """Reads nothing while the server's idle timeout passes, then sends one more message, and only then reads."""


ENDINGS = {
    "udp": (ClientEnding.WAIT,),
    "tcp": (ClientEnding.WAIT, ClientEnding.HALF_CLOSE, ClientEnding.ABORT),
    "tls": (ClientEnding.WAIT, ClientEnding.HALF_CLOSE, ClientEnding.CLOSE_NOTIFY, ClientEnding.ABORT),
    "http": (ClientEnding.WAIT, ClientEnding.HALF_CLOSE, ClientEnding.GOAWAY, ClientEnding.RESET, ClientEnding.ABORT),
    "https": tuple(ending for ending in ClientEnding if ending is not ClientEnding.SLOW_READER),
    "quic": (ClientEnding.WAIT, ClientEnding.RESET, ClientEnding.ABORT),
    "h3": (ClientEnding.WAIT, ClientEnding.GOAWAY, ClientEnding.RESET, ClientEnding.ABORT),
}
"""The endings that `mix` stands for on each transport. The slow reader takes seconds, so it is in no mix."""


@dataclass(frozen=True)
class Destination:
    """A server's address, and how clients treat that server."""

    endpoint: Endpoint
    address: str
    """The host's address, looked up once so that no session pays for it."""
    ca_file: Path | None = None
    insecure: bool = False
    timeout: float = 8
    """The seconds that a handshake may take, and after which an answer is late."""
    late_wait: float = 0
    """How much longer a client stays for an answer, which then counts as late."""
    groups: str = "X25519:P-256:P-384"
    """TLS key exchanges, in OpenSSL's notation. Only the first comes with a key, so that servers do the same work."""


@dataclass(frozen=True)
class LoadPlan:
    kind: Literal["churn", "load"]
    target: Destination
    questions: tuple[bytes, ...]
    """The queries in wire form, which are asked in turn."""
    seconds: float
    """The length of all rounds together."""
    concurrency: int
    """Sessions open at once. For churn at a set rate, the most that may be."""
    queries: int
    """For churn, the queries of one session. For load, those in flight on it."""
    rate: float | None = None
    """Sessions (churn) or queries (load) a second. None is as many as the server takes."""
    endings: tuple[ClientEnding, ...] = (ClientEnding.WAIT,)
    resume: bool = False
    fresh: float = 0
    """The share of queries that ask a new name instead. It must be 0 unless the server forwards to our upstream."""
    patience: float = 0
    """How long a client waits before a reset or abort, so that it lands inside the resolution."""
    pause: float = 3
    """How long a slow reader reads nothing."""
    name: str = ""
    """The user's name for the server."""
    processes: int = 1
    rounds: int = 1
    round: int = 0

    @property
    def round_seconds(self) -> float:
        return self.seconds / self.rounds

    @property
    def offset(self) -> float:
        """The seconds of the rounds before this one."""
        return self.round * self.round_seconds

    @property
    def unit(self) -> str:
        """What the rate counts."""
        return "sessions" if self.kind == "churn" else "queries"

    def share(self, process: int) -> int:
        """Returns how many of the concurrent sessions fall to this client process."""
        return len(range(process, self.concurrency, self.processes))
