"""Follows the machine from one network to the next, and opens the way to a login page on command."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from itertools import count

from sheetbend.base import neighbours
from sheetbend.base.errors import UserError
from sheetbend.base.ticks import next_tick
from sheetbend.config.host_network import HostNetwork, follows_system, is_own, system_resolvers
from sheetbend.config.schema import Config
from sheetbend.control.health.judgement import Problem
from sheetbend.control.runtime import Runtime

log = logging.getLogger(__name__)

POLL_SECONDS = 1
QUIET_POLLS = 30
"""While the kernel tells of no change, the network is read only at one in so many polls."""
NETLINK_GROUPS = 0x1 | 0x10 | 0x40 | 0x80 | 0x100 | 0x400 | 0x40000
"""From rtnetlink.h: links, and the addresses, routes and rules of IPv4 and of IPv6."""
RETRY_SECONDS = 10
"""The pause after a change of network that could not be applied, as when some file is broken."""
LONGEST_PORTAL = 3600

PORTAL = Problem(
    "the portal",
    "Queries go to the network's own resolver, unencrypted and unvalidated; log in, then run `sheetbend portal off`.",
    quiet=True,
)
NOT_FOLLOWED = Problem(
    "following the network", "The network has changed, but the server could not adapt to it; see the log for the cause."
)


class KernelNotices:
    """Says whether the machine's links, addresses or routes may have changed. Only Linux can rule that out."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None

    def any_since_last_call(self) -> bool:
        if self._socket:
            try:
                self._socket.recv(1)
            except BlockingIOError:
                return False
            except OSError:  # notices may have been lost
                pass
        self.close()  # which discards the other notices, however many there are
        with suppress(OSError):
            self._socket = neighbours.subscribe(NETLINK_GROUPS)
        return True

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


class NetworkWatch:
    def __init__(self, runtime: Runtime, load: Callable[[], Awaitable[None]]) -> None:
        """`load` builds the configuration in force again, with the result of `read`."""
        self._runtime, self._load = runtime, load
        self._portal = 0.0, 0.0
        """When the portal mode begins and ends, by the wall clock, which goes on while a laptop sleeps."""

    def read(self, config: Config) -> HostNetwork:
        return HostNetwork.read(config, portal=self._portal[0] <= time.time() < self._portal[1])

    async def portal(self, seconds: float | str) -> list[str]:
        """Sends all queries to the network's own resolver for so many seconds. Zero ends that."""
        if not 0 <= (seconds := float(seconds)) <= LONGEST_PORTAL:
            raise UserError(f"the portal mode can last at most {LONGEST_PORTAL} seconds")
        resolvers = ", ".join(each.host for each in system_resolvers(self._runtime.config))
        if seconds and not resolvers:
            raise UserError("the system names no resolver but this one; `sheetbend doctor` says where we look")
        self._portal = (now := time.time()) - 1, now + seconds
        await self._follow()
        if not seconds:
            return ["queries go where the configuration says"]
        return [f"for {seconds:g} s, queries go to {resolvers}, unencrypted and unvalidated; log in now"]

    async def run(self) -> None:
        """Reads the network when it may have changed. Nothing tells when the system names other resolvers."""
        seen = None
        with closing(KernelNotices()) as notices:
            for polls in count():
                specs = self._runtime.components.specs
                is_news = notices.any_since_last_call() or specs is not seen or polls % QUIET_POLLS == 0
                if is_news or specs.network.portal or follows_system(specs.written):
                    seen = specs if await self._look() else None
                await next_tick(POLL_SECONDS)

    async def _look(self) -> bool:
        """Applies any change of the network, and returns whether that has worked."""
        try:
            self._check_listeners()
            await self._follow()
        except UserError as error:
            log.error("cannot follow the change of network: %s", error)
            self._runtime.health.report(NOT_FOLLOWED)
            await asyncio.sleep(RETRY_SECONDS)
            return False
        self._runtime.health.clear(NOT_FOLLOWED.subject)
        return True

    async def _follow(self) -> None:
        specs = self._runtime.components.specs
        if (new := self.read(specs.written)) != specs.network:
            await self._load()
            if new.route != specs.network.route:
                log.info("the network has changed; failures of upstream servers are forgotten")
        self._runtime.health.show(PORTAL.subject, [PORTAL] if self._runtime.components.specs.network.portal else [])

    def _check_listeners(self) -> None:
        """Reports listeners whose address the machine lacks. They are bound all the same, and serve once it comes."""
        hosts = {each.host for each in self._runtime.components.config.listen} - {"0.0.0.0", "::", "127.0.0.1"}
        text = "This machine lacks the address {} now; it is served when it comes, or correct `listen`."
        missing = [Problem(f"the address {host}", text.format(host)) for host in sorted(hosts) if not is_own(host)]
        self._runtime.health.show("listeners", missing)
