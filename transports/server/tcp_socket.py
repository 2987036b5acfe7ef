"""A client's TCP socket, which the event loop only watches."""

import asyncio
import socket
from collections.abc import Callable

from transports.server import send_queue

TURN_BYTES = 8192
"""Of one session's input, in one turn of the event loop. A whole buffer of tiny requests would stall it for seconds."""


class TcpSocket:
    """Reads and writes an accepted socket, and keeps what the kernel does not take at once. No method raises OSError.

    An asyncio transport would do the same, but making and closing one takes a task and several turns of the loop.
    """

    def __init__(self, sock: socket.socket, loop: asyncio.AbstractEventLoop) -> None:
        self.sent = 0
        """Bytes that the kernel has taken."""
        self.unsent = b""
        self.reading = False
        self.broken = False
        """Whether a call has failed, as all do after a reset."""
        self._socket = sock
        self._descriptor = sock.fileno()
        self._loop = loop
        self._awaits_room = False
        sock.setblocking(False)

    def start_reading(self, callback: Callable[[], None]) -> None:
        """Calls back in each turn of the loop in which `receive` has something to return."""
        if not self.broken:
            self.reading = True
            self._loop.add_reader(self._descriptor, callback)

    def stop_reading(self) -> None:
        if self.reading:
            self.reading = False
            self._loop.remove_reader(self._descriptor)

    def receive(self) -> bytes | None:
        """Returns the next input, or None if there is none yet. Empty bytes are its end, by a FIN or by a failure."""
        try:
            data = self._socket.recv(TURN_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            self._break()
            return b""
        if not data:
            self.stop_reading()
        return data

    def send(self, data: bytes) -> None:
        """Sends the data after what is `unsent`. If anything is left there, the caller must `await_room`."""
        if self.unsent:
            self.unsent += data
        elif data and not self.broken:
            try:
                taken = self._socket.send(data)
            except BlockingIOError:
                taken = 0
            except OSError:
                self._break()
                return
            self.sent += taken
            self.unsent = data[taken:]

    def await_room(self, callback: Callable[[], None]) -> None:
        """Goes on sending what is `unsent`, and calls back once the kernel has all of it or the socket is broken."""
        if not self._awaits_room:
            self._awaits_room = True
            self._loop.add_writer(self._descriptor, self._send_more, callback)

    def send_fin(self) -> None:
        try:
            self._socket.shutdown(socket.SHUT_WR)
            self.sent += send_queue.FIN_BYTES
        except OSError:
            self._break()

    def acknowledged(self) -> int:
        """Returns how many bytes the client has acknowledged, or zero if the system no longer tells."""
        try:
            return self.sent - send_queue.unacknowledged(self._socket)
        except OSError:
            return 0

    def was_reset(self) -> bool:
        """Asks the kernel, since the loop can leave a reset unreported.

        It reports none while we neither read nor write. And uvloop calls back only once for a socket with an error,
        so the input that came just before a reset hides it.
        """
        if not self.broken and send_queue.is_broken(self._socket):
            self._break()
        return self.broken

    def close(self) -> None:
        self._break()
        self._socket.close()

    def _send_more(self, callback: Callable[[], None]) -> None:
        data, self.unsent = self.unsent, b""
        self.send(data)
        if not self.unsent:
            self._stop_writing()
            callback()

    def _stop_writing(self) -> None:
        if self._awaits_room:
            self._awaits_room = False
            self._loop.remove_writer(self._descriptor)

    def _break(self) -> None:
        self.broken, self.unsent = True, b""
        self.stop_reading()
        self._stop_writing()
