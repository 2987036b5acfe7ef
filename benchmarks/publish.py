"""The results as Markdown and a plot. `python -m benchmarks.publish FILE` publishes those of an earlier run."""

import argparse
import json
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.commands import SIZES
from benchmarks.rows import ROWS, Goal
from benchmarks.servers import PEERS
from sheetbend.bench.plots import bar_plot

ROOT = Path(__file__).resolve().parent.parent
BEGIN, END = "<!-- results: make compare writes from here -->", "<!-- to here -->"
HEADLINE = re.compile(r"(?m)(^## Speed\n(?:(?![|#]).*\n)*)(?:\|.*\n)+")
"""The first table in that section of the README."""
PROTOCOLS = {"tls": "DoT", "https": "DoH", "quic": "DoQ", "h3": "DoH3"}

Results = dict[str, Any]


def publish(results: Results, root: Path = ROOT) -> None:
    readme, page = root / "README.md", root / "docs/benchmarks.md"
    text, found = HEADLINE.subn(lambda match: f"{match[1]}{headline(results)}\n", readme.read_text())
    if not found:
        raise SystemExit(f'{readme} has no table under "## Speed"')
    readme.write_text(text)
    before, rest = page.read_text().split(BEGIN)
    picture = "![Server CPU for each unit of work, relative to the peer of its target](benchmarks.svg)"
    page.write_text(f"{before}{BEGIN}\n\n{picture}\n\n{render(results)}\n\n{END}{rest.split(END)[1]}")
    page.with_suffix(".svg").write_text(plot(results) + "\n")
    page.with_suffix(".json").write_text(json.dumps(results, indent=1) + "\n")


def without(results: Results, names: Collection[str]) -> Results:
    """The results as if these servers had not run."""
    keys = {*names, *(results["servers"][name] for name in names)}

    def pruned(value: Any) -> Any:
        return {k: pruned(inner) for k, inner in value.items() if k not in keys} if isinstance(value, dict) else value

    return dict(pruned(results))


def render(results: Results) -> str:
    sections = [_costs(results), _at_rest(results)]
    records = {"commands": _commands, "slowest": _slowest, "losses": _losses}
    sections += [section(results) for key, section in records.items() if _has(results, key)]
    return "\n\n".join(filter(None, [*sections, _machine(results)]))


def headline(results: Results) -> str:
    rows = [
        [title, *(f"{_ratio(figures, name, goal):.2f}x {_peer(goal)}" for name in _builds(results))]
        for title, figures, goal in _goal_rows(results)
        if all(_ratio(figures, name, goal) for name in _builds(results))
    ]
    return _table(["Work", *_builds(results).values()], rows)


def plot(results: Results) -> str:
    groups = {
        f"{title} (1x is {_peer(goal)})": {
            results["servers"][name]: round(ratio, 2) for name in figures if (ratio := _ratio(figures, name, goal))
        }
        for title, figures, goal in _goal_rows(results)
    }
    return bar_plot("Server CPU for each unit of work (less is better)", groups, "x")


def _has(results: Results, key: str) -> bool:
    return bool(results.get(key)) and "error" not in results[key]


def _builds(results: Results) -> dict[str, str]:
    """The title of each sheetbend, by name."""
    return {name: title for name, title in results["servers"].items() if name not in PEERS}


def _goal_rows(results: Results) -> list[tuple[str, Results, Goal]]:
    return [(ROWS[key].title, figures, goal) for key, figures in results["rows"].items() if (goal := ROWS[key].goal)]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _cpu(figure: dict[str, Any] | None) -> str:
    if figure is None or "error" in figure:
        return "unsound" if figure else "-"
    return f"{figure['cpu_us']:,.{0 if figure['cpu_us'] >= 100 else 1}f}"


def _peer(goal: Goal) -> str:
    return PEERS[goal.peer].title if goal.peer else "the best peer"


def _ratio(figures: Results, name: str, goal: Goal | None) -> float | None:
    costs = [figures.get(peer, {}).get("cpu_us") for peer in ([goal.peer] if goal and goal.peer else PEERS)]
    ours, theirs = figures.get(name, {}).get("cpu_us"), min(filter(None, costs), default=None)
    return ours / theirs if ours and theirs else None


def _verdict(value: float, goal: Goal) -> str:
    return "goal met" if value <= goal.beyond else "met" if value <= goal.must else "**missed**"


def _costs(results: Results) -> str:
    def cell(figures: Results, name: str, goal: Goal | None) -> str:
        cpu = _cpu(figures.get(name))
        if name not in PEERS and (ratio := _ratio(figures, name, goal)):
            return f"{cpu} ({ratio:.2f}x, {_verdict(ratio, goal)})" if goal else f"{cpu} ({ratio:.2f}x)"
        return cpu

    rows = []
    for key, figures in results["rows"].items():
        goal = ROWS[key].goal
        target = f"{goal.must:g}x, {goal.beyond:g}x {PEERS[goal.peer].title if goal.peer else 'best'}" if goal else ""
        rows.append([ROWS[key].title, *(cell(figures, name, goal) for name in results["servers"]), target])
    return _table(["Server CPU for each, µs", *_titles(results), "Target, goal"], rows) if rows else ""


def _titles(results: Results) -> list[str]:
    """Returns the servers' column headings, with each peer's version."""
    versions = results["versions"]
    return [
        f"{title} {versions[title]}" if name in PEERS and title in versions else title
        for name, title in results["servers"].items()
    ]


def _at_rest(results: Results) -> str:
    rows = []
    if _has(results, "at-rest"):
        figures = results["at-rest"].values()
        rows.append(["Start to first answer", *(f"{figure['start_seconds']:.2f} s" for figure in figures)])
        rows.append(["Memory at rest (PSS)", *(_mib(figure["bytes"]) for figure in figures)])
    if _has(results, "idle"):
        first, *_ = figures = results["idle"].values()
        title = f"More for {first['sessions']:,} idle DoT sessions"
        rows.append([title, *(_mib(figure["bytes"]) for figure in figures)])
    return _table(["", *_titles(results)], rows) if rows else ""


def _commands(results: Results) -> str:
    sizes = results["commands"]
    header = ["{:,} names listed, {:,} cached, {:,} queries in the history".format(*SIZES[size]) for size in sizes]
    rows = [[step, *(f"{seconds[step]:.2f} s" for seconds in sizes.values())] for step in sizes["small"]]
    return _table(["Wait for sheetbend", *header], rows)


def _slowest(results: Results) -> str:
    sizes = list(results["slowest"].values())
    rows = [[step, *(f"{1000 * size['seconds'][step]:.0f} ms" for size in sizes)] for step in sizes[0]["seconds"]]
    return _table(["Slowest cached answer", *(f"{size['entries']:,} entries" for size in sizes)], rows)


def _losses(results: Results) -> str:
    """Only the endings at which a server lost something."""
    rows: dict[str, dict[str, str]] = {}
    for name, schemes in results["losses"].items():
        for scheme, found in schemes.items():
            for ending, counts in found["endings"].items():
                answers = counts["answers_lost"] / (counts["answers"] + counts["answers_lost"] or 1)
                resolutions = (counts["resolutions_lost"] or 0) / (counts["resolutions_checked"] or 1)
                shares = [answers] if counts["resolutions_checked"] is None else [answers, resolutions]
                cell = ", ".join(f"{share:.0%}" for share in shares) if any(shares) else "0"
                rows.setdefault(f"{PROTOCOLS[scheme]} {ending}", {})[name] = cell
    servers = results["servers"]
    body = [[key, *(row.get(name, "-") for name in servers)] for key, row in rows.items() if set(row.values()) != {"0"}]
    return (
        f"{_table(['Answers, resolutions lost', *_titles(results)], body)}\n\n"
        f"Nothing was lost at the other {len(rows) - len(body)} endings. A loss after a half-close, close_notify or "
        "abort is no fault in a peer: RFC 7766 §6.2.4 tells a server to drop a closed client's answers."
    )


def _machine(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return (
        f"{machine['cpu']}, {machine['cores']} cores, "
        f"{machine['memory_bytes'] / 2**30:.0f} GiB; {machine['system']}. "
        f"Each target row had {results['rounds']} rounds of {results['seconds']:g} s. {versions}."
    )


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish")
    parser.add_argument("file", type=Path, help="the JSON of a run")
    parser.add_argument("--without", action="append", default=[], metavar="NAME", help="leave this server out")
    args = parser.parse_args()
    publish(without(json.loads(args.file.read_text()), args.without))
