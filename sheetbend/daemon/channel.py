"""Messages between the supervisor and a child. They are pickled: both ends are this program, on a socket pair."""

import asyncio
import pickle
import socket
from typing import Any, Self


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, sock: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=sock))

    @property
    def unsent(self) -> int:
        return self._writer.transport.get_write_buffer_size()

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(4) + data)

    async def receive(self) -> Any:
        """None once the other process has gone."""
        try:
            length = int.from_bytes(await self._reader.readexactly(4))
            return pickle.loads(await self._reader.readexactly(length))
        except (EOFError, OSError):
            return None

    async def sent(self) -> None:
        self._writer.transport.set_write_buffer_limits(0)
        await self._writer.drain()

    def close(self) -> None:
        self._writer.close()
