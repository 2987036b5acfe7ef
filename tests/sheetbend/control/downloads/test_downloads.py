import gzip
import logging
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter

import pytest

from sheetbend.control.downloads.copies import refresh_copy
from sheetbend.control.downloads.refresher import list_urls
from tests.support.lists import Lists
from tests.support.local import SOA, Home, configured
from tests.support.website import Website

OK = b"HTTP/1.1 200 OK\r\n"
GZIP = OK + b"Content-Encoding: gzip\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\ne\r\nother.example\n\r\n"
NAMES = b"other.example\n" + b"".join(b"ads%d.example\n" % number for number in range(1000))


def with_length(head, body):
    return Website.raw(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)


@pytest.fixture
def site(tmp_path):
    with Website(tmp_path) as website:
        website.respond = website.page("ads.example\n")
        yield website


def settings(site, more="", key="blocklists"):
    return f'{key} = ["{site.url}/list?key=secret"]\ndownload_ca_file = "{site.certificate}"\n{more}'


def refreshed(config):
    return Lists(config).refresh_due()


def next_refresh(config):
    return Lists(config).next_refresh()


def make_due(folder):
    for copy in (folder / "state" / "lists").iterdir():
        os.utime(copy, (0, 0))


def test_a_list_is_downloaded_when_due_and_never_by_the_build(tmp_path, site):
    config = configured(tmp_path, settings(site))
    assert Home(tmp_path, settings(site)).local.report() == [f"blocklist {site.url}/list: not downloaded yet"]
    assert (site.requests, (tmp_path / "state").exists(), next_refresh(config)) == ([], False, 0)

    assert refreshed(config)
    assert Home(tmp_path, settings(site)).blocks("ads.example")
    assert not refreshed(config)
    assert site.requests == ["/list?key=secret"]

    make_due(tmp_path)
    assert not refreshed(config)
    assert len(site.requests) == 2
    assert next_refresh(config) > 86000

    make_due(tmp_path)
    site.respond = site.page("other.example\n")
    assert refreshed(config)
    assert not Home(tmp_path, settings(site)).blocks("ads.example")


def test_without_urls_nothing_is_ever_due(tmp_path):
    assert next_refresh(configured(tmp_path, 'blocklists = ["file"]')) is None


def test_a_policy_zone_behind_a_redirect(tmp_path, site):
    zone, redirect = site.page(SOA + "ads.example CNAME .\n"), site.page("", 302, Location="/moved")
    site.respond = lambda request: (zone if request.path == "/moved" else redirect)(request)
    assert refreshed(configured(tmp_path, settings(site, key="rpz")))
    assert Home(tmp_path, settings(site, key="rpz")).blocks("ads.example")


def endless(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while True:
        request.wfile.write(b"other.example\n" * 100)


def trickle(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\nHeader: ")
    while True:
        request.wfile.write(b"x")
        time.sleep(0.05)


def stalling(request):
    request.wfile.write(OK + b"\r\n" + NAMES)
    request.rfile.read()


@pytest.mark.parametrize(
    ("respond", "limit", "cause"),
    [
        (Website.page("other.example\n", 503), "", "503"),
        (Website.page("<html>\n<h1>Sign in</h1>\nportal.example\n</html>\n"), "", "not a list"),
        (Website.page("<html>\n<a>x</a>\n<b>y</b>\nportal.example\nlogin.example\n</html>\n"), "", "not a list"),
        (Website.page(""), "", "not a list"),
        (Website.page("other.example\n", **{"Content-Length": 500}), "", "incomplete"),
        (Website.page("", 302, Location="http://127.0.0.1:9/"), "", "not HTTPS"),
        (Website.page("", 302, Location="/again?key=secret"), "", "redirects more than"),
        (Website.page("", 302, Location="https://127.0.0.1:port/?key=secret"), "", "port"),
        (Website.page("other.example\n", 206), "", "206"),
        (Website.page("", 204), "", "204"),
        (Website.raw(OK + b"\r\n" + NAMES), "", "incomplete"),
        (Website.raw(CHUNKED), "", "incomplete"),
        (Website.raw(CHUNKED, close_notify=True), "", "incomplete"),
        (Website.raw(OK + b"Content-Le", close_notify=True), "", "not a list"),
        (with_length(GZIP, gzip.compress(NAMES)[:-300]), "", "incomplete"),
        (with_length(GZIP, gzip.compress(NAMES)[:-1]), "", "incomplete"),
        (with_length(GZIP, gzip.compress(NAMES) + gzip.compress(NAMES)[:300]), "", "incomplete"),
        (with_length(GZIP, gzip.compress(NAMES)[:-8] + bytes(8)), "", "gzip stream is damaged"),
        (with_length(GZIP, gzip.compress(NAMES)), "download_bytes = 10000", "larger than download_bytes"),
        (Website.page("", **{"Content-Length": 10**6}), "download_bytes = 100000", "larger than download_bytes"),
        (stalling, "download_timeout = 0.5", "longer than download_timeout"),
        (endless, "download_bytes = 100000", "larger than download_bytes"),
        (trickle, "download_timeout = 0.5", "longer than download_timeout"),
    ],
)
def test_a_bad_download_keeps_the_last_good_copy(tmp_path, site, caplog, respond, limit, cause):
    assert refreshed(configured(tmp_path, settings(site)))
    make_due(tmp_path)
    site.respond = respond
    config = configured(tmp_path, settings(site, limit))
    lists = Lists(config)
    caplog.set_level(logging.DEBUG)
    assert not lists.refresh_due()
    assert lists.limits == Counter(limit.split()[:1])
    assert cause in caplog.text
    assert "secret" not in caplog.text
    assert 0 < lists.next_refresh() <= 15
    assert next_refresh(config) == 0  # as another server in this process sees it
    assert len(list((tmp_path / "state" / "lists").iterdir())) == 2  # the copy and its digests
    assert Home(tmp_path, settings(site)).blocks("ads.example")


def test_the_certificate_is_checked(tmp_path, site, caplog):
    assert not refreshed(configured(tmp_path, f'blocklists = ["{site.url}/list"]'))
    assert "certificate verify failed: self-signed" in caplog.text


@pytest.mark.parametrize(
    "respond",
    [
        Website.raw(OK + b"\r\n" + NAMES, close_notify=True),
        Website.raw(CHUNKED + b"0\r\n\r\n"),
        with_length(OK, NAMES),
        with_length(GZIP, gzip.compress(b"#\n" * 100_000 + NAMES)),
        with_length(GZIP, gzip.compress(b"#\n" * 100_000) + gzip.compress(NAMES)),
    ],
)
def test_a_whole_download_is_used_however_its_end_is_marked(tmp_path, site, respond):
    site.respond = respond
    assert refreshed(configured(tmp_path, settings(site)))
    assert Home(tmp_path, settings(site)).blocks("other.example")


def test_neither_gzip_nor_the_body_of_a_redirect_fills_the_memory(tmp_path, site, caplog):
    bomb = with_length(GZIP, gzip.compress(bytes(2**24)))

    def respond(request):
        if request.path == "/moved":
            return bomb(request)
        request.wfile.write(b"HTTP/1.1 302 Found\r\nLocation: /moved\r\n\r\n")
        return endless(request)

    config = configured(tmp_path, settings(site, "download_bytes = 100000"))
    Home(tmp_path, settings(site))  # imports the client
    site.respond = respond
    tracemalloc.start()
    try:
        assert not refreshed(config)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert "larger than download_bytes" in caplog.text


def test_stop_ends_a_download_and_leaves_no_draft(tmp_path, site):
    stop, config = threading.Event(), configured(tmp_path, settings(site, "download_timeout = 3600"))
    site.respond = lambda request: (stop.set(), stalling(request))
    (source,) = list_urls(config)
    assert not refresh_copy(source, source.path(config.state_dir), config.local, stop).changed
    assert not list((tmp_path / "state" / "lists").iterdir())


@pytest.mark.parametrize(
    ("key", "text", "blocked"),
    [
        ("blocklists", "some prose\n" * 500 + NAMES[:200].decode(), True),
        ("blocklists", "example.com##.banner\n" * 500 + "other.example\n", True),
        ("blocklists", "address=/other.example/#\n", True),
        ("rpz", SOA + "bad.example. CNAME .\n" * 50 + "other.example CNAME .\n", True),
        ("rpz", SOA, False),
    ],
    ids=["prose", "cosmetic", "dnsmasq", "stray dots", "empty zone"],
)
def test_no_guess_refuses_a_real_list(tmp_path, site, key, text, blocked):
    site.respond = site.page(text)
    assert refreshed(configured(tmp_path, settings(site, key=key)))
    assert Home(tmp_path, settings(site, key=key)).blocks("other.example") == blocked


@pytest.fixture
def proxied(site, monkeypatch):
    """The heads of the requests that the proxy in the environment gets. It tunnels to the site alone."""
    heads = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            heads.append(self.request.recv(4096).decode())
            with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2]))) as onward:
                self.request.sendall(OK + b"\r\n")
                other = {self.request: onward, onward: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("https_proxy", f"me:word@127.0.0.1:{proxy.server_address[1]}")
        yield heads
        proxy.shutdown()


def test_the_proxy_of_the_environment(tmp_path, site, proxied, monkeypatch):
    config = configured(tmp_path, settings(site))
    assert refreshed(config)
    assert not proxied  # the site is in no_proxy

    monkeypatch.setenv("no_proxy", "other.example,fd00::/8")
    for close_notify in (False, True):
        make_due(tmp_path)
        site.respond = site.raw(OK + b"\r\n" + NAMES, close_notify)
        assert refreshed(config) == close_notify
    assert [head.split()[:2] for head in proxied] == [["CONNECT", site.url.removeprefix("https://")]] * 2
    assert "Basic bWU6d29yZA==" in proxied[0]


@pytest.mark.parametrize("scheme", ["socks5", "gopher"])
def test_an_unusable_proxy_is_a_failed_download(tmp_path, site, caplog, monkeypatch, scheme):
    monkeypatch.setenv("no_proxy", "other.example")
    monkeypatch.setenv("https_proxy", site.url.replace("https://", f"{scheme}://me:secret@"))
    assert not refreshed(configured(tmp_path, settings(site)))
    assert "proxy" in caplog.text
    assert "secret" not in caplog.text


def test_the_http_client_is_left_to_the_process_that_downloads(tmp_path):
    (tmp_path / "ads").write_text("ads.example")
    program = """if True:
        import sys
        from sheetbend.config.schema import Config
        from sheetbend.control.startup import check
        for place in sys.argv[2:]:
            check(Config.model_validate({"state_dir": sys.argv[1], "local": {"blocklists": [place]}}))
            print("urllib3" in sys.modules)
    """
    command = [sys.executable, "-c", program, tmp_path, tmp_path / "ads", "https://127.0.0.1/list"]
    assert subprocess.check_output(command, text=True).split() == ["False", "False"]
