"""The keys of session tickets. They change on a schedule, in all workers alike and without a message between them."""

import hmac
import os
import time

from OpenSSL import SSL

TICKET_SECONDS = 7200
"""How long a ticket is valid. A key is in use for two such periods."""
SHARED_CONTEXTS = 90 * 86400 // (2 * TICKET_SECONDS)
"""Enough TLS keys for 90 days. Each takes 18 KiB, in memory that the workers share."""


class TicketKeys:
    """The ticket keys of QUIC and of TLS over TCP. Make it before forking, so that the workers share them.

    For QUIC we seal tickets ourselves. Each key is a hash of the last, so a stolen key opens no older ticket. With a
    `shared` secret, each key comes from that and the time of day, so that several machines agree.

    Over TCP, OpenSSL draws a random key for each context, and pyOpenSSL can neither read nor set it. So a key is a
    context, and workers share only the contexts that were made before they were forked.
    """

    def __init__(self) -> None:
        self.shared = b""
        self._own: tuple[bytes, ...] = (os.urandom(32),)
        self._contexts: list[SSL.Context] = []
        self._period = time.monotonic() // TICKET_SECONDS

    def prepare_for_workers(self) -> None:
        """Makes the TLS keys of the coming months. When those are used up, each worker makes its own."""
        self._contexts += [SSL.Context(SSL.TLS_SERVER_METHOD) for _ in range(SHARED_CONTEXTS)]

    def now(self) -> float:
        """Returns the time, by a clock on which all who share the keys agree."""
        return time.time() if self.shared else time.monotonic()

    def current(self) -> tuple[bytes, ...]:
        """Returns QUIC's keys: the first makes tickets, and all open them. Any call also forgets all expired keys."""
        self._rotate()
        if not self.shared:
            return self._own
        period = int(self.now() // TICKET_SECONDS)  # another machine's clock may be ahead
        return tuple(hmac.digest(self.shared, b"tickets %d" % (period + step), "sha256") for step in (0, -1, 1))

    def context(self) -> SSL.Context:
        """Returns the context whose key makes and opens the tickets of TLS over TCP just now."""
        self._rotate()
        if not self._contexts:
            self._contexts = [SSL.Context(SSL.TLS_SERVER_METHOD)]
        return self._contexts[0]

    def _rotate(self) -> None:
        while self._period < time.monotonic() // TICKET_SECONDS:
            self._period += 1
            self._own = hmac.digest(self._own[0], b"next", "sha256"), self._own[0]
            if not self._period % 2:
                self._contexts = self._contexts[1:]
