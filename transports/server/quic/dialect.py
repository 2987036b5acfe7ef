"""What is spoken over a QUIC connection. In DoQ and HTTP/3 alike, a stream carries one request and its response."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from aioquic.quic.events import QuicEvent

from boundary.items import Client
from boundary.session import Session
from transports.endpoint import Endpoint
from transports.server.frontend import Frontend
from transports.server.quic.engine import Engine


class Codes(NamedTuple):
    """A dialect's error codes."""

    no_error: int
    internal_error: int
    excessive_load: int
    cancelled: int
    rejected: int
    """The query was not accepted, and may be asked again."""


class Violation(Exception):
    """Ends the connection with this code, once the answers that are owed have arrived."""

    def __init__(self, code: int, reason: str) -> None:
        self.code = code
        self.reason = reason


class Rebuff(Exception):
    """The stream gets this response, or else a reset with this code, and no query is accepted."""

    def __init__(self, response: bytes = b"", code: int | None = None) -> None:
        self.response = response
        self.code = code


class Dialect(ABC):
    ALPN: ClassVar[str]
    CODES: ClassVar[Codes]

    def __init__(
        self, engine: Engine, session: Session, client: Client, endpoint: Endpoint, frontend: Frontend
    ) -> None:
        self._session = session
        self._client = client
        self._endpoint = endpoint
        self._frontend = frontend

    @abstractmethod
    def check_start(self, data: bytearray) -> None:
        """Raises Rebuff or Violation if a request that begins so is too large to wait for."""

    @abstractmethod
    def query(self, data: bytes) -> tuple[bytes, Client]:
        """From all the bytes of a stream. Raises Rebuff or Violation."""

    @abstractmethod
    def response(self, wire: bytes, lifetime: int) -> bytes: ...

    @abstractmethod
    def one_way(self, event: QuicEvent) -> None:
        """Something has happened on a unidirectional stream. Raises Violation."""

    def go_away(self, first_refused: int | None = None) -> None:  # noqa: B027
        """Asks for no more requests, if the protocol can. Without a stream ID, those on their way are still welcome."""
