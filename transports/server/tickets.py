"""The keys of session tickets. They change each period, in all workers alike and without a message between them."""

import hmac
import os
import time

TICKET_SECONDS = 7200
"""A ticket's life, and a key's period. A key opens tickets for one period more."""


class TicketKeys:
    """Make it before forking. Each key is a hash of the last, so what a thief finds opens no older ticket.

    With a `shared` secret, each key comes from that and the time of day, so that machines agree.
    """

    def __init__(self) -> None:
        self.shared = b""
        self._own: tuple[bytes, ...] = (os.urandom(32),)
        self._period = time.monotonic() // TICKET_SECONDS

    def now(self) -> float:
        """By a clock on which all who share the keys agree."""
        return time.time() if self.shared else time.monotonic()

    def current(self) -> tuple[bytes, ...]:
        """The first makes tickets, and all open them. Call it now and then, so that old ones are forgotten."""
        while self._period < time.monotonic() // TICKET_SECONDS:
            self._period += 1
            self._own = hmac.digest(self._own[0], b"next", "sha256"), self._own[0]
        if not self.shared:
            return self._own
        period = int(self.now() // TICKET_SECONDS)  # another machine's clock may be ahead
        return tuple(hmac.digest(self.shared, b"tickets %d" % (period + step), "sha256") for step in (0, -1, 1))
