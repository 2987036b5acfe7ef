"""A home network with a server, a small Internet and a browser, for the console's tests and pictures.

It lives in a network namespace of its own, since browsers call home at every start and a household uses port 53.
"""

import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from pathlib import Path
from time import time
from types import SimpleNamespace
from urllib.parse import urlencode

import dns.message
import dns.query
import pytest

from tests.support.hierarchy import sample
from tests.support.hierarchy.real import Hierarchy
from tests.support.programs import PATIENCE, need
from tests.support.server import Server
from tests.support.upstream import Upstream
from tests.support.website import Website

ADDRESS, ORIGIN = "192.168.1.2", "https://192.168.1.2:8080/"
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
PAST_THE_WARNING = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Takes the console's self-made certificate, as a browser does once its user has agreed."""
PAST_THE_WARNING.check_hostname, PAST_THE_WARNING.verify_mode = False, ssl.CERT_NONE
INSIDE = "HOUSEHOLD_NAMESPACE"
"""This variable of the environment is set in the namespace."""

CONFIG = f"""
listen = ["{ADDRESS}", "tls://{ADDRESS}", "https://{ADDRESS}", "quic://{ADDRESS}"]
state_dir = "state"
workers = 1
admin = {{listen = "{ORIGIN}"}}
history = {{keep = 604800}}
recursion = {{root_hints = "../internet/root.hints", ipv6 = false}}
dnssec = {{trust_anchors = "../internet/anchors.zone"}}
"""


def run_inside(*arguments, **options):
    """Runs Python with these arguments in a new namespace. Where the system allows none, the test skips."""
    need("nsd", "nsd"), need("openssl", "openssl"), need("ip", "iproute2")
    isolate = [need("unshare", "util-linux"), "--net", "--map-root-user"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("network namespaces are not available")
    environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    command = [*isolate, sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], env=environment | {INSIDE: "1"}, **options)


class Household(ExitStack):
    """Has `server`, which recurses but forwards example.com to `upstream`, and `lists`, the texts on `website`."""

    def __init__(self, folder):
        super().__init__()
        ip = need("ip", "iproute2")
        assert not subprocess.check_output([ip, "-o", "address"]), "this is not a new network namespace"
        script = "link set lo up\n" + "".join(f"address add {each}/24 dev lo\n" for each in (ADDRESS, sample.ROOT))
        subprocess.run([ip, "-batch", "-"], input=script, text=True, check=True)
        (folder / "internet").mkdir()
        zones = sample.build(int(time()), whole=False)
        here = SimpleNamespace(
            command=lambda *words: list(map(str, words)), socket=lambda kind: socket.socket(type=kind)
        )
        Hierarchy(folder / "internet", zones, {each for zone in zones for each in zone.servers.values()}, here, self)
        self.folder, self.lists = folder, {}
        self.upstream, self.website = self.enter_context(Upstream()), self.enter_context(Website(folder))
        self.website.respond = self._respond
        self.server = Server(folder / "server", None, (), host=ADDRESS)
        self.callback(self.server.__exit__)

    def _respond(self, request):
        text = self.lists.get(request.path)
        Website.page(text or "", 200 if text else 404)(request)

    def configure(self, local="", tables=""):
        """`local` is TOML for further keys of [local]."""
        forward = f'[[forward]]\nzone = "example.com"\nupstreams = ["{self.upstream.url}"]\ndnssec = false'
        local = f'[local]\ndownload_ca_file = "{self.website.certificate}"\n{local}'
        self.server.config.write_text(f"{CONFIG}\n{forward}\n{local}\n{tables}\n")

    def start(self):
        self.server.__enter__()

    def stop(self):
        self.server.__exit__()

    @property
    def token(self):
        return (self.server.folder / "state" / "admin-token").read_text()

    def ask(self, name, device=10, rdtype="A"):
        """Asks from 192.168.1.`device`."""
        query = dns.message.make_query(name, rdtype)
        return dns.query.udp(query, ADDRESS, timeout=PATIENCE, source=f"192.168.1.{device}")

    def is_blocked(self, name, device=10):
        return not self.ask(name, device).answer

    def api(self, route, body=None, **given):
        """The route is a method and a path, as in `GET rules`."""
        method, path = route.split()
        with closing(HTTPSConnection(ADDRESS, 8080, timeout=PATIENCE, context=PAST_THE_WARNING)) as connection:
            headers = {"Authorization": f"Bearer {self.token}"}
            connection.request(method, f"/api/{path}?{urlencode(given)}", body and json.dumps(body), headers)
            response = connection.getresponse()
            reply = json.load(response)
        assert response.status == 200, reply
        return reply
