import os
import time
from collections import Counter

import pytest

from sheetbend.wiring.local import next_refresh, refresh_lists
from tests.support.local import SOA, Home, configured
from tests.support.website import Website


@pytest.fixture
def site(tmp_path):
    with Website(tmp_path) as website:
        website.respond = website.page("ads.example\n")
        yield website


def settings(site, more="", key="blocklists"):
    return f'{key} = ["{site.url}/list?key=secret"]\ndownload_ca_file = "{site.certificate}"\n{more}'


def refreshed(config):
    return refresh_lists(config, Counter())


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


@pytest.mark.parametrize(
    ("respond", "limit", "cause"),
    [
        (Website.page("other.example\n", 503), "", "503"),
        (Website.page("<html>\n<h1>Sign in</h1>\nportal.example\n</html>\n"), "", "not a list"),
        (Website.page("<html>\n<a>x</a>\n<b>y</b>\nportal.example\nlogin.example\n</html>\n"), "", "not a list"),
        (Website.page(""), "", "not a list"),
        (Website.page("other.example\n", **{"Content-Length": 500}), "", "incomplete"),
        (Website.page("", 302, Location="http://127.0.0.1:9/"), "", "not HTTPS"),
        (endless, "download_bytes = 100000", "larger than download_bytes"),
        (trickle, "download_timeout = 0.5", "longer than download_timeout"),
    ],
)
def test_a_bad_download_keeps_the_last_good_copy(tmp_path, site, caplog, respond, limit, cause):
    assert refreshed(configured(tmp_path, settings(site)))
    make_due(tmp_path)
    site.respond = respond
    config = configured(tmp_path, settings(site, limit))
    limits = Counter()
    assert not refresh_lists(config, limits)
    assert limits == Counter(limit.split()[:1])
    assert cause in caplog.text
    assert "secret" not in caplog.text
    assert 0 < next_refresh(config) <= 15
    assert len(list((tmp_path / "state" / "lists").iterdir())) == 1
    assert Home(tmp_path, settings(site)).blocks("ads.example")


def test_the_certificate_is_checked(tmp_path, site, caplog):
    assert not refreshed(configured(tmp_path, f'blocklists = ["{site.url}/list"]'))
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text
