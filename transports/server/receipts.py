"""Which answers a client's TCP has acknowledged."""

from collections.abc import Sequence

from boundary.items import Ticket
from boundary.session import Session
from transports.server.tcp_socket import TcpSocket


class Receipts:
    """Notes where in the byte stream each write of answers ends, and later compares that with the kernel's send queue.

    Only `collect` makes a system call, and one serves all the answers since the last.
    """

    def __init__(self, sock: TcpSocket, session: Session) -> None:
        self._socket = sock
        self._session = session
        self._acknowledged = 0
        self._marks: list[tuple[int, int, Sequence[Ticket]]] = []

    def expect(self, answers: int, tickets: Sequence[Ticket]) -> None:
        """Records that the bytes sent so far complete these answers."""
        self._marks.append((self._socket.sent, answers, tickets))
        self._session.sent(answers)

    def are_outstanding(self) -> bool:
        """Returns whether any bytes have been sent that `collect` has not seen acknowledged."""
        return self._acknowledged < self._socket.sent

    def collect(self) -> bool:
        """Tells the session of the answers that have been acknowledged. Returns whether any more bytes have been."""
        acknowledged = self._socket.acknowledged()
        if acknowledged <= self._acknowledged:
            return False
        self._acknowledged = acknowledged
        count = passed = 0
        tickets: list[Ticket] = []
        for end, answers, theirs in self._marks:
            if end > acknowledged:
                break
            passed += 1
            count += answers
            tickets += theirs
        if count:
            del self._marks[:passed]
            self._session.acknowledged(count, tickets)
        return True
