"""These tests run only in the namespace that ../test_browser.py makes. Each leaves the settings as it found them."""

import os
import shutil
from datetime import UTC, datetime

import pytest

from sheetbend.control.tls.selfmade import self_made
from tests.support.household import DESK, INSIDE, ORIGIN, PHONE, Household
from tests.support.programs import PATIENCE
from tests.support.server import Server

collect_ignore_glob = [] if INSIDE in os.environ else ["test_*.py"]

LOCAL = 'blocklists = ["ads.txt"]\nhosts = ["hosts"]\nrecords = ["router.home.arpa A 192.168.1.1"]'
GROUPS = '[[local.groups]]\nname = "guests"\nnetworks = ["192.168.1.128/25"]\ninherit = true'


@pytest.fixture(scope="session")
def household(tmp_path_factory):
    """Its server trusts the CA of `encrypted`, another server, which a test may start as an upstream."""
    with Household(tmp_path_factory.mktemp("household")) as home:
        home.encrypted = Server(home.folder / "encrypted", home.upstream.url, ("tls", "https", "quic"))
        home.encrypted.ca_file.parent.mkdir(mode=0o700)
        self_made(home.encrypted.ca_file.parent, (), datetime.now(UTC))
        home.server.prefix = ["env", f"SSL_CERT_FILE={home.encrypted.ca_file}", "TZ=UTC"]
        (home.server.folder / "ads.txt").write_text("||ads.example.com^\n")
        (home.server.folder / "hosts").write_text("192.168.1.11 work-laptop.lan\n")
        home.configure(LOCAL, GROUPS)
        home.start()
        yield home


@pytest.fixture
def home(household):
    yield household
    for kind in ("rules", "pauses", "devices", "lists", "names", "forwards", "groups"):
        for entry in household.api(f"GET {kind}"):
            if entry["source"] == "store":
                household.api(f"DELETE {kind}", key=entry["key"])


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


class Console:
    """The page, used by keyboard unless a test takes the mouse. It notes script errors and requests to elsewhere."""

    def __init__(self, page, home):
        self.page, self._home, self.faults = page, home, []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", lambda line: "Failed to load" in line.text or self.faults.append(line.text))
        page.on("request", self._note)

    def _note(self, request):
        if not request.url.startswith((ORIGIN, "data:", "blob:")) or request.url.endswith("/x"):
            self.faults.append(request.url)

    def sign_in(self):
        self.page.goto(f"{ORIGIN}#token={self._home.token}")
        self.sees("The last hour")
        self.page.get_by_role("button", name="Sign out").wait_for()

    def open(self, place):
        self.page.goto(f"{ORIGIN}#{place}")
        self.page.locator("h1:focus").wait_for(state="attached")

    @property
    def front(self):
        """What can be used just now: the open dialog, or else the whole page."""
        return self.page.locator("dialog[open], #app:not(:has(dialog[open]))")

    def button(self, name, role="button"):
        return self.front.get_by_role(role, name=name, exact=isinstance(name, str)).last

    def press(self, name, role="button"):
        self.button(name, role).press("Enter")

    def choose(self, title):
        """Opens the dialog of an entry."""
        self.page.locator("button.entry").filter(has=self.page.get_by_text(title, exact=True)).press("Enter")

    def field(self, label):
        return self.front.locator(f'label:has(> span:text-is("{label}")) > :is(input, select, textarea)')

    def fill(self, fields):
        for label, value in fields.items():
            if (field := self.field(label)).evaluate("field => field.localName") == "select":
                field.select_option(label=value)
            else:
                field.fill(value)

    def submit(self, verb):
        """Waits for the dialog to close."""
        self.press(verb)
        self.page.locator("dialog").wait_for(state="detached")

    def sees(self, text):
        (found := self.front.get_by_text(text).locator("visible=true").first).wait_for()
        return found

    def misses(self, text):
        self.front.get_by_text(text).locator("visible=true").first.wait_for(state="hidden")


@pytest.fixture(scope="session")
def screens(chromium, household):
    """Opens each kind of screen once, when it is first wanted. The phone is in another time zone than the server."""
    kinds = {
        "desk": {"viewport": DESK, "timezone_id": "UTC"},
        "phone": {"viewport": PHONE, "has_touch": True, "color_scheme": "dark", "timezone_id": "Asia/Kolkata"},
    }
    opened = {}

    def screen(kind):
        if kind not in opened:
            opened[kind] = Console(chromium.new_context(ignore_https_errors=True, **kinds[kind]).new_page(), household)
        if opened[kind].page.url == "about:blank" or not opened[kind].page.evaluate("localStorage.length"):
            opened[kind].sign_in()
        yield opened[kind]
        opened[kind].open("more")  # it makes no requests of its own
        faults, opened[kind].faults = opened[kind].faults, []
        assert not faults

    return screen


@pytest.fixture
def desk(screens, home):
    yield from screens("desk")


@pytest.fixture
def phone(screens, home):
    yield from screens("phone")
