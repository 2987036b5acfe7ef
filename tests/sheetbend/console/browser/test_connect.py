"""Connecting devices, and what the console says when that cannot work."""

import plistlib
import socket
import ssl
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit
from urllib.request import urlopen

import dns.message
import pytest
from playwright.sync_api import expect

from tests.support.household import ADDRESS, ORIGIN, PAST_THE_WARNING


@pytest.fixture
def named(home):
    """The server has been given a name since its CA was made."""
    written = home.server.config.read_text()
    home.server.config.write_text(f'{written}[tls]\nnames = ["dns.home.arpa", "{ADDRESS}"]\n')
    assert home.server.command("reload").returncode == 0
    yield
    home.server.config.write_text(written)
    assert home.server.command("reload").returncode == 0


def test_a_new_phone_is_added_and_its_link_outlasts_a_restart(home, named, phone):
    phone.open("connect")
    phone.sees(ADDRESS)
    phone.press("iPhone or Mac")
    phone.press("New device")
    phone.fill({"Name": "Zoë's phone", "Group": "guests"})
    with phone.page.expect_response(
        lambda response: "api/setup" in response.url and "client=Zo" in response.url
    ) as got:
        phone.submit("Add")
    link = got.value.json()["downloads"]["sheetbend.mobileconfig"]
    expect(phone.button("Download the profile", "link")).to_be_visible()
    expect(phone.page.get_by_alt_text("QR code")).to_have_js_property("complete", True)
    home.stop(), home.start()
    settings, authority = plistlib.loads(urlopen(ORIGIN + link, context=PAST_THE_WARNING).read())["PayloadContent"]
    context = ssl.create_default_context(cadata=authority["PayloadContent"])
    query, url = dns.message.make_query("zoe.example.com", "A"), urlsplit(settings["DNSSettings"]["ServerURL"])
    with closing(HTTPConnection(url.hostname)) as doh:
        doh.sock = context.wrap_socket(socket.create_connection((ADDRESS, 443)), server_hostname=url.hostname)
        doh.request("POST", url.path, query.to_wire(), {"Content-Type": "application/dns-message"})
        assert dns.message.from_wire(doh.getresponse().read()).answer
    phone.open("queries?name=zoe.example")
    phone.sees("Zoë's phone")
    home.api("PATCH devices", {"id": None, "addresses": ["192.168.1.9"]}, key="Zoë's phone")
    with pytest.raises(OSError, match="404"):
        urlopen(ORIGIN + link, context=PAST_THE_WARNING)


def test_android_is_told_what_is_needed_first(home, phone):
    home.api("POST devices", {"name": "android", "id": True})
    for client, need in ("", "public authority"), ("android", "add one to tls.names"):
        phone.open(f"connect?kind=android&client={client}")
        phone.sees(need)
        expect(phone.page.locator("pre, img.code")).to_have_count(0)


def test_an_address_counts_without_enter(named, desk):
    desk.open("connect?kind=unbound")
    desk.fill({"The server's address, as the device sees it": "192.168.1.77"})
    desk.page.locator("h1").click()
    desk.sees("forward-addr: 192.168.1.77@853")


def test_a_rejected_certificate_is_explained(desk):
    desk.open("sessions")
    desk.sees("Every query is accounted for")
    desk.misses("A device rejected")
    with pytest.raises(ssl.SSLCertVerificationError), socket.create_connection((ADDRESS, 853)) as connection:
        ssl.create_default_context().wrap_socket(connection, server_hostname="localhost")
    desk.sees("A device rejected this server's certificate")
    desk.press("Connect a device", "link")
    desk.sees("Whole network")
