"""One request to one server, with errors for a person to read."""

import asyncio
import socket
from functools import partial
from pathlib import Path

from boundary.exchange import Cause, Exchange, Failure, Outcome
from boundary.waiting import Mailbox
from resolver.wire.records import Key
from resolver.wire.requests import matches
from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import UserError
from sheetbend.config.state_dir import own_ca_file
from transports.client.addresses import NamedExchange
from transports.client.schemes import exchanges_with
from transports.client.trust import CertificateTrust
from transports.endpoint import Endpoint, is_loopback

RETRANSMIT = 1.5
RECONNECTIONS = 2


def trust_for(server: Endpoint, ca_file: Path | None) -> CertificateTrust:
    """Returns the CAs to trust. A server on this machine may well be ours, so our own CA counts for it too."""
    if ca_file:
        return CertificateTrust(read_ca_file(ca_file))
    if server.encrypted and is_loopback(server.host) and (ours := own_ca_file()):
        return CertificateTrust(read_ca_file(ours), system_too=True)
    return CertificateTrust()


async def ask_server(server: Endpoint, trust: CertificateTrust, key: Key, query: bytes, seconds: float) -> bytes:
    """Sends the query and returns the reply. Raises UserError if none comes."""
    exchange_at = exchanges_with(server, trust)
    if server.numeric:
        exchange = exchange_at(server.host)
    else:
        exchange = NamedExchange(partial(_find, server.host), exchange_at, encrypted=server.encrypted)
    try:
        outcome = await _persist(exchange, key, query, seconds, RETRANSMIT if server.scheme == "udp" else seconds)
    finally:
        exchange.close()
    if isinstance(outcome, Failure):
        advice = ". Give its authority with --ca-file, or the name in its certificate as URL#name"
        raise UserError(f"no answer from {server}: {outcome}{advice * (outcome.cause is Cause.UNTRUSTED)}")
    return outcome


async def _persist(exchange: Exchange, key: Key, query: bytes, seconds: float, patience: float) -> Outcome:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    outcomes: Mailbox[Outcome] = Mailbox()
    reconnections = RECONNECTIONS
    while True:
        exchange.send(query, deadline, partial(matches, key), outcomes.put)
        outcome = await outcomes.get(loop.time() + patience)
        if isinstance(outcome, Failure) and outcome.cause is Cause.INTERRUPTED and reconnections:
            reconnections -= 1
        elif outcome is not None:
            return outcome


async def _find(host: str) -> tuple[list[str], float] | Failure:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        return Failure(Cause.UNREACHABLE, f"{host} was not found: {getattr(error, 'strerror', error)}")
    return list(dict.fromkeys(str(each[4][0]) for each in found)), 60
