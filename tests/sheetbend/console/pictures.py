"""Makes the pictures of the console in docs/pictures, from a real server with sample data.

Run `python -m tests.sheetbend.console.pictures`. With `--all FOLDER`, it puts every view there instead, at both widths
and in both colour schemes, to look over.
"""

import argparse
import io
import json
import math
import os
import random
import re
import shutil
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

from PIL import Image, ImageDraw
from playwright.sync_api import sync_playwright

from sheetbend.console.timeline import FILE, SPANS, VERSION
from tests.support.household import INSIDE, ORIGIN, Household, run_inside

PICTURES = Path(__file__).parents[3] / "docs" / "pictures"
SIZES = {"desk": {"width": 1200, "height": 860}, "phone": {"width": 360, "height": 700}}
DEVICES = {
    20: ("Kids' tablet", "kids"),
    21: ("Game console", "kids"),
    22: ("Work laptop", ""),
    23: ("Living room TV", ""),
    24: ("My phone", ""),
}
ASKED = ("www", "ads", "video", "mail", "news", "tracker", "school", "shop", "weather", "metrics", "maps", "music")


def write_sample_charts(state_dir, rng):
    now, spans = time.time(), {}
    for span, (length, step) in SPANS.items():
        spans[span] = {}
        for start in range(int(now - length) // step * step, int(now), step):
            queries = round(step * (1.2 + 0.5 * math.sin(15 * start / length)) * rng.uniform(0.85, 1.15))
            blocked, waited = round(queries * rng.uniform(0.14, 0.2)), round(queries * rng.uniform(5000, 7500))
            spans[span][start] = [step, 0, queries, blocked, 0, waited]
    state_dir.mkdir(mode=0o700)
    (state_dir / FILE).write_text(json.dumps({"version": VERSION, **spans}))


def fill(home):
    rng = random.Random(0)
    write_sample_charts(home.server.folder / "state", rng)
    home.configure('records = ["router.home.arpa A 192.168.1.1"]', '[tls]\nnames = ["dns.home.arpa", "192.168.1.2"]')
    home.start()
    home.api("POST groups", {"name": "kids", "safe_search": True})
    home.api("POST groups", {"name": "guests", "networks": ["192.168.2.0/24"]})
    for number, (name, group) in DEVICES.items():
        home.api(
            "POST devices", {"name": name, "group": group, "addresses": [f"192.168.1.{number}"], "id": number == 24}
        )
    lists = ("Ads", "ads", 48210, ""), ("Trackers", "tracker metrics", 9120, ""), ("Gambling", "casino", 3300, "kids")
    for name, labels, size, group in lists:
        hosts = [*labels.split(), *(f"{name}-{number}" for number in range(size))]
        home.lists[f"/{name}"] = "".join(f"||{host}.example.com^\n" for host in hosts)
        home.api("POST lists", {"name": name, "url": f"{home.website.url}/{name}", "groups": [group]})
    home.api("POST names", {"name": "printer.home.arpa", "value": "192.168.1.40"})
    home.api("POST names", {"name": "scanner.home.arpa", "value": "printer.home.arpa"})
    home.api("POST allow", name="shop.example.com")
    home.api("POST block", service="tiktok", group="kids")
    home.api("POST block", service="youtube", group="kids", between="20:30-07:00")
    home.api("POST block", service="roblox", group="kids", between="20:30-07:00")
    for label in rng.choices(ASKED, [1 / rank for rank in range(2, len(ASKED) + 2)], k=400):
        home.ask(f"{label}.example.com", rng.choice([*DEVICES, 20, 22, 22, 57, 63]))


def shoot(browser, home, size, scheme, view, *presses):
    """`presses` are the names of buttons, for a dialog."""
    options = {"is_mobile": size == "phone", "has_touch": size == "phone", "color_scheme": scheme}
    with browser.new_context(viewport=SIZES[size], ignore_https_errors=True, **options) as context:
        context.add_init_script(f"localStorage.setItem('sheetbend-token', '{home.token}')")
        page = context.new_page()
        page.on("pageerror", lambda error: print(view, error, file=sys.stderr))
        page.goto(f"{ORIGIN}#{view}", wait_until="networkidle")
        for name in presses:
            front = page.locator("dialog[open], #app:not(:has(dialog[open]))")
            front.get_by_role("button", name=name).or_(front.get_by_role("checkbox", name=name)).first.click()
            page.wait_for_timeout(500)
        return Image.open(io.BytesIO(page.screenshot())).convert("RGB")


def save(path, *images):
    """Puts the images side by side, above a caption, in few colours."""
    gap, caption = 20, 26
    size = sum(each.width + gap for each in images) - gap, max(each.height for each in images) + caption
    sheet, left = Image.new("RGB", size, "#d5d9e0"), 0
    for each in images:
        sheet.paste(each, (left, 0))
        left += each.width + gap
    ImageDraw.Draw(sheet).text((10, size[1] - 21), "Sample data", "#171b24", font_size=14)
    sheet.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE).save(path, optimize=True)


def for_the_docs(picture):
    def phone(*given):
        return picture("phone", "light", *given)

    save(PICTURES / "overview.png", picture("desk", "light", "overview?span=day"))
    save(PICTURES / "devices.png", phone("overview?span=day"), phone("devices"), phone("devices", "Kids' tablet"))
    save(PICTURES / "rules.png", phone("groups"), phone("rules", "Add a rule", "Service", "YouTube"), phone("rules"))
    save(
        PICTURES / "queries.png", phone("queries"), phone("queries?verdict=blocked", "ads.example.com"), phone("lists")
    )
    save(
        PICTURES / "connect.png", picture("desk", "light", "connect?kind=apple&client=My+phone").crop((0, 0, 1200, 620))
    )


def every_view(picture, folder):
    views = ["overview", "queries", "try?name=www.good.com", "devices", "groups", "rules", "lists", "connect", "names"]
    views += ["upstreams", "sessions", "changes", "backup", "more", "connect?kind=android"]
    dialogs = [("lists", "Add a list"), ("upstreams", "All names"), ("names", "router"), ("rules", "Add a rule")]
    dialogs += [
        ("groups", "Settings of kids"),
        ("devices", "Add a device"),
        ("queries?name=ads", "ads.example", re.compile("^(Allow|Block)$")),
    ]
    shots = [*((view,) for view in views), *dialogs]
    for size, scheme in product(reversed(SIZES), ("light", "dark")):
        step = 2 if size == "desk" else 6
        for at in range(0, len(shots), step):
            save(
                folder / f"{size}-{scheme}-{at:02}.png",
                *(picture(size, scheme, *each) for each in shots[at : at + step]),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER")
    folder = parser.parse_args().all
    if INSIDE not in os.environ:
        sys.exit(run_inside("-m", __spec__.name, *sys.argv[1:]).returncode)
    (folder or PICTURES).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, Household(Path(scratch)) as home, sync_playwright() as playwright:
        fill(home)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])

        def picture(*given):
            return shoot(browser, home, *given)

        every_view(picture, folder) if folder else for_the_docs(picture)


if __name__ == "__main__":
    main()
