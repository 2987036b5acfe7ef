"""`sheetbend demo`."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from sheetbend.commands.command import Command
from sheetbend.demo import over_tls, runner
from sheetbend.demo.script import SceneLog
from sheetbend.demo.timeline import LEGEND, draw

INTRODUCTION = f"""\
Ten requests arrive 10 ms apart, and request n takes (n % 5 + 1) * 10 ms.
Then the input ends. "pending" lists the requests that the client got no
answer to. The clock steps on only when each event has had its effects.

{LEGEND}"""
SCENES: dict[str, Callable[[Path], Coroutine[None, None, SceneLog]]] = {
    "1. Without the boundary: the library cancels its task at end of input": lambda _: runner.without_boundary(),
    "2. With the boundary: the same library cancels the same task": lambda _: runner.with_boundary(),
    "3. Without the boundary, over TLS: asyncio's server gets close_notify": over_tls.without_boundary,
    "4. With the boundary, over TLS: sheetbend's listener gets close_notify": over_tls.with_boundary,
}


def run_demo(command: Command) -> None:
    command.epilog = "It takes no options, uses only loopback, and leaves nothing behind."
    command.parse(config="")
    console = Console(markup=False, highlight=False, soft_wrap=True)
    console.print(INTRODUCTION)
    with TemporaryDirectory(prefix="sheetbend-demo-") as folder:
        for title, scene in SCENES.items():
            console.print(f"\n{title}", style="bold")
            console.print(draw(asyncio.run(scene(Path(folder)))))
