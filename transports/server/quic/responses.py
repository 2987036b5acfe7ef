"""The responses on one QUIC connection, from when each is queued until the client has acknowledged or cancelled it."""

import math

from aioquic.quic.rangeset import RangeSet
from aioquic.quic.stream import QuicStreamSender

from boundary.session import Session
from boundary.states import Ending
from transports.quic_engine import QuicServerEngine, acknowledged_bytes, is_covered


class _StreamResponse:
    __slots__ = ("error", "late", "owed", "sender", "sent", "size", "stream_id")

    def __init__(self, stream_id: int, sender: QuicStreamSender, size: int, owed: bool, error: int | None) -> None:
        self.stream_id = stream_id
        self.sender = sender
        self.size = size
        self.owed = owed
        """Whether it answers an accepted query, and the session has yet to hear its outcome."""
        self.error = error
        """The code with which the stream is reset once the response has arrived, in place of a FIN."""
        self.sent = False
        """Whether its last byte has been sent."""
        self.late: RangeSet | None = None
        """Its parts that were acknowledged after they seemed lost."""


class ResponseStreams:
    """Follows each response, and tells the session when an answer has been sent, acknowledged or cancelled."""

    def __init__(self, engine: QuicServerEngine, session: Session) -> None:
        self.unsent: list[_StreamResponse] = []
        """The answers of which a part has never been sent."""
        self.unacknowledged: list[_StreamResponse] = []
        """All responses that the client has yet to acknowledge, sent or not."""
        self.held_bytes = 0
        self.sent_at = -math.inf
        """When the last byte of an answer was last sent for the first time."""
        self._engine = engine
        self._session = session

    def add(self, stream_id: int, data: bytes, owed: bool, error: int | None = None) -> None:
        """Queues a whole response. `owed` tells an accepted query's answer from the refusal of a request."""
        sender = self._engine.send_response(stream_id, data, error is None)
        if sender is None:
            if owed:
                self._session.withheld(1, Ending.STREAM_RESET, [stream_id])
            return
        response = _StreamResponse(stream_id, sender, len(data), owed, error)
        self.unacknowledged.append(response)
        self.held_bytes += response.size
        if owed:
            self.unsent.append(response)

    def report_sent(self, now: float) -> None:
        """Reports the answers that have left whole since the last call, and those that were cancelled before that."""
        sent, cancelled, unsent = 0, [], []
        for response in self.unsent:
            if response.sender.highest_offset == response.size:
                response.sent = True
                sent += 1
            elif response.sender.reset_reliable_size is not None:
                response.owed = False
                cancelled.append(response.stream_id)
            else:
                unsent.append(response)
        self.unsent = unsent
        if sent:
            self.sent_at = now
            self._session.sent(sent)
        if cancelled:
            self._session.withheld(len(cancelled), Ending.STREAM_RESET, cancelled)

    def report_acknowledged(self) -> int:
        """Reports the sent answers that are now acknowledged or cancelled, and returns how many bytes that freed."""
        if self._engine.recovery.acknowledged_late:
            self._note_late()
        acknowledged, cancelled, unfinished, held = [], [], [], 0
        for response in self.unacknowledged:
            sender = response.sender
            left = response.size - acknowledged_bytes(sender)
            if response.owed and response.sent:
                if not left or (response.late is not None and is_covered(sender, response.size, response.late)):
                    response.owed = False
                    acknowledged.append(response.stream_id)
                elif sender.reset_reliable_size is not None:
                    response.owed = False
                    cancelled.append(response.stream_id)
            elif response.error is not None and not left:
                self._engine.reset_stream(response.stream_id, response.error)
            if not sender.is_finished:
                unfinished.append(response)
                held += left
        freed = self.held_bytes - held
        self.unacknowledged, self.held_bytes = unfinished, held
        if acknowledged:
            self._session.acknowledged(len(acknowledged), acknowledged)
        if cancelled:
            self._session.lost(len(cancelled), Ending.STREAM_RESET, cancelled)
        return freed

    def assume_acknowledged(self) -> None:
        """Reports every sent answer as acknowledged, unless a part of one is known to be lost and still waits."""
        owed = [response for response in self.unacknowledged if response.owed]
        for response in owed:
            if response.sender.next_offset < response.size:
                return
        self._session.acknowledged(len(owed), [response.stream_id for response in owed])

    def _note_late(self) -> None:
        late = self._engine.recovery.acknowledged_late
        by_stream = {response.stream_id: response for response in self.unacknowledged}
        for stream_id, start, stop in late:
            response = by_stream.get(stream_id)
            if response and start < stop:
                if response.late is None:
                    response.late = RangeSet()
                response.late.add(start, stop)
        late.clear()
