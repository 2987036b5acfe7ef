"""`sheetbend serve`."""

import argparse
import asyncio
import json
import logging
import os
import signal
import socket
import time
from datetime import UTC, datetime
from pathlib import Path

import uvloop

from boundary.gate import Gate
from resolver.core import Core
from resolver.setup import Setup
from sheetbend.config.load import load
from sheetbend.service.credentials import names_of, read_credentials
from sheetbend.service.selfmade import self_made
from sheetbend.wiring.local import build_local
from sheetbend.wiring.resolution import build_resolver
from sheetbend.wiring.upstreams import build_forwarders
from transports.server.listen import listen
from transports.server.site import Site
from transports.server.tls import ServerTls


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE")
    parser.add_argument("--listen", action="append", default=[], metavar="URL")
    parser.add_argument("--forward", action="append", default=[], metavar="URL")
    parser.add_argument("--no-dnssec", action="store_true")


def run(args: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO)
    uvloop.run(_serve(args))
    return 0


async def _serve(args: argparse.Namespace) -> None:
    config = load(args.config, listen=args.listen, forward=args.forward, dnssec=not args.no_dnssec)
    config.state_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    if config.tls.cert and config.tls.key:
        credentials = read_credentials(config.tls.cert, config.tls.key)
    else:
        credentials = self_made(config.state_dir, config.tls.names, datetime.now(UTC))
    secret, loop = os.urandom(32), asyncio.get_running_loop()
    gate = Gate(config.session, config.limits)
    forwarders = build_forwarders(config, secret)
    local = build_local(config, names_of(credentials))
    setup = Setup(
        resolver=build_resolver(config, forwarders, gate.ledger.limits),
        policies=local.policies,
        allow=config.allow,
        exempt=config.limits.exempt,
        cache=config.cache,
        limits=config.limits,
        idle_timeout=config.session.idle_timeout,
        nsid=local.nsid,
    )
    core = Core(gate.queries, gate.ledger.limits, setup, time.time)
    running = asyncio.create_task(core.run())
    site = Site(gate=gate, tls=ServerTls(credentials), secret=secret, limits=config.limits, proxy=config.proxy)
    site.doh_groups = frozenset(local.doh_groups)
    listeners = []
    for endpoint in config.listen:
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        sock = socket.socket(family, socket.SOCK_DGRAM if endpoint.over_udp else socket.SOCK_STREAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, not endpoint.over_udp)
        sock.bind((endpoint.host, endpoint.port))
        listeners.append(await listen(endpoint, sock, site))

    def stats(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ledger = gate.ledger
        figures = {
            "sessions_open": len(gate.sessions),
            "resolutions_pending": len(core.resolutions),
            "queries_accepted": ledger.accepted,
            "queries_answered": ledger.answered,
            "queries_undeliverable": ledger.undeliverable.total(),
            "queries_pending": ledger.pending,
            "limits": ledger.limits,
        }
        writer.write(json.dumps(figures).encode())
        writer.close()

    os.chdir(config.state_dir)
    control = await asyncio.start_unix_server(stats, "control.sock")
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    print("listening on", *config.listen, flush=True)
    await stop.wait()
    for listener in listeners:
        listener.close()
    await gate.shut_down(loop.time() + 7)
    core.stop()
    await running
    control.close()
    forwarders.close()
