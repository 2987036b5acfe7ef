"""Chooses whose datagrams are lost when a UDP socket fills faster than its queries can be answered, or even refused.

The kernel would drop those of all clients alike. A flood over TCP fills only its own connection, and this gives UDP
the same property: the excess is taken from the senders that get mostly errors anyway. Nothing is dropped for as long
as reading keeps up. A dropped datagram was never accepted, just as if the kernel had dropped it.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from boundary.items import Answer, Ticket

FULL = 0.25
"""The part of the receive buffer from which a growing queue counts as overflowing. The rest gives time to react."""
PERIOD = 0.05
"""Seconds for which answers are counted, and over which the queue must have grown."""
FEWEST_ERRORS = 4
"""In a period. A flooder is a sender that gets at least so many, and more errors than other answers."""
FORGIVEN_AFTER = 1.0
"""Seconds without an error, or without a dropped datagram, after which a sender is a flooder no longer."""
ERROR_RATE, MOST_CREDIT = 3000, 1024
"""Flooders are let in as fast as they can be served, plus so many a second that get an error, and so many at once."""

Datagram = tuple[Ticket, bytes, Any]
"""Its route, its bytes and its sender's host."""


class Overflow:
    """Watches one socket while its queue is long, and thins out the datagrams of flooders."""

    def __init__(self, fullness: Callable[[], float], host: Callable[[Ticket], Hashable], acted: Counter[str]) -> None:
        self.watching = False
        """Whether `check`, `thin` and `note` must see every wake-up and every answer."""
        self._fullness, self._host, self._acted = fullness, host, acted
        self._flooders: dict[Hashable, float] = {}
        """Until when each is one. The key is a route, which names one socket, or a host that floods from many."""
        self._answers: Counter[Hashable] = Counter()
        self._errors: Counter[Hashable] = Counter()
        self._period_ends = self._was_full = self._credit = self._checked = 0.0
        self._dropped = False

    def check(self, now: float) -> None:
        """Is called before reading, if many datagrams wait or while `watching`."""
        self._credit = min(MOST_CREDIT, self._credit + (now - self._checked) * ERROR_RATE)
        self._checked = now
        if self.watching and now < self._period_ends:
            return
        full = self._fullness()
        if self.watching:
            growing = min(full, self._was_full) >= FULL and full >= 0.95 * self._was_full
            self._find_flooders(now, overflowing=growing or self._dropped)
        self.watching = full >= FULL or bool(self._flooders)
        self._period_ends, self._was_full, self._dropped = now + PERIOD, full, False

    def thin(self, datagrams: list[Datagram]) -> list[Datagram]:
        """Returns the datagrams to accept: all of the other senders', and the flooders' as far as the credit goes."""
        flooders, room, kept = self._flooders, self._credit, []
        for datagram in datagrams:
            if datagram[0] in flooders or datagram[2] in flooders:
                room -= 1
                if room < 0:
                    continue
            kept.append(datagram)
        if len(kept) < len(datagrams):
            self._dropped = True
            self._acted["udp_backlog"] += len(datagrams) - len(kept)
        return kept

    def note(self, answers: list[Answer]) -> None:
        errors = [answer[0] for answer in answers if _is_error(answer[1])]
        self._answers.update([answer[0] for answer in answers])
        self._errors.update(errors)
        self._credit = max(0, self._credit - len(errors))

    def _find_flooders(self, now: float, overflowing: bool) -> None:
        """A socket is judged before its host, so that one program's flood does not harm the others there."""
        flooders = {sender: until for sender, until in self._flooders.items() if until > now}
        answers: Counter[Hashable] = Counter()
        errors: Counter[Hashable] = Counter()
        for route, count in self._answers.items():
            failed = self._errors.get(route, 0)
            sender = route if route in flooders or _floods(failed, count) else self._host(route)
            answers[sender] += count
            errors[sender] += failed
        for sender, failed in errors.items():
            if overflowing and (failed if sender in flooders else _floods(failed, answers[sender])):
                flooders[sender] = now + FORGIVEN_AFTER
        self._flooders = flooders
        self._answers.clear()
        self._errors.clear()


def _floods(errors: int, answers: int) -> bool:
    return errors >= FEWEST_ERRORS and 2 * errors > answers


def _is_error(answer: bytes) -> bool:
    """Returns whether the header says SERVFAIL, REFUSED or truncated, which are the three forms of a refusal."""
    return answer[3] & 0xF == 2 or answer[3] & 0xF == 5 or answer[2] & 2 != 0
