"""The progress bar and the tables on a terminal."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from sheetbend.bench.plan import Plan
from sheetbend.bench.report import Report
from sheetbend.bench.tables import Bad, Rows, details, headline, summary, warnings

UNFOLDED = 1000
"""The width for a pipe or a file, in which a folded line would defeat grep."""


class ProgressBar:
    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("connecting")

    def announce(self, step: str) -> None:
        self._bar.update(self._task, description=step, refresh=True)

    def advance(self, plan: Plan, elapsed: float, finished: int, lost: int) -> None:
        self._bar.update(self._task, completed=plan.offset + min(elapsed, plan.round_seconds), total=plan.seconds)
        pace = f" at {plan.rate:,.10g} a second" if plan.rate else ""
        round_ = f", round {plan.round + 1} of {plan.rounds}" if plan.rounds > 1 else ""
        self.announce(f"{plan.target.endpoint}{round_}: {finished:,} {plan.unit}{pace}, {lost:,} answers lost")


@contextmanager
def progress_bar() -> Iterator[ProgressBar]:
    """On standard error, and only if that is a terminal."""
    console = Console(stderr=True)
    columns = (BarColumn(20), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        yield ProgressBar(bar)


def print_reports(reports: Sequence[Report]) -> None:
    width = None if sys.stdout and sys.stdout.isatty() else UNFOLDED
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    with console.capture() as output:  # rich would answer a closed pipe with an exit status of its own
        console.print(headline(reports), style="bold", soft_wrap=True)
        for rows in (summary(reports), *details(reports)):
            console.print()
            console.print(_table(rows))
        for warning in warnings(reports):
            console.print(f"\n{warning}", style="yellow", soft_wrap=True)
    print(output.get(), end="")


def _table(rows: Rows) -> Table:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False, show_header=bool(rows.header))
    for index, title in enumerate(rows.header or [""] * len(rows.body[0])):
        table.add_column(title, justify="right" if index and rows.header else "left", overflow="fold")
    for row in rows.body:
        table.add_row(*(Text(cell, "bold red" if isinstance(cell, Bad) else "") for cell in row))
    return table
