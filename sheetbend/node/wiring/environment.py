"""The clock, randomness and network that the resolver is given. The simulator gives its own."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random, SystemRandom

from boundary.exchange import Dial, Exchange
from transports.client import plain, schemes
from transports.client.trust import CertificateTrust
from transports.endpoint import Endpoint


@dataclass(frozen=True)
class Environment:
    clock: Callable[[], float] = time.time
    random: Random = field(default_factory=SystemRandom)
    """The source of randomness. The system's has no state, so forked workers do not choose alike."""
    dial: Dial = plain.dial
    """Reaches authoritative servers."""
    exchanges_with: Callable[[Endpoint, CertificateTrust, Counter[str] | None], Callable[[str], Exchange]] = (
        schemes.exchanges_with
    )
    """Reaches a forwarder's upstream, at any of its addresses."""


SYSTEM = Environment()
