"""Keeps the last good copy of a list URL in the state directory."""

import filecmp
import logging
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import NamedTuple

from resolver.stages.blocking.tally import JUNK, Tally
from sheetbend.base.ca_files import read_authorities
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import replacing
from sheetbend.config.local import LocalConfig
from sheetbend.policy.lists.sources import BadDownloadError, ListSource, all_lists, lines_of, new_table

log = logging.getLogger(__name__)

SURELY_A_LIST = 10
"""Rules. With as many, any number of other lines is skipped."""


class Outcome(NamedTuple):
    changed: bool = False
    error: str = ""
    limit: str = ""
    """The setting that the download ran into, if any."""


def prepare_downloads(local: LocalConfig) -> None:
    """Checks the CA file and the keys, and imports the clients while we have the privileges to. Raises ConfigError."""
    if local.download_ca_file:
        read_authorities(local.download_ca_file)
    for source in all_lists(local):
        if source.is_transfer:
            import_module("sheetbend.control.downloads.transfer").read_key(source.place)
        elif isinstance(source.place, str):
            import_module("sheetbend.control.downloads.https")
            import_module("httpcore")  # httpx would, at its first request


def refresh_copy(source: ListSource, copy: Path, local: LocalConfig, stop: Event) -> Outcome:
    """Blocks, until `stop` at the latest."""
    try:
        return Outcome(_refresh(source, copy, local, stop))
    except (OSError, UnicodeError, BadDownloadError, ConfigError) as error:
        return Outcome(error=str(error) or "it was stopped", limit=getattr(error, "limit", ""))


def _refresh(source: ListSource, copy: Path, local: LocalConfig, stop: Event) -> bool:
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(copy) as draft:
        if source.is_transfer:
            from sheetbend.control.downloads.transfer import transfer

            transfer(str(source.place), copy, draft, local, stop)
        else:
            from sheetbend.control.downloads.https import download

            download(str(source.place), draft, local, stop)
        draft.flush()
        if copy.exists() and filecmp.cmp(draft.name, copy, shallow=False):
            return False
        lines = takewhile(lambda _: not stop.is_set(), lines_of(Path(draft.name)))
        tally = source.read(lines, new_table([Path(draft.name)]), local.ttl)
        if stop.is_set():
            raise InterruptedError
        if _is_no_list(tally):
            raise BadDownloadError(f"it is not a list ({tally.loaded} rules, {tally.skipped[JUNK]} lines of junk)")
    log.info("downloaded %s", tally)
    return True


def _is_no_list(tally: Tally) -> bool:
    """Such as an error page that came with status 200. A few of its lines may look like names, but not many."""
    if tally.apex:  # with its SOA record it is a policy zone, even if that is empty
        return False
    return not tally.loaded or (tally.loaded < SURELY_A_LIST and tally.skipped[JUNK] >= max(tally.loaded, 2))
