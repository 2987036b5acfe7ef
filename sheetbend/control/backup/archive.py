"""The backup's file format, and reading a file that may be damaged or hostile."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, cast

from cryptography import x509

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.config import store_file
from sheetbend.config.stored import MOST, Stored
from sheetbend.control.tls.credentials import from_pem

FORMAT = 1
MANIFEST = "sheetbend-backup.json"
STATE, CONFIG = "state/", "config/"
"""The folders of the archive: one for the state directory, and one for the folder of the configuration file."""

MIB = 2**20
KEYS = r"ca\.pem|(ca|server)-key\.pem|acme-1/[0-9a-f]{16}/(account-key|certificate)\.pem"
LIST_COPIES = r"lists/[0-9a-f]{32}\.v1"
STATE_FILES = {
    r"settings\.json": 32 * MIB,
    KEYS: MIB,
    r"admin-token|root-keys\.json": MIB,
    r"timeline\.json": 32 * MIB,
    LIST_COPIES: 1024 * MIB,
    r"history\.sqlite": 65536 * MIB,
}
"""The only files of the state directory that a backup can have, each with its largest size."""
LARGEST_USER_FILE = 1024 * MIB
MOST_FILES = 2000
MOST_GROWTH, FREE_GROWTH = 100, 32 * MIB
"""The contents may be 100 times as large as the archive, plus 32 MiB. Real backups stay far below that."""


def largest_size(member: str) -> int:
    """Returns the size limit of the archive's member, or -1 if no backup can have one of that name."""
    if member.startswith(STATE):
        return next((size for form, size in STATE_FILES.items() if re.fullmatch(form, member[len(STATE) :])), -1)
    if member.isprintable() and re.fullmatch(r"config(/[^./\\][^/\\]{0,200}){1,8}", member):  # no "..", nothing hidden
        return LARGEST_USER_FILE
    return MIB if member == MANIFEST else -1


class _ShortReads:
    """A file that refuses large reads. zipfile would else parse millions of entries before we could count them."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell, self.seekable = file, file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if size > 2 * MIB:
            raise ValueError("its table of contents is too large")
        return self._file.read(size)


class Archive:
    """A backup that has been checked from end to end. The constructor blocks, and raises UserError."""

    def __init__(self, file: IO[bytes], label: str) -> None:
        self.label = label
        try:
            size = file.seek(0, io.SEEK_END)
            self._zip = zipfile.ZipFile(cast(IO[bytes], _ShortReads(file)))
            self.members = self._zip.namelist()
            self._check_members(size)
            self.config_name = self._read_manifest()
            """The name of the configuration file among `config/`, or empty if the backup has none."""
            for member in self.members:
                for _ in self.chunks(member):  # reading to the end compares the checksum
                    pass
            self._check_keys()
            self.stored = self._read_settings()
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, OverflowError):
            raise UserError(f"{label} is damaged, or is not a backup of sheetbend") from None
        except (ValueError, ConfigError) as error:
            raise UserError(f"{label} cannot be restored: {str(error).splitlines()[0][:200]}") from None

    def below(self, folder: str, form: str = ".*") -> list[str]:
        """Returns the paths of the files in one of the archive's folders that have this form."""
        paths = (member.removeprefix(folder) for member in self.members if member.startswith(folder))
        return [path for path in paths if re.fullmatch(form, path)]

    def chunks(self, member: str) -> Iterator[bytes]:
        with self._zip.open(member) as source:
            yield from iter(lambda: source.read(MIB), b"")

    def read(self, member: str) -> bytes:
        return b"".join(self.chunks(member))

    def _check_members(self, size: int) -> None:
        entries = self._zip.infolist()
        if MANIFEST not in self.members or len(set(self.members)) != len(entries) or len(entries) > MOST_FILES:
            raise zipfile.BadZipFile
        if sum(entry.file_size for entry in entries) > MOST_GROWTH * size + FREE_GROWTH:
            raise ValueError("it would unpack to far more than any backup of its size")
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise zipfile.BadZipFile

    def _read_manifest(self) -> str:
        """Checks the manifest, and returns the configuration file's name.

        The version is checked before the files' names, since a later format may have other files.
        """
        if self._zip.getinfo(MANIFEST).file_size > largest_size(MANIFEST):
            raise zipfile.BadZipFile
        manifest = json.loads(self.read(MANIFEST))
        if not isinstance(manifest, dict) or type(version := manifest.get("format")) is not int or version < 1:
            raise zipfile.BadZipFile
        if version > FORMAT:
            raise ValueError(f"it has format {version}, which needs a later sheetbend")
        for entry in self._zip.infolist():
            if entry.file_size > (largest := largest_size(entry.filename)):
                raise ValueError(f"{entry.filename!r} {'has no place in a backup' if largest < 0 else 'is too large'}")
        name = str(manifest.get("config") or "")
        if manifest.get("files") != self.members[:-1] or STATE + store_file.FILE not in self.members:
            raise zipfile.BadZipFile
        if name and ("/" in name or CONFIG + name not in self.members):
            raise zipfile.BadZipFile
        return name

    def _check_keys(self) -> None:
        """Checks that the keys can be read.

        A damaged CA would replace a good one, and be set aside at the next start.
        """
        for path in self.below(STATE, r"(ca|server)-key\.pem|.*/certificate\.pem"):
            from_pem(pem := self.read(STATE + path), pem, path, path)
        for path in self.below(STATE, r"ca\.pem"):
            x509.load_pem_x509_certificate(self.read(STATE + path))

    def _read_settings(self) -> Stored:
        """Reads the stored settings, without their record of changes.

        It counts them first, to refuse millions quickly.
        """
        document = json.loads(self.read(STATE + store_file.FILE))
        if not isinstance(document, dict):
            raise zipfile.BadZipFile
        for kind, most in MOST.items():
            if isinstance(entries := document.get(kind), list) and len(entries) > most:
                raise ValueError(f"it has more than {most} {kind}")
        stored = store_file.parse(json.dumps(document | {"changes": []}, ensure_ascii=False).encode())
        for kind in MOST:
            if len({entry.key for entry in stored.of(kind)}) < len(stored.of(kind)):
                raise ValueError(f"one of its {kind} is there twice")
        return stored
