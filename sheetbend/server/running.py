"""What is in force now."""

import asyncio
import gc
from dataclasses import dataclass, field

from sheetbend.cache.flushes import Flushes
from sheetbend.wiring.components import Components
from transports.server.tls import ServerTls


@dataclass
class RunningConfig:
    """A worker gets its copy through the fork, so a replacement reads no file that may be broken by now.

    Nothing else may keep the components: the supervisor's frames live on in a worker, and would hold on to old lists.
    """

    components: Components
    tls: ServerTls
    flushes: Flushes = field(default_factory=Flushes)

    def swap(self, components: Components, old_in_use_for: float = 0) -> None:
        self.components = components
        asyncio.get_running_loop().call_later(old_in_use_for + 1, _collect)


def _collect() -> None:
    """An components has cycles, and its lists are few objects of great size, so the collector would be slow to come."""
    gc.unfreeze()
    gc.collect()
