"""The upstreams of one zone, and the order in which they are asked."""

import asyncio
import math
from collections.abc import Callable, Collection, Mapping
from typing import Literal

from dns.edns import EDECode

from boundary.exchange import Exchange
from boundary.waiting import Waiters
from resolver.forwarding import loops
from resolver.forwarding.query import ForwardedQuery, Reply
from resolver.forwarding.upstream import PATIENCE, Health, Upstream
from resolver.result import KnownDownError, ResolutionError
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import CD, RD, Key, split_key

Strategy = Literal["ordered", "fastest"]

SAMPLING = 50
"""With `fastest`, one question in this many goes to the upstream heard from least lately, to measure it anew."""

TRIAL_INTERVAL, TRIAL_BURST = 0.25, 8
"""While every upstream is down, one question is still sent in so many seconds, and after a pause so many at once."""


class Forwarder:
    def __init__(
        self,
        exchanges: Mapping[str, Exchange],
        *,
        zone: Name = names.ROOT,
        secret: bytes = b"",
        strategy: Strategy = "ordered",
        streams: Collection[str] = (),
    ) -> None:
        """The names appear in logs, metrics and clients' errors. Every worker must have the same `secret`.

        An unencrypted exchange is taken to lose datagrams, unless it is named in `streams`.
        """
        self._upstreams = [
            Upstream(name, exchange, lossy=not (exchange.encrypted or name in streams), zone=zone, secret=secret)
            for name, exchange in exchanges.items()
        ]
        self._fastest = strategy == "fastest"
        self._waiters = Waiters(PATIENCE)
        self._questions = 0
        self._next_trial = -math.inf

    @property
    def capacity(self) -> int:
        """That of the upstream which is asked first."""
        return ([each for each in self._upstreams if each.up] or self._upstreams)[0].exchange.capacity

    async def ask(self, key: Key, checking_disabled: bool, deadline: float, skip: Collection[str] = ()) -> Reply:
        """Returns by `deadline` with NOERROR, NXDOMAIN or YXDOMAIN, or raises ResolutionError.

        Only the reply's header and question have been checked. `skip` names upstreams not to ask.
        """
        if loops.PREFIX in key:
            self._catch_loop(split_key(key)[0])
        order = self._order(skip)
        if order and not order[0].up and not order[0].looping:
            self._ration(order)
        return await ForwardedQuery(key, RD | CD if checking_disabled else RD, order, deadline).run()

    def begin(
        self, key: Key, checking_disabled: bool, deadline: float, ready: Callable[[], None]
    ) -> ForwardedQuery | None:
        """The first step of `ask`, which needs no task. None if the question needs more care than that."""
        if key.find(loops.PREFIX) >= 0 or not (order := self._order(()))[0].up:
            return None
        query = ForwardedQuery(key, RD | CD if checking_disabled else RD, order, deadline)
        query.begin(self._waiters, ready)
        return query

    @property
    def exchanges(self) -> dict[str, Exchange]:
        """By the upstream's name."""
        return {upstream.name: upstream.exchange for upstream in self._upstreams}

    def health(self) -> list[Health]:
        return [upstream.health() for upstream in self._upstreams]

    def close(self) -> None:
        """Stops probing. Resolutions under way may still ask, but no connection outlasts its requests."""
        for upstream in self._upstreams:
            upstream.close()

    def _order(self, skip: Collection[str]) -> list[Upstream]:
        """Those that are down come last."""
        up = [upstream for upstream in self._upstreams if upstream.up and upstream.name not in skip]
        if self._fastest:
            self._questions += 1
            up.sort(key=lambda each: each.rtt or 0.0 if self._questions % SAMPLING else each.last_reply)
        if len(up) == len(self._upstreams):
            return up
        down = [upstream for upstream in self._upstreams if not upstream.up and upstream.name not in skip]
        for upstream in down:
            upstream.needed(asyncio.get_running_loop().time())
        return up + down

    def _ration(self, down: list[Upstream]) -> None:
        now = asyncio.get_running_loop().time()
        if now < self._next_trial:
            text = "; ".join(f"upstream {upstream.name}: it is down" for upstream in down)
            raise KnownDownError(EDECode.NO_REACHABLE_AUTHORITY, text)
        self._next_trial = max(self._next_trial, now - TRIAL_INTERVAL * (TRIAL_BURST - 1)) + TRIAL_INTERVAL

    def _catch_loop(self, name: Name) -> None:
        now = asyncio.get_running_loop().time()
        if any(upstream.came_back(name, now) for upstream in self._upstreams):
            raise ResolutionError(EDECode.OTHER, f"forwarding loop: {names.labels(name)[-1].decode()} came back")
