"""All the ways by which bytes from outside reach compiled code. Each returns what can be seen of the result."""

import asyncio
import socket

from resolver.wire import reader, requests
from resolver.wire.copier import Copier
from tests.parsers import dns_targets, transport_targets
from tests.support import virtual
from tests.support.core import DOT, UDP, Rig, address, rrset
from tests.support.objects import Result
from tests.support.programs import PATIENCE
from transports import framing
from transports.client import syscalls
from transports.server.mmsg import Batches
from transports.server.quic.doq import _asks_for_keepalive
from transports.server.udp_socket import UdpSocket

KEY = dns_targets.QUESTION.key
USUAL_REPLIES = [
    dns_targets._reply(Result(0, [dns_targets.ALIAS, rrset("mail.example. 60 MX 1 a.example. | 2 b.example.")])),
    dns_targets._reply(Result(3, [dns_targets.ALIAS], [dns_targets.SOA])),
]
PLACES = [(socket.AF_INET, "127.0.0.1", "0.0.0.0"), (socket.AF_INET6, "::1", "::")]


def query(wire):
    """A miss, and then hits with their TTLs aged."""

    async def answers():
        rig, seen = Rig(), []
        rig.script = lambda question: address(question, 100_000)
        for client in (UDP, UDP, DOT):
            seen.append(await rig.send(wire, client))
            await asyncio.sleep(300)
        rig.core.stop()
        await rig.task
        return seen, rig.verdicts

    return framing.is_query(wire) and virtual.run(answers())


def reply(wire):
    if not requests.matches(KEY, wire):
        return None
    copier = Copier(KEY, 5, 30, 200)
    try:
        copied = requests.is_answer(wire) and copier.copy(wire, lambda *_: True)
    except (reader.MalformedError, IndexError):
        copied = None
    try:
        message = reader.parse(wire)
    except reader.MalformedError as error:
        message = error
    return copied and (copier.writer.records().wire, copier.ttl, copier.rcode), message, requests.read_status(wire)


def datagrams(data):
    """Pieces of it go to a listener's socket and back."""
    family, host, wildcard = PLACES[len(data) % 2]
    pieces = [data[at:][:9000] for at in range(len(data) % 5 + 1)]
    with socket.socket(family, socket.SOCK_DGRAM) as server, socket.socket(family, socket.SOCK_DGRAM) as client:
        server.bind((wildcard if len(data) % 3 else host, 0))
        batches, received = Batches(UdpSocket(server)), []
        client.connect((host, server.getsockname()[1]))
        for piece in pieces:
            client.send(piece)
        while len(received) < len(pieces):
            server.settimeout(PATIENCE)
            server.recv(1, socket.MSG_PEEK)
            server.setblocking(False)
            received += batches.receive()
        assert batches.send([(route, wire, 0) for route, wire, _ in received]) == []
        echoes = [syscalls.receive(client.fileno()) for _ in pieces]
        return echoes, [batches.address(host) for *_, host in received]


def stream(scheme):
    return lambda data: transport_targets.served(scheme, transport_targets._cut(data))


TARGETS = {
    "query": (query, dns_targets.query.samples, 0.2),
    "reply": (reply, [*dns_targets.REPLIES, *USUAL_REPLIES * 2], 1),
    "doq": (_asks_for_keepalive, dns_targets.query.samples, 0.2),
    "datagrams": (datagrams, dns_targets.query.samples, 0.1),
    "framing": (framing.split, [sample[1:] for sample in transport_targets.length_prefixes.samples], 1),
    "tcp": (stream("tcp"), transport_targets.tcp_session.samples, 0.03),
    "http": (stream("http"), [b"\xff" + transport_targets._conversation("h2c")], 0.03),
}
"""With the samples that are damaged, and a share of the inputs that suits its cost."""
