"""The one protocol between this program and each of its child processes.

Each end has an object, its target. A message names a function, which the other end calls with its own target as the
first argument. So `channel.call(Node.flush, name, now)` flushes the node in the child, and the type checker sees the
call. Messages are pickled, which is safe because both ends are this program, joined by a socket pair.
"""

import asyncio
import inspect
import pickle
import socket
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from sheetbend.base.errors import INTERNAL_ERROR, UserError

P = ParamSpec("P")
T = TypeVar("T")

Spawn = Callable[[Coroutine[Any, Any, None], str], object]
"""Starts a task, and deals with its failure."""


class ChannelClosedError(Exception):
    """The other process ended before it replied."""


class _RemoteCall(NamedTuple):
    serial: int | None
    """Matches the reply to the call. It is None if the caller wants no reply."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class _Reply(NamedTuple):
    serial: int | None
    value: Any = None
    error: UserError | None = None


def _frame(message: _RemoteCall | _Reply) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(4) + data


class Channel:
    """One end of a channel, in a process with an event loop. Calls get their replies while `serve` runs."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._serials = count()
        self._replies: dict[int | None, asyncio.Future[Any]] = {}
        self._closed = False

    @classmethod
    async def over(cls, sock: socket.socket) -> Self:
        """Takes over one socket of a pair."""
        return cls(*await asyncio.open_unix_connection(sock=sock))

    @property
    def unsent(self) -> int:
        """The number of bytes that wait for the other process to read them."""
        return self._writer.transport.get_write_buffer_size()

    def call(
        self, function: Callable[Concatenate[Any, P], Awaitable[T] | T], /, *arguments: P.args, **_: P.kwargs
    ) -> asyncio.Future[T]:
        """Sends the call at once. The future has its result, its UserError, or ChannelClosedError."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._closed:
            reply.set_exception(ChannelClosedError())
        else:
            self._replies[serial := next(self._serials)] = reply
            self._send(_RemoteCall(serial, function, arguments))
        return reply

    def notify(self, function: Callable[Concatenate[Any, P], None], /, *arguments: P.args, **_: P.kwargs) -> None:
        """Sends a call that gets no reply. The other end makes it before it reads the next message."""
        self._send(_RemoteCall(None, function, arguments))

    async def serve(self, target: object, spawn: Spawn) -> None:
        """Makes the other end's calls on `target`, until that end closes."""
        try:
            while message := await self._receive():
                match message:
                    case _RemoteCall(None, function, arguments):
                        function(target, *arguments)
                    case _RemoteCall():
                        spawn(self._answer(target, message), message.function.__name__)
                    case _Reply(serial, value, error) if not (reply := self._replies.pop(serial)).done():
                        reply.set_exception(error) if error else reply.set_result(value)
        finally:
            self._closed = True
            self._writer.close()
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_exception(ChannelClosedError())
        with suppress(OSError):  # after a reset, asyncio may otherwise log that nobody has seen it
            await self._writer.wait_closed()

    async def sent(self) -> None:
        """Waits until the operating system has taken all that was sent."""
        self._writer.transport.set_write_buffer_limits(0)
        await self._writer.drain()

    def _send(self, message: _RemoteCall | _Reply) -> None:
        if not self._writer.is_closing():
            self._writer.write(_frame(message))

    async def _receive(self) -> Any:
        try:
            return pickle.loads(await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(4))))
        except (EOFError, OSError):
            return None

    async def _answer(self, target: object, call: _RemoteCall) -> None:
        reply = _Reply(call.serial, error=UserError(INTERNAL_ERROR))
        try:
            value = call.function(target, *call.arguments)
            reply = _Reply(call.serial, await value if inspect.isawaitable(value) else value)
        except UserError as error:
            reply = _Reply(call.serial, error=error)
        finally:
            self._send(reply)


class BlockingChannel:
    """One end of a channel, in a child that does one blocking job. The job gets this object, to call the parent."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)
        self._socket, self._file = sock, sock.makefile("rb")

    def serve_one(self, before_reply: Callable[[], object]) -> None:
        """Makes the parent's one call, and replies. Raises ChannelClosedError if the parent has ended."""
        call = self._receive()
        try:
            reply = _Reply(call.serial, call.function(self, *call.arguments))
        except UserError as error:
            reply = _Reply(call.serial, error=error)
        before_reply()
        self._send(reply)

    def call(self, function: Callable[Concatenate[Any, P], Awaitable[T]], /, *arguments: P.args, **_: P.kwargs) -> T:
        """Calls the function on the parent's target, and waits for the result."""
        self._send(_RemoteCall(0, function, arguments))
        if (reply := self._receive()).error:
            raise reply.error
        value: T = reply.value
        return value

    def _send(self, message: _RemoteCall | _Reply) -> None:
        try:
            self._socket.sendall(_frame(message))
        except ConnectionError:
            raise ChannelClosedError from None

    def _receive(self) -> Any:
        try:
            return pickle.loads(self._file.read(int.from_bytes(self._file.read(4))))
        except (EOFError, ConnectionError):
            raise ChannelClosedError from None
