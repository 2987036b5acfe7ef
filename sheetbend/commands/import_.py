"""`sheetbend import`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from sheetbend.base.errors import UserError, without_passwords
from sheetbend.base.files import refuse_links, replacing
from sheetbend.commands import init
from sheetbend.commands.command import Command, printable
from sheetbend.config import store_file
from sheetbend.config.state_dir import SERVICE_FOLDER, SERVICE_STATE, configured_state_dir
from sheetbend.config.stored import CONFIGURING, Stored
from sheetbend.control.settings.offline import edit_stopped
from sheetbend.importing.adguard import read_adguard
from sheetbend.importing.pihole import read_pihole
from sheetbend.importing.placing import place
from sheetbend.importing.takeover import Takeover
from sheetbend.policy.lists.sources import ListSource, digests_file

READERS = {"pihole": read_pihole, "adguard": read_adguard}
SPELLINGS = {"pi-hole": "pihole", "adguardhome": "adguard", "adguard-home": "adguard"}


def run_import(command: Command) -> None:
    command.epilog = "It only reads the other program's files, which may go on running. It lists what it cannot take."
    add = command.add_argument
    add("program", type=lambda word: SPELLINGS.get(word.lower(), word.lower()), choices=READERS)
    add("source", type=Path, metavar="PATH", help="Pi-hole's folder, such as /etc/pihole, or AdGuardHome.yaml")
    add(
        "--systemd", type=Path, nargs="?", const=init.UNITS, metavar="FOLDER", help="also write the units, as init does"
    )
    add("--force", action="store_true", help="replace the files and settings of an earlier import")
    args = command.parse(config=init.CONFIG_HELP)
    file = init.config_path(args)
    is_service = args.systemd == init.UNITS or file.absolute().parent == SERVICE_FOLDER
    state_dir = str(SERVICE_STATE) if is_service else f"{file.stem}-state"
    if "SHEETBEND_STATE_DIR" in os.environ:
        state_dir = str(configured_state_dir(None))
    folder = file.parent / state_dir
    try:
        taken = READERS[args.program](args.source)
        text, config, lists, stored = place(taken, file, state_dir)
        texts = {path: "".join(lines()) for path, lines in lists.items()} | init.with_units(file, text, args.systemd)
        init.refuse_existing([*texts, folder / store_file.FILE], args.force)
        # The store comes first, as a running server refuses it.
        stopped = config.model_copy(update={"state_dir": folder.absolute()})
        edit_stopped(stopped, lambda _: stored, f"imported from {taken.program}")
        for entry in stored.lists:
            if entry.enabled and entry.url in taken.copies:
                _write_copy(ListSource(entry.kind, entry.url), folder, taken.copies[entry.url]())
    except OSError as error:
        raise UserError(f"{error.filename or folder}: {error.strerror}") from None
    init.write_files(texts)
    for line in _report(taken, stored):
        print(printable(line).encode(encoding := sys.stdout.encoding, "replace").decode(encoding))
    init.print_how_to_start(file, args.systemd, needs_root=taken.port < 1024, has_console=True)


def _write_copy(source: ListSource, folder: Path, lines: Iterable[str]) -> None:
    """Stores a list's copy, so that it blocks from the first query and need not wait for a download."""
    refuse_links((copy := source.path(folder)).parent, folder)
    digests_file(copy).unlink(missing_ok=True)
    with replacing(copy, owner=folder.stat().st_uid) as file:
        file.writelines(map(str.encode, lines))


def _report(taken: Takeover, stored: Stored) -> list[str]:
    sizes = {kind: len(stored.of(kind)) for kind in ("rules", *CONFIGURING)}
    counts = (f"{size} {kind[:-1] if size == 1 else kind}" for kind, size in sizes.items())
    lines = [f"Took over from {taken.program}: {', '.join(counts).replace('forward', 'forwarded zone')}"]
    if waiting := sum(entry.enabled and entry.url not in taken.copies for entry in stored.lists):
        taken.changed.append(f"{waiting} of the lists had no copy, and will block once the server has downloaded them")
    left = [*taken.left, "the past queries and the password: the console has a link that signs you in"]
    for heading, items in ("Different here:", taken.changed), ("Not taken over:", left):
        lines += [heading, *(f"  - {without_passwords(item)}" for item in dict.fromkeys(items))] if items else []
    return lines
