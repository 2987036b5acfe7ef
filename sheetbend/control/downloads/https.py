"""One HTTPS download, whole or not at all, within a time and a size.

It uses httpx's transport without its `Client`, which logs each URL with its query, reads the body of a redirect and
inflates gzip whatever their size, and takes a cut gzip stream for a whole one.
"""

import socket
import ssl
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from typing import IO, Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx

from sheetbend.base.ca_files import read_authorities
from sheetbend.config.local import LocalConfig
from sheetbend.policy.lists.sources import BadDownloadError

MOST_REDIRECTS = 10
HEADERS = {"User-Agent": "sheetbend", "Accept-Encoding": "gzip", "Connection": "close"}
INFLATED_BYTES = 65536
CONNECT_SECONDS = 10
"""For each address. Nothing can interrupt this wait, and the next address deserves some of the time."""


class Deadline(NamedTuple):
    at: float
    stop: threading.Event

    @property
    def remaining(self) -> float:
        return 0 if self.stop.is_set() else max(0, self.at - time.monotonic())


def download(url: str, draft: IO[bytes], local: LocalConfig, stop: threading.Event) -> None:
    """Raises BadDownloadError, ConfigError, or the OSError of a write."""
    deadline = Deadline(time.monotonic() + local.download_timeout, stop)
    try:
        with ExitStack() as cleanup:
            _save(_follow(httpx.URL(url), _trust(local), deadline, cleanup), draft, local.download_bytes)
    # ValueError and ImportError come of a proxy that httpx cannot speak to.
    except (BadDownloadError, httpx.HTTPError, httpx.InvalidURL, zlib.error, ValueError, ImportError) as error:
        if not deadline.remaining:
            cause = f"it took longer than download_timeout ({local.download_timeout:g} s)"
            raise BadDownloadError(cause, "download_timeout") from None
        raise error if isinstance(error, BadDownloadError) else BadDownloadError(str(error)) from None


def _trust(local: LocalConfig) -> ssl.SSLContext:
    authorities = read_authorities(local.download_ca_file) if local.download_ca_file else None
    context = ssl.create_default_context(cadata=authorities)
    context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", ssl.Options(0))  # early Python 3.11 sets it
    return context


def _follow(url: httpx.URL, context: ssl.SSLContext, deadline: Deadline, cleanup: ExitStack) -> httpx.Response:
    """The response at the end of the redirects, with its body unread."""
    for _ in range(MOST_REDIRECTS + 1):
        cleanup.close()
        response = _get(url, context, deadline, cleanup)
        if not response.has_redirect_location:
            return response
        url = url.join(response.headers["Location"])
        if url.scheme != "https":
            raise BadDownloadError("it redirects to a URL that is not HTTPS")
    raise BadDownloadError(f"it redirects more than {MOST_REDIRECTS} times")


def _get(url: httpx.URL, context: ssl.SSLContext, deadline: Deadline, cleanup: ExitStack) -> httpx.Response:
    def trace(event: str, details: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            _cut_at(deadline, details["return_value"].get_extra_info("socket"), cleanup)
        elif event.endswith("start_tls.complete"):
            # Only close_notify tells the end of a body with no length from a cut (RFC 9112 §9.8).
            details["return_value"].get_extra_info("socket").suppress_ragged_eofs = False
        elif event.endswith("receive_response_headers.complete"):
            details.clear()  # or the debug log gets them, with the query of a Location

    proxy = None if proxy_bypass(url.netloc.decode()) else getproxies().get("https")
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    transport = cleanup.enter_context(httpx.HTTPTransport(verify=context, proxy=proxy))
    extensions = {"trace": trace, "timeout": {"connect": min(deadline.remaining + 0.001, CONNECT_SECONDS)}}
    request = httpx.Request("GET", url, headers=HEADERS, extensions=extensions)
    return cleanup.enter_context(closing(transport.handle_request(request)))


def _cut_at(deadline: Deadline, connection: socket.socket, cleanup: ExitStack) -> None:
    """httpx's own timeouts start again at each read, so a trickle would never end."""
    duplicate = cleanup.enter_context(connection.dup())  # TLS detaches the original
    done = threading.Event()

    def watch() -> None:
        while deadline.remaining:
            if done.wait(min(deadline.remaining, 0.1)):
                return
        with suppress(OSError):
            duplicate.shutdown(socket.SHUT_RDWR)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    cleanup.callback(watcher.join)
    cleanup.callback(done.set)


def _save(response: httpx.Response, draft: IO[bytes], most: int) -> None:
    if response.status_code != httpx.codes.OK:
        raise BadDownloadError(f"HTTP Error {response.status_code}: {response.reason_phrase}")
    too_large = BadDownloadError(f"it is larger than download_bytes ({most})", "download_bytes")
    if int(response.headers.get("Content-Length", 0)) > most:
        raise too_large
    chunks = response.iter_raw()
    if response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
        chunks = _inflated(chunks)
    try:
        for chunk in chunks:
            if max(draft.tell() + len(chunk), response.num_bytes_downloaded) > most:
                raise too_large
            draft.write(chunk)
    except (httpx.TransportError, EOFError) as error:
        raise BadDownloadError(f"it came incomplete ({error})") from None


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A little at a time. A gzip stream may have several members (RFC 1952 §2.2)."""
    member = None
    for chunk in chunks:
        while chunk:
            if not member or member.eof:
                member = zlib.decompressobj(16 + zlib.MAX_WBITS)
            yield member.decompress(chunk, INFLATED_BYTES)
            chunk = member.unused_data if member.eof else member.unconsumed_tail
    if not member or not member.eof:
        raise EOFError("the gzip stream has no end")
