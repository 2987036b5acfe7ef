"""The client's streams, from their first byte until each is a query or has been turned away."""

from aioquic.quic import events

from boundary.items import Query
from boundary.session import Session, Wait
from transports.quic_engine import QuicServerEngine
from transports.server.quic.application import QuicApplication, RequestRejected
from transports.server.quic.responses import ResponseStreams

StreamEvent = events.StreamDataReceived | events.StreamReset | events.StopSendingReceived
STREAM_EVENTS = events.StreamDataReceived, events.StreamReset, events.StopSendingReceived
_UNIDIRECTIONAL = 2
"""This bit of a stream's ID (RFC 9000 §2.1)."""


class RequestStreams:
    """Gathers the bytes of each request, and submits the queries of one read to the session together."""

    def __init__(
        self, engine: QuicServerEngine, session: Session, application: QuicApplication, responses: ResponseStreams
    ) -> None:
        self.application = application
        self.arriving: dict[int, bytearray] = {}
        self.arriving_bytes = 0
        self.first_unaccepted = 0
        """No stream from this ID up has been accepted."""
        self._engine = engine
        self._session = session
        self._responses = responses
        self._turned_away: set[int] = set()
        """Streams that have had their response while the client is still sending."""
        self._queries: list[Query] = []

    def handle(self, event: StreamEvent) -> None:
        """Handles an event on a stream, or raises ProtocolViolation. After STOP_SENDING, aioquic resets our half."""
        stream_id = event.stream_id
        if stream_id & _UNIDIRECTIONAL:
            self._engine.wasted_frames += 1
            self.application.handle_unidirectional(event)
        elif isinstance(event, events.StreamDataReceived):
            if stream_id not in self._turned_away:
                self._receive(stream_id, event.data, event.end_stream)
            elif event.end_stream:
                self._turned_away.remove(stream_id)
            else:
                self._engine.wasted_frames += 1
        elif isinstance(event, events.StopSendingReceived):
            self._engine.wasted_frames += 1
        elif stream_id in self._turned_away:
            self._turned_away.remove(stream_id)
        else:  # reset before its FIN. Our half must end too, or the stream's credit would never return.
            self._engine.wasted_frames += 1
            self._take(stream_id)
            self._engine.reset_stream(stream_id, self.application.CODES.cancelled)

    def submit(self) -> None:
        """Hands over the queries that `handle` has gathered."""
        if not self._queries:
            return
        session = self._session
        session.received(Wait.MESSAGE)
        session.submit(self._queries)
        self._queries = []
        if session.accepting and not session.room():
            session.gate.ledger.limits["queries_per_session"] += 1

    def reject_arriving(self) -> None:
        for stream_id in list(self.arriving):
            self._turn_away(stream_id, ended=False)

    def _receive(self, stream_id: int, data: bytes, ended: bool) -> None:
        try:
            if not self._session.accepting:
                self._turn_away(stream_id, ended)
            elif ended and len(self._queries) >= self._session.room():
                # The stream limit keeps a client within the session's room, unless a reload has lowered that.
                self._session.gate.ledger.limits["queries_per_session"] += 1
                self._turn_away(stream_id, ended)
            elif ended:
                wire, client = self.application.query(self._take(stream_id) + data if self.arriving else data)
                self._queries.append((stream_id, wire, client))
                self._engine.resolving.add(stream_id)
                self.first_unaccepted = max(self.first_unaccepted, stream_id + 4)
            else:
                start = self.arriving.setdefault(stream_id, bytearray())
                start += data
                self.arriving_bytes += len(data)
                self.application.check_start(start)
        except RequestRejected as rejection:
            self._turn_away(stream_id, ended, rejection)

    def _take(self, stream_id: int) -> bytes:
        start = self.arriving.pop(stream_id, b"")
        self.arriving_bytes -= len(start)
        return bytes(start)

    def _turn_away(self, stream_id: int, ended: bool, rejection: RequestRejected | None = None) -> None:
        """Ends a stream that is not accepted, with a response or else with a reset that invites another try."""
        engine, codes = self._engine, self.application.CODES
        engine.wasted_frames += 1
        self._take(stream_id)
        if rejection:
            self._responses.add(stream_id, rejection.response, False, rejection.error)
        else:
            engine.reset_stream(stream_id, codes.rejected)
        if not ended:
            self._turned_away.add(stream_id)
            engine.stop_stream(stream_id, codes.no_error if rejection else codes.rejected)
