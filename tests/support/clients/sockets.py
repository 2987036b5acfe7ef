"""Drives a client over a real socket."""

import select
import socket
import struct
import time
from contextlib import suppress

from tests.support.clients import SCHEMES, make_client
from tests.support.programs import PATIENCE


class Connection:
    """Nothing is sent or read except in `flush`, `step` and `until`. Other attributes are the client's."""

    def __init__(self, client, host, port, *, source=None, receive_buffer=None):
        self.client = client
        self.ended = None
        """What the socket has shown: "eof" or "reset"."""
        self.unsent = bytearray()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.socket = socket.socket(family, socket.SOCK_DGRAM if client.datagram else socket.SOCK_STREAM)
        if source:
            self.socket.bind((source, 0))
        if receive_buffer or client.datagram:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer or 2**20)
        if not client.datagram:
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.connect((host, port))
        self.socket.setblocking(False)

    def __getattr__(self, name):
        return getattr(self.client, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close_socket()

    def close_socket(self):
        """Over QUIC it sends CONNECTION_CLOSE first."""
        if hasattr(self.client, "quic") and self.socket.fileno() >= 0:
            self.client.close()
            self.flush()
        self.socket.close()

    def flush(self):
        """Sends what the system takes now. A failure shows in the next read."""
        for data in self.client.outgoing(time.monotonic()):
            if self.client.datagram:
                with suppress(OSError):
                    self.socket.send(data)
            else:
                self.unsent += data
        try:
            del self.unsent[: self.socket.send(self.unsent) if self.unsent else 0]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()

    def step(self, wait=0.0):
        self.flush()
        if self.client.timer is not None:
            wait = min(wait, max(0, self.client.timer - time.monotonic()))
        poll = select.poll()
        if not self.ended:
            poll.register(self.socket, select.POLLIN | (select.POLLOUT if self.unsent else 0))
        poll.poll(wait * 1000)
        while not self.ended and self._read():
            pass
        self.flush()

    def until(self, condition, what="the condition"):
        deadline = time.monotonic() + PATIENCE
        self.flush()
        while not condition():
            state = f"{len(self.answers)} answers, failures {self.failures}, closed by {self.closed}"
            assert time.monotonic() < deadline, f"gave up waiting for {what}: {state}"
            self.step(0.02)

    def wait_for(self, count):
        """Until so many queries have an outcome, or the connection has ended."""
        self.until(lambda: self.settled >= count or self.closed, f"{count} outcomes")

    def wait_closed(self):
        self.until(lambda: self.closed if self.client.datagram else self.ended, "the server to close")

    def exchange(self, wire, **options):
        ticket = self.ask(wire, **options)
        self.until(lambda: ticket in self.answers or ticket in self.failures or self.closed, "an answer")
        assert ticket in self.answers, (self.failures, self.closed)
        return self.answers[ticket]

    def fin(self):
        self.flush()
        self.until(lambda: self.ready and not self.unsent, "the input to be sent")
        self.socket.shutdown(socket.SHUT_WR)

    def reset(self):
        """RST over TCP. Over UDP the client just vanishes."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()

    def _read(self):
        try:
            data = self.socket.recv(2**16)
        except (BlockingIOError, ConnectionRefusedError):
            return False
        except ConnectionError:
            data, self.ended = b"", "reset"
        if data or self.client.datagram:
            self.client.receive(data, time.monotonic())
        else:
            self.ended = self.ended or "eof"
            self.client.receive_eof()
        return True


def connect(server, kind, *, host=None, source=None, receive_buffer=None, **options):
    """To a `tests.support.server.Server`. The options are the client's."""
    client = make_client(kind, server.ca_file, **options)
    port = server.ports[SCHEMES[kind]]
    return Connection(client, host or server.host, port, source=source, receive_buffer=receive_buffer)
