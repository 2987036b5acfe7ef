"""The servers that a scenario floods: one worker or thread each, on a core that nothing else of ours uses."""

import json
import re
import shutil
from contextlib import ExitStack

import psutil

from sheetbend.control.control_socket import call
from tests.support.programs import answers, free_port, running, wait_until
from tests.support.rig import Counters
from tests.support.server import Server


class Sheetbend(Server):
    """Its defaults, but that no client is exempt. `folder` holds the upstream's cert.pem."""

    title = "sheetbend"

    def __init__(self, folder, upstreams, prefix, host="127.0.0.1", **limits):
        lines = [f"{key} = {json.dumps(value)}" for key, value in ({"exempt": []} | limits).items()]
        trust = 'ca_file = "cert.pem"' if upstreams[0].startswith(("tls", "https")) else ""
        forward = f'[[forward]]\nzone = "."\nupstreams = {json.dumps(upstreams)}\ndnssec = false\n{trust}'
        if upstreams[0].startswith("stub"):
            forward = f'[[stub]]\nzone = "example.com"\nservers = ["{upstreams[0][7:]}"]\ndnssec = false'
        tables = "\n".join([forward, "[limits]", *lines])
        top = 'allow = ["127.0.0.0/8", "::1", "2001:db8::/32"]'
        super().__init__(folder, None, ("udp", "tcp", "tls", "https", "quic"), top=top, tables=tables, host=host)
        self.prefix = prefix

    def worker(self):
        return next(child for child in psutil.Process(self.process.pid).children() if child.net_connections("udp"))

    def counters(self):
        return Counters.of(call(self.config, "stats"))

    def reload(self):
        call(self.config, "reload")

    def complaints(self, pattern):
        return re.findall(f"(?m)^.*(?:{pattern}).*$", self.log)


class Unbound:
    """Its defaults, but that it takes 1,000 TCP sessions and not 10, or else fits into few descriptors."""

    title = "Unbound"
    ca_file = None

    def __init__(self, folder, upstreams, prefix, host="127.0.0.1"):
        self.host, self.ports = host, {scheme: free_port() for scheme in ("udp", "tls", "https")}
        self._folder, self._prefix, self._stack = folder, prefix, ExitStack()
        scheme, _, port = re.split("://|:", upstreams[0])
        room = "outgoing-range: 100" if "prlimit" in prefix else "incoming-num-tcp: 1000"
        interfaces = " ".join(f"interface: {host}@{port}" for port in self.ports.values())
        (folder / "unbound.conf").write_text(f"""
            server: username: "" chroot: "" pidfile: "" directory: "{folder}" use-syslog: no num-threads: 1
            {interfaces} tls-port: {self.ports["tls"]} https-port: {self.ports["https"]} {room}
            tls-service-pem: "cert.pem" tls-service-key: "key.pem" module-config: "iterator"
            do-not-query-localhost: no tcp-upstream: {"yes" if scheme == "tcp" else "no"}
            forward-zone: name: "." forward-addr: 127.0.0.1@{port}
            forward-tls-upstream: {"yes" if scheme == "tls" else "no"}
        """)

    @staticmethod
    def program():
        return shutil.which("unbound") or shutil.which("unbound", path="/usr/sbin")

    def __enter__(self):
        command = [*self._prefix, self.program(), "-d", "-c", self._folder / "unbound.conf"]
        with ExitStack() as stack:
            self.process = stack.enter_context(running(command, self._folder / "log"))
            wait_until(lambda: answers(self.ports["udp"], "localhost."), "Unbound to start")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def worker(self):
        return psutil.Process(self.process.pid)
