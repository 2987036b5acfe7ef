"""Runs in namespaces of its own, where Chromium can reach nothing but our DoH listener and one web server."""

import base64
import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import dns.message

from tests.support.local import rrsets
from tests.support.programs import PATIENCE
from tests.support.server import Server
from tests.support.upstream import Upstream

PAGE = b"""<script>
for (const host of [location.hostname, "ads.example.net", "other.example.net"])
  fetch(`http://${host}:${location.port}/`, {mode: "no-cors"})
    .then(() => "loaded", () => "failed")
    .then(outcome => document.body.append([host, outcome].join(": ")));
</script><body></body>"""


class PageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE)


def everything_is_here(query):
    reply = dns.message.make_response(query, recursion_available=True)
    question = query.question[0]
    if question.rdtype.name == "A" and question.name.labels[0] in (b"ads", b"other"):
        reply.answer = rrsets(f"{question.name} 60 A 127.0.0.1")
    return reply


def browse(folder, chromium, server, url):
    """It verifies our certificate itself, and knows our CA and our URL from a policy, as users give them."""
    authority = base64.b64encode(ssl.PEM_cert_to_DER_cert(server.ca_file.read_text())).decode()
    policy = json.loads(server.command("setup", "chrome").stdout) | {"CACertificates": [authority]}
    subprocess.run(["mount", "-t", "tmpfs", "none", "/etc/chromium"], check=True)
    Path("/etc/chromium/policies/managed").mkdir(parents=True)
    Path("/etc/chromium/policies/managed/sheetbend.json").write_text(json.dumps(policy))
    command = [
        *(chromium, "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", f"--user-data-dir={folder}/profile"),
        *("--virtual-time-budget=10000", "--dump-dom", url),
    ]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=2 * PATIENCE, check=True).stdout


def main(folder, chromium, ip):
    assert not subprocess.check_output([ip, "-o", "address"]), "this is not a new network namespace"
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    web = ThreadingHTTPServer(("127.0.0.1", 0), PageHandler)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    (folder / "ads").write_text("ads.example.net")
    tables = '[local]\nblocklists = ["ads"]\nrecords = ["intranet.example.net A 127.0.0.1"]'
    with Upstream() as upstream, Server(folder, upstream.url, ("https",), tables=tables) as server:
        upstream.reply = everything_is_here
        print(json.dumps(browse(folder, chromium, server, f"http://intranet.example.net:{web.server_port}/")))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
