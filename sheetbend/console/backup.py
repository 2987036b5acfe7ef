"""The console's backups. They leave out the user's own files, both when they are made and when they are restored."""

import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import IO

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.control.backup.archive import MIB, Archive
from sheetbend.control.backup.saving import Backup
from sheetbend.control.plane import ControlPlane

UPLOAD_BYTES = 256 * MIB
IN_MEMORY_BYTES = 16 * MIB
"""A smaller backup needs no room on the disk, which may be full just when one is wanted."""


async def download(plane: ControlPlane) -> Response:
    def write() -> None:
        with Backup(file) as backup:
            backup.add_state(plane.config.state_dir, plane.settings.stored)

    async def chunks() -> AsyncIterator[bytes]:
        with file:
            file.seek(0)
            while chunk := file.read(65536):
                yield chunk

    with ExitStack() as undo:
        file = undo.enter_context(_scratch(plane))
        try:
            await in_thread(write)
        except OSError as error:
            raise UserError(f"cannot make the backup: {error.strerror}") from None
        undo.pop_all()
    name = time.strftime("sheetbend-%F.zip")
    headers = {"content-disposition": f'attachment; filename="{name}"', "content-length": str(file.tell())}
    return StreamingResponse(chunks(), media_type="application/zip", headers=headers)


async def restore(plane: ControlPlane, request: Request) -> object:
    with _scratch(plane) as file:
        try:
            async for chunk in request.stream():
                if max(file.tell() + len(chunk), int(request.headers.get("content-length", 0))) > UPLOAD_BYTES:
                    raise UserError(f"the console takes at most {UPLOAD_BYTES // MIB} MiB; use `sheetbend restore`")
                file.write(chunk)
        except ClientDisconnect:
            raise UserError("the upload was cut short") from None
        except OSError as error:
            raise UserError(f"cannot store the upload: {error.strerror}") from None
        return await plane.restore(await in_thread(lambda: Archive(file, "the file")))


def _scratch(plane: ControlPlane) -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(plane.config.state_dir))
