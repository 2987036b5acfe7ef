"""Keeps the last good copy of a list URL in the state directory."""

import logging
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import NamedTuple

from resolver.stages.blocking.tally import JUNK, Tally
from sheetbend.base import durable
from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import replacing
from sheetbend.config.local import LocalConfig
from sheetbend.control.downloads.download import BadDownloadError, Download
from sheetbend.node.host import Ask
from sheetbend.policy.lists.sources import ListSource, all_lists, digest_of, digests_file, is_whole, lines_of, new_table

log = logging.getLogger(__name__)

SURELY_A_LIST = 10
"""A download with so many rules is taken for a list, however many other lines it has."""


class DownloadOutcome(NamedTuple):
    changed: bool = False
    error: str = ""
    limit: str = ""
    """The setting that the download ran into, if any."""


def check_downloads(local: LocalConfig) -> None:
    """Checks the CA file and the keys of zone transfers. Raises ConfigError."""
    if local.download_ca_file:
        read_ca_file(local.download_ca_file)
    for source in all_lists(local):
        if source.is_transfer:
            from sheetbend.control.downloads.transfer import read_key

            read_key(str(source.place))


def refresh_copy(
    source: ListSource, copy: Path, local: LocalConfig, stop: Event, addresses: Ask = lambda _: []
) -> DownloadOutcome:
    """Downloads a list, and replaces its copy if it is good. Blocks, until `stop` at the latest.

    `addresses` resolves a host through our own resolver, which is asked before the system's.
    """
    try:
        set_aside_if_damaged(copy)
        return DownloadOutcome(_refresh(source, copy, local, stop, addresses))
    except (OSError, UnicodeError, BadDownloadError, ConfigError) as error:
        return DownloadOutcome(error=str(error) or "it was stopped", limit=getattr(error, "limit", ""))


def set_aside_if_damaged(copy: Path) -> None:
    """Sets a list's copy aside if it differs from what was downloaded. Blocks while it reads the copy."""
    with suppress(OSError):
        try:
            if copy.exists() and not is_whole(copy, digest_of(copy)):
                durable.set_aside(copy, "it differs from what was downloaded")
        except ConfigError as error:
            durable.set_aside(copy, str(error))


def _refresh(source: ListSource, copy: Path, local: LocalConfig, stop: Event, addresses: Ask) -> bool:
    with replacing(copy) as draft:
        download = Download(str(source.place), draft, local, stop, addresses)
        if source.is_transfer:
            from sheetbend.control.downloads.transfer import transfer

            transfer(download, copy)
        else:
            from sheetbend.control.downloads.https import fetch

            fetch(download)
        draft.flush()
        old, new = digest_of(copy) if copy.exists() else "", digest_of(Path(draft.name))
        if new != old:
            tally = _check(source, Path(draft.name), local, stop)
        with replacing(digests_file(copy)) as digests:  # the old one too, in case we end before the copy is replaced
            digests.write(f"{new}\n{old}\n".encode())
    for damaged in copy.parent.glob(f"{copy.name}*{durable.SUFFIX}"):
        damaged.unlink(missing_ok=True)
    if new != old:
        log.info("downloaded %s", tally)
    return new != old


def _check(source: ListSource, draft: Path, local: LocalConfig, stop: Event) -> Tally:
    tally = source.read(takewhile(lambda _: not stop.is_set(), lines_of(draft)), new_table([draft]), local.ttl)
    if stop.is_set():
        raise InterruptedError
    if _is_no_list(tally):
        raise BadDownloadError(f"it is not a list ({tally.loaded} rules, {tally.skipped[JUNK]} lines of junk)")
    return tally


def _is_no_list(tally: Tally) -> bool:
    """Returns whether a download is something else, such as an error page, in which a few lines may look like names."""
    if tally.apex:  # with its SOA record it is a policy zone, even if that is empty
        return False
    return not tally.loaded or (tally.loaded < SURELY_A_LIST and tally.skipped[JUNK] >= max(tally.loaded, 2))
