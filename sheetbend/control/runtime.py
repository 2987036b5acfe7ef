"""What all parts of the control plane share."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from boundary.tasks import Tasks
from sheetbend.base.errors import UserError
from sheetbend.config.schema import Config
from sheetbend.control.health.conditions import CONDITIONS
from sheetbend.control.health.judgement import ServerHealth
from sheetbend.control.nodes import Nodes
from sheetbend.node.host import Host
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components

T = TypeVar("T")


class Runtime:
    """The running configuration, the nodes, the health and the tasks. `ControlPlane` adds the parts to them."""

    def __init__(self, running: RunningConfig, host: Host) -> None:
        self.running, self.host, self.lock = running, host, host.lock
        self.changing = asyncio.Lock()
        """Held through a whole change of the configuration. Take it before `lock`, which only the swap holds."""
        self.nodes, self.health = Nodes(), ServerHealth(CONDITIONS)
        self.tasks = Tasks(self.health.task_failed)
        self._started = asyncio.Event()
        """Set once the nodes serve, or never will."""
        self._background: dict[str, asyncio.Task[None]] = {}

    @property
    def components(self) -> Components:
        return self.running.components

    @property
    def config(self) -> Config:
        """The configuration as it was written, before the present network was applied to it."""
        return self.components.specs.written

    @property
    def stopping(self) -> bool:
        return self.host.stopping

    @property
    def serving(self) -> bool:
        """Whether the start is over, and no stop has begun."""
        return self._started.is_set() and not self.stopping

    def check_running(self) -> None:
        if self.stopping:
            raise UserError("the server is stopping")

    def in_background(self, name: str, work: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
        """Ends the background task of this name, and starts `work` in its place. It runs until the server stops."""
        if old := self._background.pop(name, None):
            old.cancel()
        if work and not self.stopping:
            self._background[name] = self.tasks.spawn(work(), name)

    async def uninterrupted(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work in a task of ours, so that cancelling the caller cannot leave a change half made."""
        task = asyncio.create_task(work)

        async def own() -> None:
            await asyncio.gather(task, return_exceptions=True)

        self.tasks.spawn(own(), "a control command")
        return await asyncio.shield(task)

    async def addresses(self, host: str) -> list[str]:
        """Resolves a host through a node. It waits for the nodes, since the first downloads begin before they serve."""
        await self._started.wait()
        found = await asyncio.gather(self.nodes.resolve(host, "A"), self.nodes.resolve(host, "AAAA"))
        rrsets = (rrset for reply in found if reply for rrset in reply.answer)
        return [record.address for rrset in rrsets for record in rrset if hasattr(record, "address")]
