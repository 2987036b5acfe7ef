"""A signed hierarchy on real NSD servers, in a network namespace, for the rows that resolve from the root."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NoReturn

from benchmarks.configs import Setup, nsd_zones
from benchmarks.servers import NSD, UNSHARE, plain_listeners, serving
from benchmarks.tools import output_of
from sheetbend.base.errors import UserError

with warnings.catch_warnings(action="ignore"):  # dnspython's signing names DSA, which cryptography deprecates
    from tests.support.hierarchy import sample

LOOKUPS = 40
"""In one round."""


def isolate(arguments: Sequence[str]) -> NoReturn:
    """Replaces this process with Python in a namespace that has only loopback, where port 53 is ours to use."""
    if subprocess.run([*UNSHARE, "true"], check=False).returncode:
        raise UserError("the rows that resolve from the root need user namespaces; choose others with --rows")
    os.execvp(UNSHARE[0], [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *arguments])


def zones_in_com(round_: int) -> list[str]:
    return [f"zone{round_}-{number}.com." for number in range(LOOKUPS)]


@asynccontextmanager
async def running_hierarchy(origins: Sequence[str]) -> AsyncIterator[Path]:
    """Serves `www` in each of these zones, and yields the folder of root.hints and anchors.zone.

    The root has RSA-2048 keys, and the zones below it ECDSA P-256.
    """
    # A resolver is known to have started once it answers for a name under example.
    extra = [*map(sample.leaf, origins), sample.leaf("example.", "* A 192.0.2.1")]
    zones = sample.build(time.time(), extra, whole=False)
    async with AsyncExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="compare-zones-")))
        for address in {address for zone in zones for address in zone.servers.values()}:
            own = {str(zone.origin): zone.to_text() for zone in zones if address in zone.servers.values()}
            (folder := top / address).mkdir()
            for origin, text in own.items():
                (folder / f"{origin}zone").write_text(text)
            await output_of("ip", "address", "add", address, "dev", "lo")
            setup = Setup(folder, plain_listeners(address, 53), more=nsd_zones(list(folder.iterdir())))
            await stack.enter_async_context(serving(NSD, setup, name=next(iter(own))))
        ((host, address),) = zones[0].servers.items()
        (top / "root.hints").write_text(f". 86400 NS {host}\n{host} 86400 A {address}\n")
        (top / "anchors.zone").write_text(f". 86400 IN DS {zones[0].ds()}\n")
        yield top
