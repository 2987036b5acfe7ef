"""Pebble, the test authority of Let's Encrypt, on loopback. It really validates, and rejects a third of all nonces."""

import json
import os
import socket
import ssl
import threading
from base64 import urlsafe_b64decode
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx

from sheetbend.control.tls.selfmade import self_made
from tests.support.programs import PATIENCE, free_port, need, running, wait_until

HOST = "acme.example.net"
HOOK = """#!/bin/sh
echo "$1 $2" >> "$0.log"
[ "$1" = present ] && action=set-txt || action=clear-txt
exec curl -sf --noproxy '*' -d '{"host": "'$2'", "value": "'$3'"}' http://127.0.0.1:%d/$action
"""


def listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


@contextmanager
def pebble(folder, lifetime=90 * 86400, accounts=None):
    """Every name has the address 127.0.0.1. It validates on `tls_port` and `http_port`, and `hook` sets TXT records."""
    folder.mkdir(exist_ok=True)
    self_made(folder, [HOST], datetime.now(UTC))
    port, management, tls_port, http_port, dns_port, dns_management = (free_port() for _ in range(6))
    pem = str(folder / "server-key.pem")
    settings = {"listenAddress": f"127.0.0.1:{port}", "managementListenAddress": f"127.0.0.1:{management}"}
    settings |= {"certificate": pem, "privateKey": pem, "httpPort": http_port, "tlsPort": tls_port}
    settings |= {"externalAccountBindingRequired": True, "externalAccountMACKeys": accounts} if accounts else {}
    (folder / "pebble.json").write_text(json.dumps({"pebble": settings | {"certificateValidityPeriod": lifetime}}))
    (hook := folder / "hook").write_text(HOOK % dns_management)
    hook.chmod(0o755)
    names = [need("pebble-challtestsrv", "pebble"), "-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]
    names += [f"-dns01=127.0.0.1:{dns_port}", f"-management=127.0.0.1:{dns_management}"]
    command = [need("pebble", "pebble"), "-config", folder / "pebble.json", "-dnsserver", f"127.0.0.1:{dns_port}"]
    options = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "33", "PEBBLE_AUTHZREUSE": "0"}
    with ExitStack() as stack:
        stack.enter_context(running(names, folder / "names.log"))
        stack.enter_context(running(command, folder / "pebble.log", env=os.environ | options))
        wait_until(lambda: all(map(listens, (port, management, dns_management))), "Pebble to start")
        trust = ssl.create_default_context(cafile=folder / "ca.pem")
        web = stack.enter_context(httpx.Client(verify=trust, trust_env=False, timeout=PATIENCE))
        (folder / "root.pem").write_bytes(web.get(f"https://127.0.0.1:{management}/roots/0").content)
        places = {"folder": folder, "hook": hook, "root": folder / "root.pem", "ca_file": folder / "ca.pem"}
        yield SimpleNamespace(port=port, tls_port=tls_port, http_port=http_port, dns_port=dns_port, web=web, **places)


class Front(ThreadingHTTPServer):
    """Stands before Pebble for what that lacks: renewal advice (RFC 9773) and rate limits. Use it in a `with`."""

    def __init__(self, authority, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.authority = authority
        self.directory = f"https://127.0.0.1:{self.server_port}/dir"
        self.due = None
        """The certificates whose renewal it advises now. It advises at all only if this is a list."""
        self.retry_after = None
        """If it is set, orders are refused."""
        self.orders, self.asked_about = [], []
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(authority.folder / "server-key.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        front, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/advice/"):
            front.asked_about.append(self.path.removeprefix("/advice/"))
            start = datetime.now(UTC) + timedelta(-2 if front.asked_about[-1] in front.due else 10)
            window = {"start": start.isoformat(), "end": (start + timedelta(1)).isoformat()}
            return self._reply(200, {}, json.dumps({"suggestedWindow": window}).encode())
        order = self.path == "/order-plz" and json.loads(urlsafe_b64decode(json.loads(body)["payload"] + "=="))
        if order and front.retry_after:
            front.orders.append(order)
            problem = {"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many\ncertificates"}
            return self._reply(429, {"Retry-After": front.retry_after}, json.dumps(problem).encode())
        url = f"https://127.0.0.1:{front.authority.port}{self.path}"
        response = front.authority.web.request(self.command, url, headers=dict(self.headers), content=body)
        body = response.content
        if order and response.is_success:
            front.orders.append(order)
        if self.path == "/dir" and front.due is not None:
            body = json.dumps(response.json() | {"renewalInfo": front.directory.replace("dir", "advice")}).encode()
        kept = ("content-type", "link", "location", "replay-nonce")
        return self._reply(response.status_code, {k: v for k, v in response.headers.items() if k in kept}, body)

    do_GET = do_HEAD = do_POST

    def _reply(self, status, headers, body):
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
