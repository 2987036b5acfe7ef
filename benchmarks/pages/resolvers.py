"""How each resolver is started: with validation, its own prefetching, one thread, and otherwise its defaults.

The `shared` folder holds root.hints, anchors.zone and the upstream's cert.pem. No name server has an IPv6 address.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.pages.world import UPSTREAM
from sheetbend.bench.questions import LOOPBACK
from sheetbend.bench.server import PROGRAM

PORT, UPSTREAM_PORT = 8053, 8054
Start = Callable[[Path, Path, bool], list[str]]
"""Takes the resolver's folder, the shared one, and whether to forward. Writes its files, and returns its command."""


def sheetbend_config(shared: Path, forwarding: bool) -> str:
    forward = f'[[forward]]\nupstreams = ["tls://{UPSTREAM}#localhost"]\nzone = "."\nca_file = "{shared}/cert.pem"\n'
    return f"""\
listen = ["udp://{LOOPBACK}:{PORT}", "tcp://{LOOPBACK}:{PORT}"]
state_dir = "state"
recursion = {{root_hints = "{shared}/root.hints", ipv6 = false}}
dnssec = {{trust_anchors = "{shared}/anchors.zone"}}
{forward if forwarding else ""}"""


def sheetbend(folder: Path, shared: Path, forwarding: bool) -> list[str]:
    return [*PROGRAM, "serve", "--config", _write(folder / "config", sheetbend_config(shared, forwarding))]


def unbound(folder: Path, shared: Path, forwarding: bool) -> list[str]:
    forward = f'forward-zone: name: "." forward-tls-upstream: yes forward-addr: {UPSTREAM}@853#localhost'
    options = f'prefetch: yes prefetch-key: yes tls-cert-bundle: "{shared}/cert.pem"\n{forward if forwarding else ""}'
    return _unbound(folder, shared, PORT, options)


def upstream(folder: Path, shared: Path) -> list[str]:
    """The resolver that is forwarded to. As a public one does, it caches, and counts its TTLs down."""
    return _unbound(folder, shared, UPSTREAM_PORT, "incoming-num-tcp: 200")


def _unbound(folder: Path, shared: Path, port: int, options: str) -> list[str]:
    text = f"""server:
    interface: {LOOPBACK}@{port} directory: "{folder}" username: "" chroot: "" pidfile: "" use-syslog: no
    root-hints: "{shared}/root.hints" trust-anchor-file: "{shared}/anchors.zone" trust-anchor-signaling: no do-ip6: no
    {options}
"""
    return ["unbound", "-d", "-c", _write(folder / "config", text)]


def kresd(folder: Path, shared: Path, forwarding: bool) -> list[str]:
    server = f"{{'{UPSTREAM}', tls = true, hostname = 'localhost', ca_file = '{shared}/cert.pem'}}"
    text = f"""\
net.listen('{LOOPBACK}', {PORT})
net.ipv6 = false
modules.unload('ta_signal_query')
modules.load('hints > iterate')
hints.root_file('{shared}/root.hints')
trust_anchors.remove('.')
trust_anchors.add_file('{shared}/anchors.zone', true)
modules.load('prefetch')
cache.size = 100 * MB
cache.min_ttl(0) -- Its default of 5 s would outlast TTLs that are scaled down.
{f"policy.rule_forward_add('.', {{dnssec = true}}, {{{server}}})" if forwarding else ""}
"""
    return ["kresd", "-n", "-c", _write(folder / "config", text), str(folder)]


def pdns_recursor(folder: Path, shared: Path, forwarding: bool) -> list[str]:
    forward = f"forward_zones_recurse: [{{zone: ., forwarders: ['{UPSTREAM}:853']}}]"
    text = f"""\
incoming: {{listen: ['{LOOPBACK}:{PORT}']}}
outgoing: {{dont_query: []}}
dnssec: {{validation: validate, trustanchorfile: '{shared}/anchors.zone'}}
recordcache: {{refresh_on_ttl_perc: 10}}
logging: {{disable_syslog: true}}
recursor:
  threads: 1
  hint_file: '{shared}/root.hints'
  socket_dir: '{folder}'
  security_poll_suffix: ''
  {forward if forwarding else ""}
"""
    _write(folder / "recursor.yml", text)
    return ["pdns_recursor", f"--config-dir={folder}"]


def _write(path: Path, text: str) -> str:
    path.write_text(text)
    return str(path)


class Resolver(NamedTuple):
    title: str
    start: Start
    version: tuple[str, ...]
    """The command that prints it."""


RESOLVERS = {
    "sheetbend": Resolver("sheetbend", sheetbend, (*PROGRAM, "--version")),
    "unbound": Resolver("Unbound", unbound, ("unbound", "-V")),
    "kresd": Resolver("Knot Resolver", kresd, ("kresd", "-V")),
    "pdns_recursor": Resolver("PowerDNS Recursor", pdns_recursor, ("pdns_recursor", "--version")),
}
