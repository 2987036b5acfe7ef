"""DNS over TCP and TLS (RFC 7766, 7858): pipelined, and answered in any order."""

from boundary.items import Answer, Client
from boundary.session import Wait
from transports.framing import frame, is_query, split
from transports.server.application import WRITE_BYTES, ByteStream, StreamApplication


class LengthPrefixed(StreamApplication):
    """The server's side of DNS over TCP and DoT, where each message follows its length in two bytes."""

    def __init__(self, link: ByteStream, client: Client) -> None:
        super().__init__(link, client)
        self._buffer = b""

    def receive(self, data: bytes) -> None:
        session, client = self._session, self._client
        buffer = self._buffer if self._ending else self._buffer + data
        while room := session.room():
            messages, buffer = split(buffer, room)
            if queries := [(None, wire, client) for wire in messages if is_query(wire)]:
                session.submit(queries)
                if self.partial:
                    session.received(Wait.MESSAGE)
            if len(messages) < room:
                break
        full = not room and session.accepting
        if full and not self.full:
            session.gate.ledger.limits["queries_per_session"] += 1
        if self._ending and not (full and buffer):
            session.end_input(self._ending)
            buffer, full = b"", False
        self._buffer, self.held, self.full, self.partial = buffer, len(buffer), full, bool(buffer)

    def send(self, answers: list[Answer]) -> None:
        frames = [frame(wire) for _, wire, _ in answers]
        if len(data := b"".join(frames)) <= WRITE_BYTES:
            self._link.write(data, len(frames))
        else:
            for data in frames:
                self._link.write(data, 1)
