"""The application protocol of a QUIC connection. In DoQ and HTTP/3 alike, a stream has one request and its response."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from aioquic.quic.events import QuicEvent

from boundary.items import Client
from boundary.session import Session
from transports.endpoint import Endpoint
from transports.quic_engine import QuicServerEngine
from transports.server.frontend import Frontend


class ErrorCodes(NamedTuple):
    """The error codes with which an application protocol closes a connection or resets a stream."""

    no_error: int
    internal_error: int
    excessive_load: int
    cancelled: int
    rejected: int
    """The query was not accepted, and may be asked again."""


class ProtocolViolation(Exception):
    """Ends the connection with this code, once the answers that are owed have arrived."""

    def __init__(self, code: int, reason: str) -> None:
        self.code = code
        self.reason = reason


class RequestRejected(Exception):
    """The request is not accepted as a query. Its stream gets this response instead, and the connection goes on.

    With an `error`, the stream is then reset with that code.
    """

    def __init__(self, response: bytes, error: int | None = None) -> None:
        self.response = response
        self.error = error


class QuicApplication(ABC):
    """Turns the bytes of a stream into a query, and an answer into the bytes of a stream."""

    ALPN: ClassVar[str]
    CODES: ClassVar[ErrorCodes]

    def __init__(
        self, engine: QuicServerEngine, session: Session, client: Client, endpoint: Endpoint, frontend: Frontend
    ) -> None:
        self._session = session
        self._client = client
        self._endpoint = endpoint
        self._frontend = frontend

    @abstractmethod
    def check_start(self, data: bytearray) -> None:
        """Raises RequestRejected or ProtocolViolation if a request that begins with these bytes is too large."""

    @abstractmethod
    def query(self, data: bytes) -> tuple[bytes, Client]:
        """Returns the query in a whole stream, and who asks it. Raises RequestRejected or ProtocolViolation."""

    @abstractmethod
    def response(self, wire: bytes, lifetime: int) -> bytes:
        """Returns the bytes of the stream that carries this answer, which may be cached for `lifetime` seconds."""

    @abstractmethod
    def handle_unidirectional(self, event: QuicEvent) -> None:
        """Handles an event on a unidirectional stream. Raises ProtocolViolation."""

    def go_away(self, first_refused: int | None = None) -> None:  # noqa: B027
        """Asks for no more requests, if the protocol can. Without a stream ID, those on their way are still welcome."""
