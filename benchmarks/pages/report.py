"""The results as Markdown tables and a plot."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.pages.tally import Figures
from sheetbend.bench.plots import bar_plot

ROOT = Path(__file__).resolve().parents[2]
MODES = {"recursion": "Recursion", "forwarding": "Forwarding over DoT"}
PLACE = re.compile(r"(?s)(<!-- page waits: make compare writes from here -->\n).*?(<!-- page waits: to here -->)")

Results = dict[str, Any]


def render(results: Results) -> str:
    header = ["Mean", "Median", "p95", "Server CPU", "Queries sent", "Failed", "Wrong", "Expired"]
    tables = [
        _table([MODES[mode], *header], ([results["resolvers"][name], *_cells(one)] for name, one in found.items()))
        for mode, found in results["modes"].items()
    ]
    run = "Seed {seed}, shape `{shape}`, {pages} pages. {machine}, with a load average of {load_average}."
    return "\n\n".join([*tables, run.format_map(results)])


def headline(results: Results) -> str:
    rows = (
        [MODES[mode], *(f"{found[name]['mean_ms']:.0f} ms" for name in results["resolvers"])]
        for mode, found in results["modes"].items()
    )
    return _table(["Mean wait of a page", *results["resolvers"].values()], rows)


def plot(results: Results) -> str:
    groups = {
        MODES[mode]: {results["resolvers"][name]: round(one["mean_ms"]) for name, one in found.items()}
        for mode, found in results["modes"].items()
    }
    return bar_plot("How long a page waits for its names, on average (less is better)", groups, " ms")


def publish(results: Results, root: Path = ROOT) -> None:
    picture = "![The mean wait of a page with each resolver]({}page-waits.svg)"
    pages = {
        root / "README.md": f"{picture.format('docs/')}\n\n{headline(results)}",
        root / "docs/benchmarks.md": f"{picture.format('')}\n\n{render(results)}",
    }
    for path, text in pages.items():
        before, opening, closing, after = PLACE.split(path.read_text())
        path.write_text(f"{before}{opening}\n{text}\n\n{closing}{after}")
    (root / "docs/page-waits.svg").write_text(plot(results) + "\n")
    (root / "docs/page-waits.json").write_text(json.dumps(results, indent=1) + "\n")


def _cells(one: Figures) -> list[str]:
    waits = (f"{one[key]:.1f} ms" for key in ("mean_ms", "median_ms", "p95_ms"))
    counts = (f"{one[key]:,}" for key in ("queries", "failed", "wrong", "expired"))
    return [*waits, f"{one['cpu_seconds']:.2f} s", *counts]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
