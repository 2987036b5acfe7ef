"""The client that does nothing wrong while another floods. It asks nothing twice."""

import math
import os
import select
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from tests.soak.floods import name_query
from tests.support.clients.sockets import connect

CACHED = name_query(b"cached")
PAUSE = 0.005
PATIENCE = 2.0
"""After the last query."""


@dataclass
class Sample:
    sent: float
    took: float = math.inf
    """Until the right answer. An error counts as none."""


def ask_over_udp(server, source, going_on):
    """Asks for the cached name every 5 ms, and for a new one every 25. Returns the samples of both."""
    hits, misses, waiting, due = [], [], {}, time.monotonic()
    with socket.socket(socket.AF_INET6 if ":" in source else socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind((source, 0))
        sock.connect((server.host, server.ports["udp"]))
        while (asking := going_on()) or (waiting and time.monotonic() < due + PATIENCE):
            if asking and (now := time.monotonic()) >= due:
                due, kinds = now + PAUSE, [(hits, CACHED), (misses, new_query())]
                for samples, wire in kinds[: 1 if len(hits) % 5 else 2]:
                    number = ((len(hits) + len(misses)) % 2**16).to_bytes(2)
                    samples.append(waiting.setdefault(number, Sample(now)))
                    sock.send(number + wire[2:])
            if select.select([sock], [], [], max(0, due - time.monotonic()) if asking else PAUSE)[0]:
                reply = sock.recv(2048)
                if (sample := waiting.pop(reply[:2], None)) and has_address(reply):
                    sample.took = time.monotonic() - sample.sent
    return hits, misses


def ask_in_session(session, wire):
    sample = Sample(time.monotonic())
    with suppress(AssertionError, OSError):
        if has_address(session.exchange(wire)):
            sample.took = time.monotonic() - sample.sent
    return sample


def ask_in_new_session(server, kind, source, wire):
    """From the first packet to the answer."""
    sample = Sample(time.monotonic())
    with suppress(AssertionError, OSError), connect(server, kind, source=source) as session:
        if has_address(session.exchange(wire)):
            sample.took = time.monotonic() - sample.sent
    return sample


def new_query():
    return name_query(os.urandom(8).hex().encode())


def has_address(reply):
    return reply[3] & 15 == 0 and reply[6:8] == b"\0\1"
