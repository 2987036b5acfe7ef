"""The console in Chromium. That runs in a network namespace of its own, since it calls home at every start."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import PATIENCE, free_port, need
from tests.support.server import Server
from tests.support.upstream import Upstream

HOSTILE = f"<img/src=x>'%.{'w' * 60}.example.com"
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}


def test_the_console_in_a_browser(tmp_path):
    need("chromium", "chromium")
    isolate = [need("unshare", "util-linux"), "--net", "--map-root-user"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are not available")
    command = [*isolate, sys.executable, "-m", "tests.sheetbend.console.test_browser", tmp_path, need("ip", "iproute2")]
    subprocess.run(command, cwd=Path(__file__).parents[3], timeout=170, check=True)


def visit(folder, ip):
    from axe_playwright_python.sync_playwright import Axe
    from playwright.sync_api import expect, sync_playwright

    assert not subprocess.check_output([ip, "-o", "address"]), "this is not a new network namespace"
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    expect.set_options(timeout=1000 * PATIENCE)
    origin, axe, faults, requests = f"http://127.0.0.1:{free_port()}/", Axe(), [], []
    (folder / "ads").write_text("||ads.example.com^\n")
    tables = f"[admin]\nlisten = '{origin}'\n[history]\nkeep = 3600\n[local]\nblocklists = ['ads']"

    def check(text):
        expect(page.get_by_text(text).first).to_be_visible()
        assert not (found := axe.run(page)).violations_count, found.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), text

    def press(role, name):
        page.get_by_role(role, name=name, exact=True).first.press("Enter")

    with Upstream() as upstream, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport=PHONE, color_scheme="dark")
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        with Server(folder, upstream.url, ("udp", "https"), tables=tables) as server:
            page.goto(origin)
            expect(page.get_by_text("unknown")).to_be_visible()
            check("Ready for the first query")
            page.get_by_label("Token").fill("wrong")
            press("button", "Sign in")
            expect(page.get_by_text("not this server's token")).to_be_visible()
            page.goto(f"{origin}#token={(folder / 'state' / 'admin-token').read_text()}")
            expect(page).to_have_url(origin)

            press("link", "Queries")
            expect(page.get_by_text("No queries yet")).to_be_visible()
            for name in (HOSTILE, "ads.example.com"):
                server.ask(name)
            check(HOSTILE)
            press("button", "ads.example.com")
            check("||ads.example.com^")
            for button, after, answered in ("Allow", "Undo", True), ("Undo", "Allow", False):
                press("button", button)
                expect(page.get_by_role("button", name=after)).to_be_focused()
                assert bool(server.ask("ads.example.com").answer) == answered
            page.keyboard.press("Escape")
            expect(page.locator("tbody button:focus")).to_have_text("ads.example.com")
            page.get_by_label("Name", exact=True).fill("'%")
            expect(page.locator("tbody tr")).to_have_count(1)
            press("button", HOSTILE)
            expect(page.get_by_text("This is no host name")).to_be_visible()
            press("link", "Try this name now")
            expect(page.get_by_role("heading", name=HOSTILE)).to_be_visible()

            page.set_viewport_size(DESK)
            page.emulate_media(color_scheme="light")
            press("link", "Sessions")
            check("Every query is accounted for")
            press("link", "Try")
            page.get_by_label("Name or address").fill("www.example.com")
            page.keyboard.press("Enter")
            check("not validated")
            press("link", "Connect")
            check("Download the profile")
            expect(page.get_by_alt_text("QR code")).to_have_js_property("complete", True)

            press("link", "Overview")
            expect(page.get_by_text(HOSTILE)).to_be_visible()
            upstream.reply = lambda _: None
            server.ask("lost.example.com")
            check("Clients are not getting answers")
            expect(page.locator("canvas")).to_have_count(4)
        check("The server does not answer")
        expect(page.get_by_text("Unreachable")).to_be_visible()
    assert not faults, faults
    assert [url for url in requests if not url.startswith((origin, "data:")) or url.endswith("/x")] == []


if __name__ == "__main__":
    visit(Path(sys.argv[1]), sys.argv[2])
