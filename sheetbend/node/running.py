"""The configuration in force, with the parts that were built from it."""

from dataclasses import dataclass, field

from sheetbend.config.stored import Stored
from sheetbend.node.cache.flushes import Flushes
from sheetbend.node.wiring.components import Components
from transports.server.tls import ServerTls


@dataclass
class RunningConfig:
    """What is in force now. A worker gets its copy through the fork, so it reads no file that may be broken by now.

    Nothing else may keep the components: the supervisor's frames live on in a worker, and would hold on to old lists.
    """

    components: Components
    tls: ServerTls
    workers: int = 1
    stored: Stored = field(default_factory=Stored)
    """The settings store. Only the control plane keeps it up to date."""
    flushes: Flushes = field(default_factory=Flushes)
