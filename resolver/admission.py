"""The first stage: who may ask, how often, and which view of the names they get."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import dns.rcode
from dns.edns import EDECode

from boundary.items import Client
from boundary.networks import within
from resolver.cache.entry import Entry, failure
from resolver.counters import Counters
from resolver.setup import Setup
from resolver.shaping import Shaper
from resolver.stages import TRUNCATE, Policy

NOT_ALLOWED = failure(EDECode.PROHIBITED, "this address is not in the server's allow list", dns.rcode.REFUSED)
TOO_FAST = failure(EDECode.OTHER, "too many queries a second from this address", dns.rcode.REFUSED)

REMEMBERED_CLIENTS = 16384
METERED_CLIENTS = 262144
"""In one second. More can only be forged addresses, and they are sent to TCP."""

_serials = count(step=2)


@dataclass(slots=True)
class View:
    """What clients with one policy and one kind of transport have in common: the same query gets the same bytes."""

    policy: Policy
    shaper: Shaper
    rcodes: list[int]
    serial: int = field(default_factory=lambda: next(_serials))
    """Even, and never used again; the odd number after it stands for queries with DO."""
    recent: dict[bytes, tuple[bytes, int, int]] = field(default_factory=dict)
    """This second's cache hits: from the query to the answer (both without ID), its lifetime and its rcode."""


class Standing(NamedTuple):
    view: View
    allowed: bool
    watched: bool
    """Whether `Admission.refusal` has to see each query."""


class Admission:
    def __init__(self, setup: Setup, counters: Counters, limits: Counter[str]) -> None:
        self._setup = setup
        self._counters = counters
        self._limits = limits
        self._standings: dict[Client, Standing] = {}
        self._views: dict[tuple[int, str, Shaper], View] = {}
        self._asked: dict[tuple[str, bool], int] = {}

    def standing(self, client: Client) -> Standing:
        standing = self._standings.get(client)
        if standing is None:
            if len(self._standings) >= REMEMBERED_CLIENTS:
                self._standings.clear()
            allowed = within(client.address, self._setup.allow)
            metered = self._setup.limits.queries_per_second > 0 and not within(client.address, self._setup.exempt)
            standing = self._standings[client] = Standing(self._view(client), allowed, metered or not allowed)
        return standing

    def refusal(self, client: Client, standing: Standing) -> Entry | None:
        if not standing.allowed:
            self._limits["allow"] += 1
            return NOT_ALLOWED
        # Datagrams are counted apart, so that forged ones cannot use up an address's share of TCP.
        who = client.address, client.datagram
        asked = self._asked.get(who, 0)
        crowded = not asked and client.datagram and len(self._asked) >= METERED_CLIENTS
        if asked >= self._setup.limits.queries_per_second or crowded:
            self._limits["queries_per_second"] += 1
            return TRUNCATE if client.datagram else TOO_FAST
        self._asked[who] = asked + 1
        return None

    def begin_second(self) -> None:
        self._asked.clear()
        self.forget_answers()

    def forget_answers(self) -> None:
        for view in self._views.values():
            view.recent.clear()

    def _view(self, client: Client) -> View:
        setup = self._setup
        policy = setup.policies(client)
        shaper = Shaper(
            datagram_size=setup.limits.udp_answer_bytes if client.datagram else 0,
            pads=client.encrypted,
            idle_timeout=setup.idle_timeout if client.keepalive else None,
            nsid=setup.nsid,
        )
        kind = id(policy), client.transport, shaper
        if kind not in self._views:
            self._views[kind] = View(policy, shaper, self._counters.rcodes[client.transport])
        return self._views[kind]
