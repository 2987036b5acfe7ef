"""The progress bar, which shows on standard error if that is a terminal."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sheetbend.bench.plan import LoadPlan


class ProgressBar(Progress):
    def __init__(self) -> None:
        console, columns = Console(stderr=True), (BarColumn(20), TextColumn("{task.description}", markup=False))
        super().__init__(*columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
        self._task = self.add_task("connecting")

    def announce(self, step: str) -> None:
        self.update(self._task, description=step, refresh=True)

    def show_round(self, plan: LoadPlan, elapsed: float, finished: int, lost: int) -> None:
        self.update(self._task, completed=plan.offset + min(elapsed, plan.round_seconds), total=plan.seconds)
        pace = f" at {plan.rate:,.10g} a second" if plan.rate else ""
        round_ = f", round {plan.round + 1} of {plan.rounds}" if plan.rounds > 1 else ""
        server = plan.name or plan.target.endpoint
        self.announce(f"{server}{round_}: {finished:,} {plan.unit}{pace}, {lost:,} answers lost")
