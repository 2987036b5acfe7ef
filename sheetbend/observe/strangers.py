"""Logs clients that `allow` keeps out, since that is more often a mistake than an intruder."""

import logging
import time
from collections.abc import Callable

from boundary.items import Client
from boundary.networks import within
from sheetbend.config.schema import Config

log = logging.getLogger(__name__)

PAUSE_SECONDS = 60
MOST_HINTS = 10
"""The most such warnings between two reloads. A server on the Internet refuses strangers all day."""


def noting_strangers(identify: Callable[[Client], Client], config: Config) -> Callable[[Client], Client]:
    """Wraps `identify`, which the core calls once for each client, so that it also logs refused ones."""
    told: dict[str, float] = {}

    def identify_and_note(client: Client) -> Client:
        known = identify(client)
        if len(told) >= MOST_HINTS or known.name or within(known.address, config.allow + config.deny):
            return known
        if known.address not in told and all(time.monotonic() - at >= PAUSE_SECONDS for at in told.values()):
            told[known.address] = time.monotonic()
            other_way = "" if config.allow_attached else ", or set allow_attached = true for this machine's networks"
            log.warning("refused %s, which is not in `allow`; to serve it, add it there%s", known.address, other_way)
        return known

    return identify_and_note
