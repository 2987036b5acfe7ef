"""The routes under /api/ for backups. They leave out the user's own files, in both directions."""

import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import IO

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.control.backup.archive import MIB, Archive
from sheetbend.control.backup.saving import Backup
from sheetbend.control.plane import ControlPlane

UPLOAD_BYTES = 256 * MIB
IN_MEMORY_BYTES = 16 * MIB
"""A smaller backup needs no room on the disk, which may be full just when one is wanted."""


def routes(plane: ControlPlane) -> list[Route]:
    def scratch() -> IO[bytes]:
        return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(plane.config.state_dir))

    def write(file: IO[bytes]) -> None:
        with Backup(file) as backup:
            backup.add_state(plane.config.state_dir, plane.settings.stored)

    async def backup(_: Request) -> Response:
        with ExitStack() as undo:
            file = undo.enter_context(scratch())
            try:
                await in_thread(lambda: write(file))
            except OSError as error:
                raise UserError(f"cannot make the backup: {error.strerror}") from None
            undo.pop_all()
        name = time.strftime("sheetbend-%F.zip")
        headers = {"content-disposition": f'attachment; filename="{name}"', "content-length": str(file.tell())}
        return StreamingResponse(_chunks(file), media_type="application/zip", headers=headers)

    async def restore(request: Request) -> Response:
        with scratch() as file:
            await _receive(request, file)
            return JSONResponse(await plane.restore(await in_thread(lambda: Archive(file, "the file"))))

    return [Route("/backup", backup), Route("/restore", restore, methods=["POST"])]


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(65536):
            yield chunk


async def _receive(request: Request, file: IO[bytes]) -> None:
    try:
        async for chunk in request.stream():
            if max(file.tell() + len(chunk), int(request.headers.get("content-length", 0))) > UPLOAD_BYTES:
                raise UserError(f"the console takes at most {UPLOAD_BYTES // MIB} MiB; use `sheetbend restore`")
            file.write(chunk)
    except ClientDisconnect:
        raise UserError("the upload was cut short") from None
    except OSError as error:
        raise UserError(f"cannot store the upload: {error.strerror}") from None
