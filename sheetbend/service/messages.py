"""What the supervisor and a worker say to each other."""

from dataclasses import dataclass
from typing import Any

import dns.name

from sheetbend.admin.figures import Figures
from sheetbend.config.schema import Config
from sheetbend.service.sockets import Place
from transports.endpoint import Endpoint


@dataclass
class Prepare:
    """Builds a configuration aside. The reply is the cause of a failure, or None."""

    config: Config
    certificate_names: list[str]


@dataclass
class Commit:
    """Swaps in what was prepared. The listeners' sockets travel beside it, in this order."""

    listeners: list[Endpoint]


@dataclass
class Discard:
    """Lets go of what was prepared."""


@dataclass
class Renew:
    pem: bytes


@dataclass
class Flush:
    """The reply is the number of answers removed."""

    name: dns.name.Name
    at: int


@dataclass
class Look:
    """The reply describes the cached answers for the name."""

    name: dns.name.Name


@dataclass
class Report:
    """Asks for a Beat now."""


Order = Prepare | Commit | Discard | Renew | Flush | Look | Report


@dataclass
class Reply:
    serial: int
    value: Any


@dataclass
class Beat:
    """Shows that the event loop turns. The first one says that the worker serves."""

    figures: Figures
    places: set[Place]
    """Where it holds a socket."""


@dataclass
class Tapped:
    frames: bytes
    queries: int
