"""The real program, on free loopback ports."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import dns.message
import dns.query

from tests.support.programs import PATIENCE, free_port, running, wait_until

SHEETBEND = [sys.executable, "-m", "sheetbend"]


def sheetbend(*words, **options):
    """Runs one command to its end."""
    command = [*SHEETBEND, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options)


class Server:
    """`sheetbend serve`, forwarding every name to `upstream` (a URL) without validation.

    `top` is TOML for top-level keys, and `tables` is TOML for further tables. Use it in a `with`.
    """

    def __init__(self, folder, upstream, schemes=("udp", "tcp"), *, top="", tables="", host="127.0.0.1"):
        folder.mkdir(exist_ok=True)
        self.folder, self.upstream, self.host = folder, upstream, host
        self.config = folder / "sheetbend.toml"
        self.ca_file = folder / "state" / "ca.pem"
        self.ports = {scheme: free_port() for scheme in schemes}
        if "udp" in self.ports and "tcp" in self.ports:
            self.ports["tcp"] = self.ports["udp"]
        self.configure(top=top, tables=tables)
        self.prefix = []
        """A command that executes the server in its own place, such as prlimit."""
        self._stack = ExitStack()

    def configure(self, *, top="", tables=""):
        """Writes the configuration file, for a start or a reload."""
        listen = json.dumps([self.url(scheme) for scheme in self.ports])
        forward = f'[[forward]]\nzone = "."\nupstreams = ["{self.upstream}"]\ndnssec = false' if self.upstream else ""
        self.config.write_text(f'listen = {listen}\nstate_dir = "state"\n{top}\n{forward}\n{tables}\n')

    def url(self, scheme):
        return f"{scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.ports[scheme]}"

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def __enter__(self):
        (self.folder / "log").write_text("")
        with ExitStack() as stack:
            self.process = stack.enter_context(
                running([*self.prefix, *SHEETBEND, "serve", "--config", self.config], self.folder / "log")
            )
            wait_until(self._serving, "the server to start")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _serving(self):
        assert self.process.poll() is None, self.log
        return "listening on" in self.log

    def command(self, *words):
        return sheetbend(*words, "--config", self.config)

    def stats(self):
        result = self.command("stats", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def ask(self, name, rdtype="A", scheme="udp", **options):
        """One query over UDP or TCP. The options are those of dnspython's `make_query`."""
        send = dns.query.udp if scheme == "udp" else dns.query.tcp
        query = dns.message.make_query(name, rdtype, **options)
        return send(query, self.host, timeout=PATIENCE, port=self.ports[scheme])

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
