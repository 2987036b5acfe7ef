"""One HTTPS download, whole or not at all, within a time and a size.

It uses urllib3's connections and none of the layers above them. Those log each URL with its query, which may hold a
key, start their timeouts again at each read, and take a cut gzip stream for a whole one.
"""

import http.client
import os
import socket
import ssl
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

from urllib3.connection import HTTPSConnection, ProxyConfig
from urllib3.exceptions import HTTPError
from urllib3.util import Url, make_headers, parse_url

from sheetbend.base.ca_files import read_ca_file
from sheetbend.control.downloads.download import BadDownloadError, Download
from transports.endpoint import is_address

MOST_REDIRECTS = 10
WRONG_HOST = 62
"""OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH, whose message has the host, which a redirect may have chosen."""
REDIRECTS = (301, 302, 303, 307, 308)
HEADERS = {"User-Agent": "sheetbend", "Accept-Encoding": "gzip", "Connection": "close"}
CHUNK_BYTES = 65536
CONNECT_SECONDS = 10
"""The time to connect to each address. It is short, as nothing can interrupt it and the next address needs time too."""


def fetch(download: Download) -> None:
    """Downloads the URL into the draft. Raises BadDownloadError, ConfigError or OSError."""
    try:
        with ExitStack() as cleanup:
            _save(_follow(download, cleanup), download)
    except (BadDownloadError, HTTPError, http.client.HTTPException, OSError, zlib.error, ValueError) as error:
        download.check_time()
        raise error if isinstance(error, BadDownloadError) else BadDownloadError(_cause(error)) from None


def _cause(error: BaseException) -> str:
    """Names the kind of a failure. The libraries' messages may quote the other side, and the console shows it."""
    while not isinstance(error, OSError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return "certificate verify failed: " + (
            "it is for another host" if error.verify_code == WRONG_HOST else error.verify_message
        )
    if isinstance(error, OSError):
        return str(error) if error.errno else "the connection failed"
    return "its gzip stream is damaged" if isinstance(error, zlib.error) else "the reply is not valid HTTP"


def _follow(download: Download, cleanup: ExitStack) -> http.client.HTTPResponse:
    """Returns the response at the end of the redirects, with its body unread."""
    url, ca_file = download.url, download.local.download_ca_file
    context = ssl.create_default_context(cadata=read_ca_file(ca_file) if ca_file else None)
    context.options &= ~getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", ssl.Options(0))  # early Python 3.11 sets it
    for _ in range(MOST_REDIRECTS + 1):
        cleanup.close()
        place = _parse(url, "the URL")
        if place.scheme != "https":
            raise BadDownloadError("it redirects to a URL that is not HTTPS")
        connection = cleanup.enter_context(closing(_connect(place, context, download)))
        _cut_at_deadline(download, connection.sock.fileno(), cleanup)
        # Only close_notify tells the end of a body with no length from a cut (RFC 9112 §9.8).
        connection.sock.suppress_ragged_eofs = False  # type: ignore[union-attr]
        connection.timeout = None
        connection.request("GET", place.request_uri, headers={"Host": place.netloc or "", **HEADERS})
        response = cleanup.enter_context(http.client.HTTPConnection.getresponse(connection))
        if response.status not in REDIRECTS or not (location := response.getheader("Location")):
            return response
        url = urljoin(url, location)
    raise BadDownloadError(f"it redirects more than {MOST_REDIRECTS} times")


def _parse(url: str, what: str) -> Url:
    """Parses a URL. Its error message is our own, since the library's would quote the URL with its secrets."""
    with suppress(ValueError):
        if (place := parse_url(url)).host:
            return place
    raise BadDownloadError(f"{what} has no valid host and port")


def _connect(place: Url, context: ssl.SSLContext, download: Download) -> HTTPSConnection:
    host, port = str(place.host).strip("[]"), place.port or 443
    proxy = _proxy_for(place)
    targets = (
        [str(proxy.host).strip("[]")] if proxy else [host] if is_address(host) else [*download.resolve(host), host]
    )
    while True:
        connection = HTTPSConnection(
            targets.pop(0),
            (proxy.port or (443 if proxy.scheme == "https" else 80)) if proxy else port,
            timeout=min(download.remaining + 0.001, CONNECT_SECONDS),
            ssl_context=context,
            server_hostname=host,
            proxy=proxy,
            proxy_config=proxy and ProxyConfig(ssl.create_default_context(), False, None, None),
        )
        if proxy:
            headers = make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
            connection.set_tunnel(str(place.host), port, headers, str(proxy.scheme))
        try:
            connection.connect()
            return connection
        except (OSError, HTTPError) as error:
            connection.close()
            if not targets or not download.remaining or isinstance(error, ssl.SSLError):
                raise


def _proxy_for(place: Url) -> Url | None:
    if proxy_bypass(place.netloc or "") or not (text := getproxies().get("https")):
        return None
    proxy = _parse(text if "://" in text else f"http://{text}", "the proxy")
    if proxy.scheme not in ("http", "https"):
        raise BadDownloadError(f"the proxy must speak HTTP, not {proxy.scheme}")
    return proxy


def _cut_at_deadline(download: Download, descriptor: int, cleanup: ExitStack) -> None:
    """Shuts the connection down at the deadline, so that not even a trickle outlasts it."""
    duplicate = cleanup.enter_context(socket.socket(fileno=os.dup(descriptor)))
    done = threading.Event()

    def watch() -> None:
        while download.remaining:
            if done.wait(min(download.remaining, 0.1)):
                return
        with suppress(OSError):
            duplicate.shutdown(socket.SHUT_RDWR)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    cleanup.callback(watcher.join)
    cleanup.callback(done.set)


def _save(response: http.client.HTTPResponse, download: Download) -> None:
    if response.status != http.client.OK:
        raise BadDownloadError(f"HTTP Error {response.status}: {http.client.responses.get(response.status, 'unknown')}")
    chunks = _body(response, download)
    if response.getheader("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
        chunks = _inflated(chunks)
    for chunk in chunks:
        download.check_size(download.draft.tell() + len(chunk))
        download.draft.write(chunk)


def _body(response: http.client.HTTPResponse, download: Download) -> Iterator[bytes]:
    download.check_size(response.length or 0)
    received = 0
    try:
        while chunk := response.read1(CHUNK_BYTES):
            download.check_size(received := received + len(chunk))
            yield chunk
    except (OSError, http.client.HTTPException) as error:
        raise BadDownloadError(f"it came incomplete ({_cause(error)})") from None
    if response.length:
        raise BadDownloadError(f"it came incomplete ({response.length} bytes are missing)")


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Inflates a little at a time. A gzip stream may have several members (RFC 1952 §2.2)."""
    member = None
    for chunk in chunks:
        while chunk:
            if not member or member.eof:
                member = zlib.decompressobj(16 + zlib.MAX_WBITS)
            yield member.decompress(chunk, CHUNK_BYTES)
            chunk = member.unused_data if member.eof else member.unconsumed_tail
    if not member or not member.eof:
        raise BadDownloadError("it came incomplete (the gzip stream has no end)")
