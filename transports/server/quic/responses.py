"""The responses on one QUIC connection, from when each is queued until the client has acknowledged or cancelled it."""

import math

from aioquic.quic.stream import QuicStreamSender

from boundary.session import Session
from boundary.states import Ending
from transports.quic_engine import QuicServerEngine, acknowledged_bytes


class _StreamResponse:
    __slots__ = ("owed", "sender", "sent_at", "size", "stream_id")

    def __init__(self, stream_id: int, sender: QuicStreamSender, size: int, owed: bool) -> None:
        self.stream_id = stream_id
        self.sender = sender
        self.size = size
        self.owed = owed
        """Whether it answers an accepted query, and the session has yet to hear its outcome."""
        self.sent_at = math.inf
        """When its last byte was first sent."""


class ResponseStreams:
    """Follows each response, and tells the session when an answer has been sent, acknowledged or cancelled."""

    def __init__(self, engine: QuicServerEngine, session: Session) -> None:
        self.unsent: list[_StreamResponse] = []
        """The answers of which a part has never been sent."""
        self.unacknowledged: list[_StreamResponse] = []
        """All responses that the client has yet to acknowledge, sent or not."""
        self.held_bytes = 0
        self._engine = engine
        self._session = session

    def add(self, stream_id: int, data: bytes, owed: bool) -> None:
        """Queues a whole response. `owed` tells an accepted query's answer from the refusal of a request."""
        sender = self._engine.end_stream(stream_id, data)
        if sender is None:
            if owed:
                self._session.withheld(1, Ending.STREAM_RESET, [stream_id])
            return
        response = _StreamResponse(stream_id, sender, len(data), owed)
        self.unacknowledged.append(response)
        self.held_bytes += response.size
        if owed:
            self.unsent.append(response)

    def report_sent(self, now: float) -> None:
        """Reports the answers that have left whole since the last call, and those that were cancelled before that."""
        sent, cancelled, unsent = 0, [], []
        for response in self.unsent:
            if response.sender.highest_offset == response.size:
                response.sent_at = now
                sent += 1
            elif response.sender.reset_reliable_size is not None:
                response.owed = False
                cancelled.append(response.stream_id)
            else:
                unsent.append(response)
        self.unsent = unsent
        if sent:
            self._session.sent(sent)
        if cancelled:
            self._session.withheld(len(cancelled), Ending.STREAM_RESET, cancelled)

    def report_acknowledged(self) -> int:
        """Reports the sent answers that are now acknowledged or cancelled, and returns how many bytes that freed."""
        acknowledged, cancelled, unfinished, held = [], [], [], 0
        for response in self.unacknowledged:
            sender = response.sender
            left = response.size - acknowledged_bytes(sender)
            if response.owed and response.sent_at < math.inf:
                if not left:
                    response.owed = False
                    acknowledged.append(response.stream_id)
                elif sender.reset_reliable_size is not None:
                    response.owed = False
                    cancelled.append(response.stream_id)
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

    def assume_acknowledged(self, sent_by: float) -> None:
        """Reports as acknowledged each answer that had left by this time, unless a part of it is known to be lost."""
        covered = [
            response.stream_id
            for response in self.unacknowledged
            if response.owed and response.sent_at <= sent_by and response.sender.next_offset == response.size
        ]
        if covered:
            self._session.acknowledged(len(covered), covered)
