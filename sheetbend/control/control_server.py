"""The server's end of the control socket, which passes the commands' calls to the control plane."""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from boundary.tasks import Tasks
from sheetbend.base.errors import INTERNAL_ERROR, ConfigError, UserError
from sheetbend.base.unix_socket import unix_address
from sheetbend.config.state_dir import CONTROL_SOCKET

log = logging.getLogger(__name__)


class ControlSocket:
    """Takes the commands' calls, within an `async with`. The caller holds the state directory's lock."""

    def __init__(self, folder: Path, commands: Mapping[str, Any]) -> None:
        self._path = folder / CONTROL_SOCKET
        self.commands: dict[str, Callable[..., Awaitable[object]]] = dict(commands)
        self._connections: set[asyncio.StreamWriter] = set()
        self._tasks = Tasks()
        self._closed = False

    async def __aenter__(self) -> None:
        sock = socket.socket(socket.AF_UNIX)
        try:
            self._path.unlink(missing_ok=True)
            with unix_address(self._path) as address:
                sock.bind(address)
            self._path.chmod(0o600)  # nobody can connect yet, as it does not listen
        except OSError as error:
            sock.close()
            raise UserError(f"cannot make the control socket {self._path}: {error.strerror}") from None
        self._server = await asyncio.start_server(self._accept, sock=sock)

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        with suppress(OSError):
            self._path.unlink()

    async def disconnect(self) -> None:
        """Ends the open connections, and waits for their commands."""
        self._closed = True
        for writer in self._connections:
            writer.transport.abort()
        await self._tasks.finished()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self._closed:
            writer.transport.abort()
            return
        self._connections.add(writer)
        task = self._tasks.spawn(self._serve(reader, writer), "a control connection")
        task.add_done_callback(lambda _: self._connections.remove(writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            command, *arguments = json.loads(await reader.readline())
            work = self.commands[command](*arguments)
        except (OSError, ValueError, TypeError, KeyError):
            reply: dict[str, object] = {"error": "the server does not know this command", "in_config": False}
        else:
            reply = await _outcome(work)
        if writer.is_closing():
            with suppress(OSError):  # after a reset, asyncio may otherwise log that nobody has seen it
                await writer.wait_closed()
        else:
            writer.write(json.dumps(reply).encode() + b"\n")
            writer.close()


async def _outcome(work: Awaitable[object]) -> dict[str, object]:
    try:
        return {"result": await work}
    except UserError as error:
        return {"error": str(error), "in_config": isinstance(error, ConfigError)}
    except Exception:
        log.exception("a control command failed")
        return {"error": INTERNAL_ERROR, "in_config": False}
