"""Keeps the last good copy of each list URL in the state directory."""

import filecmp
import http.client
import logging
import ssl
import time
import urllib.error
import urllib.request
from collections import Counter
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from resolver.local.records import DataError
from resolver.local.rules import RuleTable
from resolver.local.tally import JUNK
from sheetbend.authorities import read_authorities
from sheetbend.config.local import LocalConfig
from sheetbend.errors import ConfigError
from sheetbend.files import replacing
from sheetbend.wiring.local_files import ListSource, all_lists, lines_of

if TYPE_CHECKING:
    from sheetbend.config.schema import Config

log = logging.getLogger(__name__)

FIRST_RETRY = 15
"""Seconds. The pause doubles with each failure, up to the last."""
LAST_RETRY = 3600

_retries: dict[Path, tuple[float, float]] = {}
"""For each copy whose download failed: when, and how long to wait from then."""


class BadDownloadError(Exception):
    pass


class TooLargeError(BadDownloadError):
    pass


def refresh_lists(config: "Config", limits: Counter[str]) -> bool:
    """Downloads the lists that are due, and says whether any changed. Blocks; a failure is logged."""
    changed = False
    for source, copy in _copies(config):
        if _wait(copy, config.local) > 0:
            continue
        try:
            changed |= _refresh(source, copy, config.local)
            _retries.pop(copy, None)
        except (OSError, ValueError, http.client.HTTPException, BadDownloadError, DataError, ConfigError) as error:
            pause = min(2 * _retries[copy][1], LAST_RETRY) if copy in _retries else FIRST_RETRY
            _retries[copy] = time.monotonic(), pause
            outcome = "the last good copy stays in use" if copy.exists() else "there is no copy to use yet"
            cause = error.reason if type(error) is urllib.error.URLError else error
            if isinstance(cause, TimeoutError):
                limits["download_timeout"] += 1
                cause = f"it took longer than download_timeout ({config.local.download_timeout:g} s)"
            elif isinstance(cause, TooLargeError):
                limits["download_bytes"] += 1
            log.warning("cannot refresh %s: %r; %s", source.label, str(cause), outcome)
    return changed


def next_refresh(config: "Config") -> float | None:
    """Seconds until a list is due; None if no list is a URL."""
    return min((_wait(copy, config.local) for _, copy in _copies(config)), default=None)


def trust(local: LocalConfig) -> ssl.SSLContext:
    """Raises ConfigError."""
    return ssl.create_default_context(
        cadata=read_authorities(local.download_ca_file) if local.download_ca_file else None
    )


def _copies(config: "Config") -> list[tuple[ListSource, Path]]:
    urls = (source for source in all_lists(config.local) if isinstance(source.place, str))
    return [(source, source.path(config.state_dir)) for source in urls]


def _wait(copy: Path, local: LocalConfig) -> float:
    if copy in _retries:
        failed, pause = _retries[copy]
        return max(0, failed + min(pause, local.refresh) - time.monotonic())
    try:
        age = time.time() - copy.stat().st_mtime
    except OSError:
        return 0
    return max(0, local.refresh - abs(age))  # a clock that was set back must not put the refresh off


def _refresh(source: ListSource, copy: Path, local: LocalConfig) -> bool:
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(copy) as draft:
        _download(str(source.place), draft, local)
        draft.flush()
        if copy.exists() and filecmp.cmp(draft.name, copy, shallow=False):
            return False
        lines = lines_of(Path(draft.name), strict=source.kind == "rpz")
        tally = source.read(lines, RuleTable(draft.tell()), local.ttl)
        if tally.loaded <= tally.skipped[JUNK]:  # such as an error page that came with status 200
            raise BadDownloadError(f"it is not a list ({tally.loaded} rules, {tally.skipped[JUNK]} lines of junk)")
    log.info("downloaded %s", tally)
    return True


def _download(url: str, draft: IO[bytes], local: LocalConfig) -> None:
    deadline = time.monotonic() + local.download_timeout
    request = urllib.request.Request(url, headers={"User-Agent": "sheetbend"})
    with _opener(trust(local), deadline).open(request) as response:
        announced = response.length or 0
        while max(announced, draft.tell()) <= local.download_bytes and (chunk := response.read(65536)):
            draft.write(chunk)
        if max(announced, draft.tell()) > local.download_bytes:
            raise TooLargeError(f"it is larger than download_bytes ({local.download_bytes})")
        if response.status != 200 or draft.tell() < announced:
            raise BadDownloadError("it came incomplete")


def _opener(context: ssl.SSLContext, deadline: float) -> urllib.request.OpenerDirector:
    """Speaks HTTPS only. urllib's own timeout starts again at each read, so a trickle would never end."""

    def remaining() -> float:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    class Socket(ssl.SSLSocket):
        def read(self, *args: Any, **keywords: Any) -> bytes:
            self.settimeout(remaining())
            return super().read(*args, **keywords)

    class Https(urllib.request.HTTPSHandler):
        def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
            request.timeout = remaining()
            return super().https_open(request)

    class Redirects(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, req: Any, fp: IO[bytes], code: int, msg: str, headers: Any, newurl: str) -> Any:
            fp.close()  # or urllib reads the body, whatever its size
            if not newurl.lower().startswith("https://"):
                raise BadDownloadError("it redirects to a URL that is not HTTPS")
            return super().redirect_request(req, fp, code, msg, headers, newurl)

    context.sslsocket_class = Socket
    return urllib.request.build_opener(Https(context=context), Redirects)
