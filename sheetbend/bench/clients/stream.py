"""A session on TCP, plain or in TLS. TLS runs over memory BIOs, so that we can still read after closing our side."""

import asyncio
import socket
import ssl
import struct
from abc import abstractmethod
from contextlib import suppress
from typing import cast

from sheetbend.bench.clients.base import CLOSED, Client, Outcome, cause_of
from sheetbend.bench.clients.trust import Tickets, server_name
from sheetbend.bench.plan import Ending, Target

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class StreamClient(Client, asyncio.Protocol):
    def __init__(
        self, target: Target, outcome: Outcome, context: ssl.SSLContext | None, tickets: Tickets[ssl.SSLSession]
    ) -> None:
        super().__init__(target, outcome)
        self._transport: asyncio.Transport | None = None
        self._writable = True
        self._secured = False
        self._tickets = tickets
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = None
        if context:
            self._tls = context.wrap_bio(self._incoming, self._outgoing, False, server_name(target), tickets.take())

    @abstractmethod
    def _begin(self) -> None:
        """The stream is ready for the protocol above."""

    @abstractmethod
    def _receive(self, data: bytes) -> None: ...

    @abstractmethod
    def _output(self) -> bytes:
        """Takes what is queued for the server."""

    def flush(self) -> None:
        self._write(self._output())

    def close(self) -> None:
        self._write(self._output(), close_notify=True)
        if self._transport:
            self._transport.close()
        self._keep_ticket()

    def abort(self) -> None:
        if self._transport and not self._transport.is_closing():
            with suppress(OSError):
                self._transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE
                )
            self._transport.abort()

    async def _connect(self) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self, self.target.address, self.target.endpoint.port)

    def _signal(self, ending: Ending) -> None:
        assert self._transport
        self._write(self._output(), close_notify=ending is Ending.CLOSE_NOTIFY)
        if ending is Ending.HALF_CLOSE and not self._transport.is_closing():
            self._writable = False
            with suppress(OSError):  # a reset that is already here reports itself through connection_lost
                self._transport.write_eof()
        elif ending is Ending.ABORT:
            # uvloop holds writes until the end of this turn of the loop, and the queries must leave before the RST.
            self._writable = False
            asyncio.get_running_loop().call_later(0.001, self.abort)

    def _write(self, data: bytes, close_notify: bool = False) -> None:
        if not self._writable or not self._transport or self._transport.is_closing():
            return
        if self._tls:
            with suppress(ssl.SSLError):  # `unwrap` raises until the server's close_notify is here
                if data:
                    self._tls.write(data)
                if close_notify:
                    self._writable = False
                    self._tls.unwrap()
            data = self._outgoing.read()
        if data:
            self._transport.write(data)

    def _keep_ticket(self) -> None:
        if self._tls and self._tickets.wanted:
            session = self._tls.session
            if session and (session.has_ticket or self._tls.version() == "TLSv1.2"):
                self._tickets.keep(session)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._tls:
            self.data_received(b"")
        else:
            self._begin()
            self.flush()

    def data_received(self, data: bytes) -> None:
        if self._tls:
            self._incoming.write(data)
            self._decrypt(self._tls)
        else:
            self._receive(data)
        self.on_read()
        self.flush()

    def _decrypt(self, tls: ssl.SSLObject) -> None:
        try:
            if not self._secured:
                tls.do_handshake()
                self._secured = True
                self.resumed = bool(tls.session_reused)
                self._begin()
            while self._incoming.pending:
                if not (data := tls.read(16_384)):  # the largest record
                    raise ssl.SSLZeroReturnError
                self._receive(data)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._fail(CLOSED)
        except ssl.SSLError as error:
            self._fail(cause_of(error))

    def connection_lost(self, error: Exception | None) -> None:
        self._fail(cause_of(error) if error else CLOSED)
