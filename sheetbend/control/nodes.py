"""How the control plane reaches its nodes, whether they are objects in this process or workers."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import dns.exception
import dns.message

from sheetbend.base.channel import ChannelClosedError
from sheetbend.base.errors import UserError
from sheetbend.node.node import ListeningSockets, Node, Report
from sheetbend.observe.metrics import Metrics, merged

P = ParamSpec("P")
T = TypeVar("T")

REPORT_SECONDS = 1
"""A node that takes longer to report is represented by its last report."""


class NodeHandle(Protocol):
    """One node. An order is a method of `Node`, with its arguments."""

    slot: int
    pid: int

    @property
    def responsive(self) -> bool:
        """Whether it serves, and its event loop turns."""

    @property
    def report(self) -> Report:
        """The latest report that the node has sent."""

    @property
    def reported_at(self) -> float:
        """The monotonic time of that report."""

    def call(
        self, order: Callable[Concatenate[Node, P], Awaitable[T]], /, *args: P.args, **_: P.kwargs
    ) -> Awaitable[T]:
        """Gives an order. The result raises its UserError, or ChannelClosedError if the node's process has ended."""

    def notify(self, order: Callable[Concatenate[Node, P], None], /, *args: P.args, **_: P.kwargs) -> None:
        """Gives an order without waiting for it, so a node that is stuck holds up nobody."""

    def hand_over(self, sockets: ListeningSockets) -> Callable[[], ListeningSockets]:
        """Returns an argument for an order, which the node calls once to get its own copies of the sockets."""


class LocalNode:
    """The handle of a node on the control plane's own event loop."""

    def __init__(self, node: Node) -> None:
        self.slot, self.pid, self._node = 0, os.getpid(), node

    @property
    def responsive(self) -> bool:
        return not self._node.stopping

    @property
    def report(self) -> Report:
        return self._node.report()

    @property
    def reported_at(self) -> float:
        return time.monotonic()

    def call(self, order: Callable[..., Awaitable[T]], /, *args: Any, **_: Any) -> Awaitable[T]:
        return order(self._node, *args)

    def notify(self, order: Callable[..., None], /, *args: Any, **_: Any) -> None:
        order(self._node, *args)

    def hand_over(self, sockets: ListeningSockets) -> Callable[[], ListeningSockets]:
        return {endpoint: sock.dup() for endpoint, sock in sockets.items()}.copy


class Nodes:
    """All nodes of a server. Whoever starts a node puts its handle here."""

    def __init__(self) -> None:
        self.handles: list[NodeHandle] = []
        self.departed: Metrics = Counter()
        """What the nodes that have ended had counted."""

    @property
    def responsive(self) -> list[NodeHandle]:
        return [node for node in self.handles if node.responsive]

    def metrics(self) -> Metrics:
        """Returns the sum of the nodes' counters, from their latest reports."""
        return merged([self.departed, *(node.report.metrics for node in self.handles)])

    def call_all(
        self, order: Callable[Concatenate[Node, P], Awaitable[T]], /, *args: P.args, **_: P.kwargs
    ) -> Awaitable[list[T]]:
        """Gives the order to the nodes that exist now. The result has their results, as `replies` gives them."""
        return replies([node.call(order, *args, **_) for node in self.handles])

    async def call_one(self, order: Callable[Concatenate[Node, P], Awaitable[T]], /, *args: P.args, **_: P.kwargs) -> T:
        """Gives the order to any node that serves. Raises UserError if there is none."""
        for result in await replies([node.call(order, *args, **_) for node in self.responsive[:1]]):
            return result
        raise UserError("no worker is serving just now; try again")

    def notify_all(self, order: Callable[Concatenate[Node, P], None], /, *args: P.args, **_: P.kwargs) -> None:
        for node in self.handles:
            node.notify(order, *args, **_)

    async def resolve(self, name: str, rdtype: str) -> dns.message.Message | None:
        """Asks a node for the server's own needs, past the lists. Returns None if no node can be asked."""
        with suppress(UserError, dns.exception.DNSException):
            return dns.message.from_wire(await self.call_one(Node.resolve, name, rdtype))
        return None

    async def call_quickly(self, order: Callable[[Node], Awaitable[T]]) -> list[T]:
        """Gives the order to the nodes that serve. If one takes longer than `REPORT_SECONDS`, there is no result."""
        with suppress(TimeoutError):
            async with asyncio.timeout(REPORT_SECONDS):
                return await replies([node.call(order) for node in self.responsive])
        return []


async def replies(calls: list[Awaitable[T]]) -> list[T]:
    """Waits for all the calls. Leaves out the nodes that ended meanwhile, and raises the first other exception."""
    results = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if not isinstance(outcome, BaseException):
            results.append(outcome)
        elif not isinstance(outcome, ChannelClosedError):
            raise outcome
    return results
