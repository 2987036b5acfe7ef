"""`sheetbend demo`."""

import argparse
import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from sheetbend.demo import over_tls, runner
from sheetbend.demo.timeline import LEGEND, draw

INTRODUCTION = f"""\
Ten requests arrive 10 ms apart, and request n takes (n % 5 + 1) * 10 ms.
Then the input ends. "pending" lists the requests that the client got no
answer to. The clock steps on only when each event has had its effects.

{LEGEND}"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It takes no options, uses only loopback, and leaves nothing behind."


def run(args: argparse.Namespace) -> int:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    console.print(INTRODUCTION)
    with TemporaryDirectory(prefix="sheetbend-demo-") as name:
        folder = Path(name)
        for title, scene in (
            ("1. Without the boundary: the library cancels its task at end of input", runner.without_boundary),
            ("2. With the boundary: the same library cancels the same task", runner.with_boundary),
            (
                "3. Without the boundary, over TLS: asyncio's server gets close_notify",
                lambda: over_tls.without_boundary(folder),
            ),
            (
                "4. With the boundary, over TLS: sheetbend's listener gets close_notify",
                lambda: over_tls.with_boundary(folder),
            ),
        ):
            console.print(f"\n{title}", style="bold")
            console.print(draw(asyncio.run(scene())))
    return 0
