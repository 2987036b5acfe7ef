"""What the supervisor and a worker say to each other."""

import socket
from dataclasses import dataclass
from typing import Any

import dns.name

from sheetbend.control.sockets import BindAddress
from sheetbend.control.tls.keeper import Renew
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.specs import Specs
from sheetbend.observe.metrics import Metrics
from sheetbend.policy.steering import Steering
from transports.endpoint import Endpoint
from transports.server.credentials import Challenges


@dataclass(frozen=True)
class WorkerArgs:
    """What a worker is forked with."""

    slot: int
    running: RunningConfig
    sockets: dict[Endpoint, socket.socket]
    fd_channel: socket.socket
    """Where the sockets of a Commit arrive."""


@dataclass
class Prepare:
    """Builds a configuration beside the running one. The reply is the cause of a failure, or None."""

    specs: Specs


@dataclass
class Commit:
    """Swaps in what was prepared. The listeners' sockets travel beside it, in this order."""

    listeners: list[Endpoint]


@dataclass
class Discard:
    """Lets go of what was prepared."""


@dataclass
class Addresses:
    """The reply has those of the host."""

    host: str


@dataclass
class Flush:
    """The reply is the number of answers removed."""

    name: dns.name.Name
    at: int


@dataclass
class Lookup:
    """The reply describes the cached answers for the name."""

    name: dns.name.Name


@dataclass
class Report:
    """Asks for a Heartbeat now."""


Order = (
    Prepare | Commit | Discard | Renew | Challenges | Addresses | Flush | Lookup | ExplainRequest | Steering | Report
)


@dataclass
class Reply:
    serial: int
    value: Any


@dataclass
class Heartbeat:
    """Shows that the event loop turns. The first one says that the worker serves."""

    metrics: Metrics
    addresses: set[BindAddress]
    """Where it holds a socket."""
