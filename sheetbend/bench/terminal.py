"""The progress bar and the tables on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

from sheetbend.bench.plan import Plan
from sheetbend.bench.report import Report
from sheetbend.bench.tables import details, headline, summary


class ProgressBar:
    def __init__(self, bar: Progress, plan: Plan) -> None:
        self._bar, self._plan = bar, plan
        self._task = bar.add_task("connecting", total=plan.seconds)

    def announce(self, step: str) -> None:
        self._bar.update(self._task, description=step, refresh=True)

    def advance(self, elapsed: float, finished: int, lost: int) -> None:
        unit = "sessions" if self._plan.kind == "churn" else "answers"
        self._bar.update(self._task, completed=elapsed)
        self.announce(f"{elapsed:.0f} of {self._plan.seconds:g} s, {finished:,} {unit}, {lost:,} answers lost")


@contextmanager
def progress_bar(plan: Plan) -> Iterator[ProgressBar]:
    """On standard error, and only if that is a terminal."""
    console = Console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}"))
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        yield ProgressBar(bar, plan)


def print_report(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(headline(report), style="bold", soft_wrap=True)
    figures = Table(box=box.SIMPLE, show_header=False)
    for label, value in summary(report):
        figures.add_row(label, value, style="bold" if label.endswith("lost") else None)
    console.print(figures)
    for rows in details(report):
        table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False)
        for index, title in enumerate(rows.header):
            table.add_column(title.replace(" ", "\n"), justify="right" if index else "left")
        for row in rows.body:
            table.add_row(*row)
        console.print(table)
        console.print()
    for warning in report["warnings"]:
        console.print(warning, style="yellow", soft_wrap=True)
