"""DNS over UDP, with TCP when a reply is truncated."""

from collections.abc import Callable

from boundary.exchange import Accept, Cause, Exchange, Failure, Outcome, UdpRequest
from transports.client.ports import draw_id, running_ports
from transports.client.sockets import from_error
from transports.client.syscalls import receive
from transports.client.tcp import tcp_exchange

_TIMED_OUT = Failure(Cause.TIMEOUT)
_EVICTED = Failure(Cause.EXHAUSTED)
_TC = 0x02
"""In the third byte of the header."""


class UdpExchange:
    """An exchange over UDP. Each request has a random port of its own and a random ID (RFC 5452 §9.2).

    The socket is connected, so only the server's address is heard, and an ICMP refusal is noticed.
    """

    encrypted = False
    capacity = 16384
    """A port for each, of the dynamic range (RFC 6335 §6). Descriptors, which all exchanges share, may end sooner."""

    def __init__(self, address: str, port: int, stream: Exchange | None = None) -> None:
        self.address = address
        self.port = port
        self._stream = stream

    def send(
        self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]
    ) -> UdpRequest | None:
        try:
            return _Datagram(self, request, deadline, accept, done)
        except OSError as error:
            done(from_error(error))
            return None

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def stream(self) -> Exchange:
        return self._stream or dial(self.address, self.port, stream=True)


class _Datagram:
    """One UDP request in flight. Its port holds the only reference to it."""

    __slots__ = ("_accept", "_done", "_exchange", "_port", "_ports", "_request", "_sent", "deadline")

    def __init__(
        self, exchange: UdpExchange, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]
    ) -> None:
        self.deadline = deadline
        self._exchange = exchange
        self._request = request
        self._accept = accept
        self._done = done
        self._ports = running_ports()
        self._sent = draw_id() + request[2:]
        self._port = self._ports.take(exchange.address, exchange.port, self)
        try:
            self._port.socket.send(self._sent)
        except OSError:
            self._ports.give_back(self._port)
            raise

    def repeat(self) -> None:
        if self._port.user is not self:
            return
        try:
            self._port.socket.send(self._sent)
        except OSError as error:
            if (failure := from_error(error)).cause is not Cause.EXHAUSTED:  # the first may yet be answered
                self._finish(failure)

    def abandon(self) -> None:
        if self._port.user is self:
            self._ports.abandon(self._port)

    def read(self) -> None:
        try:
            datagram = receive(self._port.descriptor)
        except BlockingIOError:
            return
        except OSError as error:
            self._finish(from_error(error))
            return
        if datagram[:2] != self._sent[:2] or not self._accept(reply := self._request[:2] + datagram[2:]):
            return
        self._ports.give_back(self._port)
        if len(reply) > 2 and reply[2] & _TC:
            self._exchange.stream().send(self._request, self.deadline, self._accept, self._streamed)
        else:
            self._done(reply)

    def expire(self) -> None:
        self._finish(_TIMED_OUT)

    def evict(self) -> None:
        self._finish(_EVICTED)

    def _streamed(self, outcome: Outcome) -> None:
        if isinstance(outcome, Failure):
            outcome = Failure(outcome.cause, f"{outcome.detail} (over TCP, after a truncated reply)".lstrip())
        self._done(outcome)

    def _finish(self, failure: Failure) -> None:
        self._ports.give_back(self._port)
        self._done(failure)


def dial(address: str, port: int, *, stream: bool = False) -> Exchange:
    """Returns an unencrypted exchange with a server, as `boundary.exchange.Dial` describes."""
    if not stream:
        return UdpExchange(address, port)
    exchange = tcp_exchange(address, port)
    exchange.hedges = False  # a second connection would be a descriptor that nobody has counted
    exchange.close()  # so that its connection ends with its requests
    return exchange
