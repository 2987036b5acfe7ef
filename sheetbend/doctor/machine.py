"""The checks of this machine: ports, the running server, the clock, the lists, and whether the system asks us."""

import secrets
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil

from resolver.stages.blocking.tally import Tally
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread, start_thread
from sheetbend.config.host_network import RESOLVED_STUBS, RESOLVER_FILES, is_own, name_servers, reaches_us
from sheetbend.config.schema import Config, overlap
from sheetbend.control.control_socket import call
from sheetbend.control.downloads.copies import refresh_copy
from sheetbend.control.sockets import Sockets
from sheetbend.doctor.finding import Finding, fault, note, ok
from sheetbend.policy.lists.sources import ListSource
from transports.endpoint import Endpoint

Stats = dict[str, Any]
"""The running server's `stats`, or empty if no server runs."""

EARLIEST = datetime(2026, 1, 1, tzinfo=UTC)
"""A clock before this date is surely wrong, since the program did not exist then."""
SET_THE_CLOCK = "set the clock, with `timedatectl set-ntp true` or `date --set`"
LOOKUP_SECONDS = 5

_TO_FREE_THE_PORT = {
    "systemd-resolve": "set DNSStubListener=no in /etc/systemd/resolved.conf and restart it, or listen on one address",
    "dnsmasq": "set port=0 in its configuration, which keeps its DHCP, and restart it",
    "pihole-FTL": "run `systemctl disable --now pihole-FTL`",
}


def check_server(stats: Stats) -> Iterator[Finding]:
    if stats and not stats["problems"]:
        yield ok("the server is running, and its health is ok")
    for problem in stats.get("problems", ()):
        cause, _, remedy = problem.partition("; ")
        yield fault(f"the running server reports: {cause}", remedy or "see its log")


def check_ports(config: Config, stats: Stats) -> Iterator[Finding]:
    served = {"/".join(url.split("/")[:3]) for url in stats.get("listeners", ())}  # without the DoH path
    for listener in filter(None, (*config.listen, config.admin.listen)):
        name = f"{listener.scheme}://{listener.authority}"
        if not is_own(listener.host):
            yield fault(f"{name}: this machine does not have that address now", "bring it up, or correct `listen`")
        elif name in served or (stats and listener is config.admin.listen):
            yield ok(f"{name} is held by the running server")
        else:
            yield _try_port(listener, name)


def _try_port(listener: Endpoint, name: str) -> Finding:
    try:
        with closing(Sockets(1).rebound(Config.model_construct(listen=(listener,)))) as sockets:
            sockets.listen()
    except UserError as error:
        if not (holder := _holder_of(listener)):
            return fault(str(error), "choose another port in `listen`; as root, doctor can tell who holds this one")
        if holder.pid == 1 and holder.name() == "systemd":
            return note(f"{name} is held by systemd", "none, if that is sheetbend.socket; see `systemctl list-sockets`")
        remedy = _TO_FREE_THE_PORT.get(holder.name(), "stop that program, or choose another port in `listen`")
        return fault(f"{name} is in use by {holder.name()} (process {holder.pid})", remedy)
    return ok(f"{name} is free")


def _holder_of(listener: Endpoint) -> psutil.Process | None:
    with suppress(psutil.Error):
        for each in psutil.net_connections("udp" if listener.over_udp else "tcp"):
            if each.pid and each.laddr and not each.raddr and each.laddr.port == listener.port:
                place = Endpoint(listener.scheme, each.laddr.ip, listener.port)
                if each.laddr.ip == "::" or overlap(place, listener):
                    return psutil.Process(each.pid)
    return None


def check_clock(config: Config) -> Iterator[Finding]:
    """Checks that the clock is not in the past, which needs no network. The root's signatures tell more."""
    latest = EARLIEST.timestamp()
    with suppress(OSError):
        latest = max(latest, config.state_dir.stat().st_mtime - 3600)
    if time.time() < latest:
        yield fault(f"the clock says {time.strftime('%F %R')}, which is in the past", SET_THE_CLOCK)


async def check_list(source: ListSource, tally: Tally, config: Config) -> list[Finding]:
    if isinstance(source.place, str):
        with tempfile.TemporaryDirectory() as folder:
            stop = threading.Event()
            outcome = await in_thread(lambda: refresh_copy(source, Path(folder) / "copy", config.local, stop), stop)
        if outcome.error:
            remedy = "check its URL; here its host name is looked up by the system's resolver"
            return [fault(f"{source.kind} {source.label} cannot be downloaded: {outcome.error}", remedy)]
        return [ok(f"{source.kind} {source.label} can be downloaded")]
    if tally.loaded or (source.kind == "allowlist" and not tally.skipped):
        return [ok(str(tally))]
    return [fault(f"{tally}, so it has no effect", "check its format, or remove it")]


async def check_system_resolver(config: Config, path: Path | None, stats: Stats) -> list[Finding]:
    servers = name_servers("/etc/resolv.conf")
    if behind_stub := any(server in RESOLVED_STUBS for server in servers):
        servers = name_servers(RESOLVER_FILES[0])
    others = ", ".join(server for server in servers if not reaches_us(server, config))
    named = any(reaches_us(server, config) for server in servers)
    if stats and (named or behind_stub):
        named = await _lookup_arrives(path)
    where = "DNS= and Domains=~. in /etc/systemd/resolved.conf" if behind_stub else "nameserver in /etc/resolv.conf"
    if named:
        if others and not behind_stub:
            return [note(f"the system asks us, but also {others}", f"remove the other lines with {where}")]
        return [ok("the system asks us" if stats else "the system is set to ask us")]
    on_53 = [ip_address(each.host) for each in config.listen if each.port == 53]
    text = f"this machine's programs do not ask us{f', but {others}' if others else ''}"
    if on_53 and all(host.is_loopback for host in on_53):  # so nobody else can either
        return [fault(text, f"set {where} to {on_53[0]}")]
    return [note(text, f"if they should, listen on port 53 and set {where}")]


async def _lookup_arrives(path: Path | None) -> bool:
    """Looks up a new name as any program would, and sees whether the server's cache has it afterwards."""
    name = f"doctor-{secrets.token_hex(6)}.example.com."

    def look_up() -> None:
        with suppress(OSError):
            socket.getaddrinfo(name, None, socket.AF_INET)

    lookup = start_thread(look_up)
    await in_thread(lambda: lookup.join(LOOKUP_SECONDS + 1))
    return bool(await in_thread(lambda: call(path, "lookup", name)))
