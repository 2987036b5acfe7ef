"""Reports as text for a terminal."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sheetbend.bench.report import Report
from sheetbend.bench.tables import Bad, Rows, details, headline, summary, verdicts, warnings

UNFOLDED = 1000
"""The width for a pipe or a file, in which a folded line would defeat grep."""
STYLES = {"failed": "bold red", "lost": "bold red", "flawed": "yellow", "allowed": "", "clean": "green"}


def print_reports(reports: Sequence[Report]) -> None:
    width = None if sys.stdout and sys.stdout.isatty() else UNFOLDED
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    with console.capture() as output:  # rich would answer a closed pipe with an exit status of its own
        console.print(headline(reports), style="bold", soft_wrap=True)
        for verdict in verdicts(reports):
            console.print(verdict["text"], style=STYLES[verdict["level"]], soft_wrap=True)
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
