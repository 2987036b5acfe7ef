"""The interface of all test clients."""

from base64 import urlsafe_b64encode
from itertools import count

MEDIA_TYPE = b"application/dns-message"
PATH = b"/dns-query"


class Client:
    """A driver sends what `outgoing` returns, hands in what arrives, and calls `outgoing` again by `timer`.

    Queries may be asked at once: they wait for the handshake. Each has a ticket, counted from zero. FIN and RST
    are the driver's business; other endings are methods of the clients that have them.
    """

    datagram = False
    """Whether `outgoing` and `receive` deal in datagrams, and not in pieces of a byte stream."""
    timer = None
    ready = True
    """The handshake is done."""

    def __init__(self):
        self.answers = {}
        """From ticket to DNS message, in the order of arrival."""
        self.failures = {}
        """From ticket to ("status", HTTP status) or ("reset", error code)."""
        self.heads = {}
        """From ticket to the headers of its HTTP response, with `:status`."""
        self.goaways = []
        """The server's, each as (stream ID, error code)."""
        self.closed = None
        """How the server ended it: "close_notify", "tls_error", "eof", or ("quic", error code)."""
        self._tickets = count()

    def ask(self, wire):
        """Returns the ticket. The client sets the message ID: to the ticket where it tells answers apart, else 0."""
        raise NotImplementedError

    def ask_partly(self, wire):
        """Sends a query that is never finished."""
        raise NotImplementedError

    def outgoing(self, now):
        """A list of bytes."""
        raise NotImplementedError

    def receive(self, data, now):
        raise NotImplementedError

    def receive_eof(self):
        self.closed = self.closed or "eof"

    @property
    def settled(self):
        return len(self.answers) + len(self.failures)

    def _answered(self, ticket, wire):
        assert ticket not in self.answers, f"query {ticket} got two answers"
        self.answers[ticket] = bytes(wire)


class Doh:
    """What the three HTTP versions share. Each has `request(method, path, headers, body, finish)`."""

    path = PATH

    def ask(self, wire, method="POST", finish=True):
        wire = bytes(2) + wire[2:]
        if method == "GET":
            return self.request(b"GET", self.path + b"?dns=" + urlsafe_b64encode(wire).rstrip(b"="))
        headers = [(b"content-type", MEDIA_TYPE), (b"content-length", b"%d" % len(wire))]
        return self.request(b"POST", self.path, headers, wire if finish else wire[:-5], finish)

    def ask_partly(self, wire):
        return self.ask(wire, finish=False)

    def _responded(self, ticket, body):
        status = int(self.heads[ticket][b":status"])
        assert int(self.heads[ticket].get(b"content-length", len(body))) == len(body)
        if status == 200:
            self._answered(ticket, body)
        else:
            self.failures[ticket] = "status", status


def pseudo_headers(method, path, scheme=b"https"):
    return [(b":method", method), (b":scheme", scheme), (b":authority", b"localhost"), (b":path", path)]


def framed(wire):
    return len(wire).to_bytes(2) + wire
