"""What holds for every view: the state that the page is in, the time zone, users' text, and who can use it."""

import re
import time

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.household import ORIGIN

HOSTILE = f"<img/src=x>'%?.{'w' * 60}.example.com"
MARKUP = f"<img src=x>{'W' * 50}"
VIEWS = {
    "overview": HOSTILE,
    "queries": HOSTILE,
    "try?name=www.good.com": "secure",
    "devices": MARKUP,
    "groups": MARKUP,
    "rules": "TikTok",
    "lists": MARKUP,
    "connect?kind=apple": "The server needs a change first",
    "names": MARKUP,
    "upstreams": "Test now",
    "sessions": "Open now",
    "changes": MARKUP,
    "backup": "Restore a backup",
    "more": "Local names",
}
DIALOGS = {"devices": "Add a device", "groups": "Block a service", "lists": "Add a list", "queries": HOSTILE}


def test_every_view_is_accessible_fits_a_phone_and_keeps_text_as_text(home, phone):
    def check(where):
        found = Axe().run(phone.page)
        assert not found.violations_count, f"{where}: {found.generate_report()}"
        assert phone.front.evaluate("front => front.scrollWidth <= innerWidth"), where

    home.api("DELETE history")
    home.lists["/markup"] = "listed.example.com\n"
    home.api("POST lists", {"name": MARKUP, "url": f"{home.website.url}/markup"})
    home.api("POST devices", {"name": MARKUP, "addresses": ["192.168.1.20"], "group": "guests"})
    home.api("POST names", {"name": "note.home.arpa", "type": "TXT", "value": f'"{MARKUP}"'})
    home.api("POST block", service="tiktok", group="guests", between="21:00-07:00")
    home.api("POST pause", seconds="1h", group="guests")
    home.ask(HOSTILE, 20)
    for number, (view, text) in enumerate(VIEWS.items()):
        phone.page.emulate_media(color_scheme=("light", "dark")[number % 2])
        phone.open(view)
        phone.sees(text)
        check(view)
        if view in DIALOGS:
            phone.press(DIALOGS[view])
            phone.sees({"groups": "YouTube", "queries": "This is not a host name"}.get(view, "Name"))
            check(DIALOGS[view])
        if view == "queries":
            phone.press("Try this name as this device", "link")
            expect(phone.button(f"{HOSTILE}. A", "heading")).to_be_visible()


def test_a_pause_shows_in_one_time_zone_and_one_group_resumes(home, phone):
    phone.open("overview")
    phone.press("Pause blocking")
    phone.submit("Pause")
    ends = time.strftime("%H:%M", time.gmtime(home.api("GET pauses")[0]["ends"]))
    expect(phone.sees(re.compile(rf"^Blocking is paused until .*{ends}\.$"))).to_be_in_viewport()
    expect(phone.sees(re.compile(rf"for everyone until .*{ends}\.$"))).to_be_in_viewport()
    phone.sees("Times are the server's (UTC)")
    phone.open("groups")
    phone.press("Resume blocking")
    phone.sees("for everyone but guests")
    assert home.is_blocked("ads.example.com", 130) and not home.is_blocked("ads.example.com")
    phone.press("Resume")
    phone.misses("Blocking is paused")
    assert home.is_blocked("ads.example.com")


def test_signing_out_and_wrong_links_are_explained(home, desk):
    home.ask("first.example.com")
    home.api("GET upstreams")  # which collects the counts
    desk.open("token=wrong")
    desk.sees("That link is wrong or out of date. You are still signed in")
    desk.press("Week")
    desk.press("Sign out")
    desk.sees("You are signed out")
    desk.misses("Top names")
    desk.sees("a minute")
    figure = desk.page.locator(".chart .figure b").first
    before = int(figure.inner_text().replace(",", ""))
    home.ask("more.example.com")
    expect(figure).to_have_text(f"{before + 1:,}")
    desk.open("nowhere")
    desk.sees("There is no such page")
    desk.open("devices")
    desk.fill({"Link or token": "wrong"})
    desk.press("Sign in")
    desk.sees("not this server's token")
    desk.fill({"Link or token": f"{ORIGIN}#token={home.token}"})
    desk.press("Sign in")
    desk.sees("Add a device")
    desk.page.evaluate("localStorage.setItem('sheetbend-token', 'an earlier one')")
    desk.sees("The server's token has changed")
    desk.sign_in()
    expect(desk.page).to_have_url(ORIGIN)


def test_a_short_stop_leaves_a_gap_and_no_stale_error(home, desk):
    gaps = len(home.api("GET timeline")["gaps"])
    desk.open("overview")
    desk.press("Test now")
    desk.sees("Just tested")
    home.stop()
    desk.sees("Unreachable")
    desk.press("Test now")
    expect(desk.page.locator(".notice")).to_have_text("The server does not answer.")
    home.start()
    desk.misses("The server does not answer")
    began, ended = home.api("GET timeline")["gaps"][gaps]
    desk.sees(re.compile(f"Not running.* at .*{time.strftime('%H:%M', time.gmtime(began))} for"))
    assert 0 < ended - began < 120
