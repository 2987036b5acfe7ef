"""What the control plane needs of those who serve."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable

import dns.name

from sheetbend.config.schema import Config
from sheetbend.control.downloads.copies import Outcome
from sheetbend.control.sockets import BindAddress
from sheetbend.control.tls.keeper import Renew
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.wiring.components import Components
from sheetbend.observe.metrics import Metrics
from sheetbend.policy.lists.sources import ListSource
from sheetbend.policy.steering import Steering
from transports.server.credentials import Challenges


class WorkerLink(ABC):
    """The supervisor reaches its processes this way, and an embedded control plane its one server."""

    @abstractmethod
    def _serving(self) -> int:
        """How many workers serve."""

    @abstractmethod
    def _worker_pids(self) -> list[int]: ...

    @abstractmethod
    def _held_addresses(self) -> set[BindAddress]:
        """Where a worker holds a socket."""

    @abstractmethod
    def _worker_metrics(self) -> Metrics:
        """As they last reported them."""

    @abstractmethod
    async def _refresh_metrics(self) -> None:
        """Has the workers report now, and hand in their records."""

    @abstractmethod
    async def _flush(self, top: dns.name.Name, now: int) -> int: ...

    @abstractmethod
    async def _lookup(self, name: dns.name.Name) -> dict[str, list[str]]: ...

    @abstractmethod
    async def _explain(self, request: ExplainRequest) -> list[str]: ...

    @abstractmethod
    async def _commit(self, new: Components) -> None:
        """Makes these the running components, at once, and has the workers serve with them on the new sockets."""

    @abstractmethod
    async def _steer(self, steering: Steering) -> None:
        """Puts it in force, here and in every worker. The caller holds the lock."""

    @abstractmethod
    async def _download(self, source: ListSource, config: Config) -> Outcome:
        """Runs `refresh_copy`, where it cannot hold up the event loop."""

    @abstractmethod
    async def _addresses(self, host: str) -> list[str]:
        """As a worker resolves them."""

    def _change_tls(self, order: Renew | Challenges) -> Awaitable[object]:
        """Repeats a change of `running.tls` in each worker that has a copy. The result need not be awaited."""
        return asyncio.gather()
