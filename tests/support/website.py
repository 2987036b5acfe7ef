"""An HTTPS server on loopback, in a thread, with a certificate of its own."""

import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.programs import need


class Website:
    """Assign `respond`, which is given each request's handler."""

    def __init__(self, folder, hosts=()):
        self.certificate, key = folder / "website.pem", folder / "website.key"
        words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=website"
        names = ["-addext", "subjectAltName=IP:127.0.0.1" + "".join(f",DNS:{host}" for host in hosts)]
        self._hosts = "127.0.0.1", *hosts
        command = [need("openssl", "openssl"), *words.split(), *names, "-keyout", key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, key)
        self.requests = []
        self.respond = self.page("")
        site = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                site.requests.append(self.path)
                with suppress(OSError):
                    site.respond(self)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        self._patch = pytest.MonkeyPatch()

    @staticmethod
    def page(body, status=200, **headers):
        def respond(request):
            request.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                request.send_header(name, value)
            request.end_headers()
            request.wfile.write(body.encode())

        return respond

    @staticmethod
    def raw(response, close_notify=False):
        """Sends just these bytes, and closes."""

        def respond(request):
            request.wfile.write(response)
            if close_notify:
                request.connection.unwrap()

        return respond

    def __enter__(self):
        self._patch.setenv("no_proxy", ",".join(self._hosts))
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._patch.undo()
