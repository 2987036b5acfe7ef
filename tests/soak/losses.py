"""Says why a client went without an answer: what it got, and what the link, the kernel and the server did meanwhile."""

import socket
import struct
import time
from collections import Counter, deque
from pathlib import Path

import dns.flags
import dns.message
import dns.rcode

from tests.support.programs import PATIENCE


class Losses:
    """`sample` must be called about once a second."""

    def __init__(self, rig, link=None):
        self.explanations = []
        self._rig, self._link = rig, link
        self._samples = deque(maxlen=2 * PATIENCE)
        self._events = deque(maxlen=100)
        self.sample()

    def sample(self):
        self._samples.append((time.monotonic(), self._counts()))

    def note(self, event):
        """Records something that the soak does to the server."""
        self._events.append((time.monotonic(), event))

    def explain(self, who, connection, ticket, name, asked_at):
        """Prints the explanation at once, since the run may last for an hour yet."""
        before = [counts for at, counts in list(self._samples) if at <= asked_at] or [self._samples[0][1]]
        events = [f"{event} at {at - asked_at:+.2f} s" for at, event in list(self._events) if at > asked_at - 5]
        stalls = list(self._link.stalls) if self._link else ()
        lines = [
            f"LOST: {who} asked for {name} {time.monotonic() - asked_at:.2f} s ago, and got {_got(connection, ticket)}",
            f"its connection: {_state(connection)}",
            f"the soak: {', '.join(events) or 'did nothing special'}",
            f"counted meanwhile: {dict(self._counts() - before[-1]) or 'nothing'}",
            f"the link dropped: {self._dropped(connection, asked_at) or 'nothing'}",
            *(
                f"the link stalled for {late:.2f} s at {at - asked_at:+.2f} s"
                for at, late in stalls
                if at > asked_at - 10
            ),
            *(f"log: {line}" for line in self._rig.server.log.splitlines()[-3:]),
        ]
        self.explanations.append("\n  ".join(lines))
        print(self.explanations[-1], flush=True)

    def _counts(self):
        counters, counts = self._rig.counters(), Counter()
        for title in "limits", "undeliverable", "endings":
            counts.update({f"{title}.{name}": count for name, count in getattr(counters, title).items()})
        names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines() if line[:4] == "Udp:")
        counts["datagrams dropped at any full socket"] = int(values[names.index("RcvbufErrors")])
        return counts

    def _dropped(self, connection, since):
        port = connection.socket.getsockname()[1]
        return ", ".join(
            f"{'to' if each.to_server else 'from'} the server at {each.at - since:+.2f} s"
            for each in (list(self._link.dropped) if self._link else ())
            if each.client_port == port and each.at > since - 5
        )


def _state(connection):
    state = "established" if connection.ready else "still in its handshake, so no query was sent"
    if connection.datagram:
        return state
    info = connection.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
    timeout, round_trip, repeats = struct.unpack("8xI56xI28xI", info)  # tcpi_rto, tcpi_rtt and tcpi_total_retrans
    return f"{state}; round trip {round_trip / 1e6:.2f} s, timeout {timeout / 1e6:.2f} s, {repeats} retransmissions"


def _got(connection, ticket):
    if wire := connection.answers.get(ticket):
        reply = dns.message.from_wire(wire)
        details = [dns.flags.to_text(reply.flags), *map(str, (*reply.extended_errors(), *reply.answer))]
        return f"{dns.rcode.to_text(reply.rcode())} ({'; '.join(details)})"
    if failure := connection.failures.get(ticket):
        return "{} {} on its stream".format(*failure)
    ending = connection.ended or connection.closed
    return f"nothing before the connection ended with {ending}" if ending else "nothing"
