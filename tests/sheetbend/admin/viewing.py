"""Opens the status page in Chromium, in a network namespace of its own, and prints what it saw."""

import base64
import http.client
import json
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.support.programs import PATIENCE, free_port, running, wait_until
from tests.support.server import Server
from tests.support.upstream import Upstream

OBSERVE = """return {
  text: document.body.innerText,
  points: document.querySelector("polyline")?.points.length,
  images: document.images.length,
  width: document.documentElement.scrollWidth,
  smallest_font: Math.min(...[...document.querySelectorAll("*")].map(e => parseFloat(getComputedStyle(e).fontSize))),
  foreign: performance.getEntriesByType("resource").map(e => e.name).filter(url => !url.startsWith(location.origin)),
}"""


def webdriver(port, path, body=None, method="POST"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request(method, path, body and json.dumps(body))
        response = connection.getresponse()
        value = json.load(response)["value"]
        assert response.status == 200, value
        return value


def main(folder, chromedriver, chromium, ip):
    assert not subprocess.check_output([ip, "-o", "address"]), "this is not a new network namespace"
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    admin, port = free_port(), free_port()
    zone = f"<img/src=x>{'w' * 50}.example"
    tables = f"[admin]\nlisten = '127.0.0.1:{admin}'\n[[forward]]\nzone = '{zone}'\nupstreams = ['127.0.0.1:9']"
    options = {
        "binary": chromium,
        "args": ["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--disable-dev-shm-usage"],
        "mobileEmulation": {"deviceMetrics": {"width": 360, "height": 1700}},
    }
    wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
    with (
        Upstream() as upstream,
        Server(folder, upstream.url, tables=tables) as server,
        running([chromedriver, f"--port={port}"], folder / "driver.log"),
    ):
        wait_until(lambda: "started successfully" in (folder / "driver.log").read_text(), "chromedriver to start")
        drive = partial(webdriver, port)
        session = "/session/" + drive("/session", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]
        try:
            observe = partial(drive, f"{session}/execute/sync", {"script": OBSERVE, "args": []})
            drive(f"{session}/url", {"url": f"http://127.0.0.1:{admin}/"})
            wait_until(lambda: "Answered\n0" in observe()["text"].replace("\n\n", "\n"), "the first figures")
            for _ in range(7):
                server.ask("example.com")
            wait_until(lambda: observe()["points"] >= 3, "the charts to move")
            (folder / "page.png").write_bytes(base64.b64decode(drive(f"{session}/screenshot", method="GET")))
            seen = observe() | {"console": drive(f"{session}/se/log", {"type": "browser"})}
            print(json.dumps(seen | {"text": seen["text"].replace("\n\n", "\n")}))
        finally:
            drive(session, method="DELETE")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
