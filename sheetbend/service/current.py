"""What is in force now."""

from dataclasses import dataclass, field

from sheetbend.service.flushes import Flushes
from sheetbend.wiring.assembly import Assembly
from transports.server.tls import ServerTls


@dataclass
class Current:
    """A worker gets its copy through the fork, so a replacement reads no file that may be broken by now.

    Nothing else may keep the assembly: the supervisor's frames live on in a worker, and would hold old lists for ever.
    """

    assembly: Assembly
    tls: ServerTls
    flushes: Flushes = field(default_factory=Flushes)
