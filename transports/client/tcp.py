"""DNS over TCP (RFC 7766) and over TLS (RFC 7858): pipelined, with replies in any order."""

from transports.client.connection import IN_FLIGHT
from transports.client.multiplex import Multiplexer
from transports.client.ports import draw_id
from transports.client.stream import StreamConnection
from transports.framing import frame, split


class TcpConnection(StreamConnection):
    """A TCP or DoT connection to an upstream, on which requests are pipelined."""

    _partial = _unsent = b""

    @property
    def limit(self) -> int:
        return IN_FLIGHT

    def opened(self) -> None:
        self.established()

    def transmit(self, wire: bytes) -> int:
        while (message_id := int.from_bytes(draw_id())) in self.pending:
            pass
        if not self._unsent:
            self.loop.call_soon(self._flush)
        self._unsent += frame(message_id.to_bytes(2) + wire[2:])
        return message_id

    def abandon(self, key: int) -> None:
        """Does nothing, since a pipelined request cannot be cancelled."""

    def received(self, data: bytes) -> None:
        replies, self._partial = split(self._partial + data)
        for reply in replies:
            self.replied(int.from_bytes(reply[:2]), reply, final=False)

    def _flush(self) -> None:
        """Writes the requests of one turn of the loop, so that they share a TLS record and a packet."""
        unsent, self._unsent = self._unsent, b""
        if not self.closed:
            self.write(unsent)


def tcp_exchange(address: str, port: int) -> Multiplexer:
    return Multiplexer(lambda owner: TcpConnection(owner, address, port, None), encrypted=False)
