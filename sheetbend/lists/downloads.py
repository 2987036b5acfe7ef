"""Keeps the last good copy of each list URL in the state directory."""

import filecmp
import logging
import os
import time
from collections import Counter
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from resolver.stages.blocking.tally import JUNK, Tally
from sheetbend.authorities import read_authorities
from sheetbend.config.local import LocalConfig
from sheetbend.errors import ConfigError
from sheetbend.files import replacing
from sheetbend.lists.sources import BadDownloadError, ListSource, all_lists, lines_of, new_table

if TYPE_CHECKING:
    from sheetbend.config.schema import Config

log = logging.getLogger(__name__)

FIRST_RETRY = 15
"""Seconds. The pause doubles with each failure, up to the last."""
LAST_RETRY = 3600
SURELY_A_LIST = 10
"""Rules. With as many, any number of other lines is skipped."""

Retries = dict[Path, tuple[float, float]]
"""For each copy whose download failed: when, and how long to wait from then."""


def prepare_downloads(local: LocalConfig) -> None:
    """Checks the CA file, and imports the client while we still have the privileges to. Raises ConfigError."""
    if local.download_ca_file:
        read_authorities(local.download_ca_file)
    if any(isinstance(source.place, str) for source in all_lists(local)):
        import_module("sheetbend.lists.https")
        import_module("httpcore")  # httpx would, at its first request


def refresh_lists(
    config: "Config", limits: Counter[str], retries: Retries | None = None, stop: Event | None = None
) -> bool:
    """Downloads the lists that are due, and says whether any changed. Blocks, until `stop` at the latest.

    A failure is logged, and noted in `retries`.
    """
    retries, stop = {} if retries is None else retries, stop or Event()
    changed = False
    for source, copy in _copies(config):
        if stop.is_set() or _wait(copy, config.local, retries) > 0:
            continue
        try:
            changed |= _refresh(source, copy, config.local, stop)
            retries.pop(copy, None)
        except (OSError, BadDownloadError, ConfigError) as error:
            if stop.is_set():
                break
            pause = min(2 * retries[copy][1], LAST_RETRY) if copy in retries else FIRST_RETRY
            retries[copy] = time.monotonic(), pause
            outcome = "the last good copy stays in use" if os.access(copy, os.R_OK) else "there is no copy to use yet"
            if isinstance(error, BadDownloadError) and error.limit:
                limits[error.limit] += 1
            log.warning("cannot refresh %s: %r; %s", source.label, str(error), outcome)
    return changed


def next_refresh(config: "Config", retries: Retries | None = None) -> float | None:
    """Seconds until a list is due; None if no list is a URL."""
    return min((_wait(copy, config.local, retries or {}) for _, copy in _copies(config)), default=None)


def _copies(config: "Config") -> list[tuple[ListSource, Path]]:
    urls = (source for source in all_lists(config.local) if isinstance(source.place, str))
    return [(source, source.path(config.state_dir)) for source in urls]


def _wait(copy: Path, local: LocalConfig, retries: Retries) -> float:
    if copy in retries:
        failed, pause = retries[copy]
        return max(0, failed + min(pause, local.refresh) - time.monotonic())
    try:
        age = time.time() - copy.stat().st_mtime
    except OSError:
        return 0
    return max(0, local.refresh - abs(age))  # a clock that was set back must not put the refresh off


def _refresh(source: ListSource, copy: Path, local: LocalConfig, stop: Event) -> bool:
    from sheetbend.lists.https import download

    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(copy) as draft:
        download(str(source.place), draft, local, stop)
        draft.flush()
        if copy.exists() and filecmp.cmp(draft.name, copy, shallow=False):
            return False
        lines = lines_of(Path(draft.name))
        tally = source.read(takewhile(lambda _: not stop.is_set(), lines), new_table([Path(draft.name)]), local.ttl)
        if stop.is_set():
            raise InterruptedError
        if _is_no_list(tally):
            raise BadDownloadError(f"it is not a list ({tally.loaded} rules, {tally.skipped[JUNK]} lines of junk)")
    log.info("downloaded %s", tally)
    return True


def _is_no_list(tally: Tally) -> bool:
    """Such as an error page that came with status 200. A few of its lines may look like names, but not many."""
    junk = tally.skipped[JUNK]
    if not tally.loaded:
        return bool(junk or not tally.apex)  # a policy zone with its SOA record may be empty
    return tally.loaded < SURELY_A_LIST and junk >= max(tally.loaded, 2)
