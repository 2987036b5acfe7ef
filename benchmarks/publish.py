"""The results as Markdown and a plot. `python -m benchmarks.publish FILE` publishes those of an earlier run."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.rows import ROWS, Bound
from benchmarks.servers import PEERS, TITLES
from sheetbend.bench.plots import bar_plot

ROOT = Path(__file__).resolve().parent.parent
BEGIN, END = "<!-- results: make compare writes from here -->", "<!-- to here -->"
PROTOCOLS = {"tls": "DoT", "https": "DoH", "quic": "DoQ", "h3": "DoH3"}

Results = dict[str, Any]


def publish(results: Results, docs: Path = ROOT / "docs") -> None:
    page = docs / "benchmarks.md"
    before, rest = page.read_text().split(BEGIN)
    picture = "![Server CPU for each unit of work, relative to the best peer](benchmarks.svg)"
    page.write_text(f"{before}{BEGIN}\n\n{picture}\n\n{render(results)}\n\n{END}{rest.split(END)[1]}")
    (docs / "benchmarks.svg").write_text(plot(results) + "\n")
    (docs / "benchmarks.json").write_text(json.dumps(results, indent=1) + "\n")


def render(results: Results) -> str:
    sections = [_targets(results), _other_rows(results)]
    for key, section in (("losses", _losses), ("workers", _workers), ("start-up", _start_up), ("cache", _cache)):
        if key in results and "error" not in results[key]:
            sections.append(section(results))
    return "\n\n".join(filter(None, [*sections, _machine(results)]))


def plot(results: Results) -> str:
    groups = {}
    for key, figures in results["rows"].items():
        if ROWS[key].must and (best := _reference(figures, None)):
            groups[ROWS[key].title] = {TITLES[name]: round(own["cpu_us"] / best, 2) for name, own in figures.items()}
    return bar_plot("Server CPU, relative to the best peer (less is better)", groups, "x")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _cpu(figure: dict[str, Any] | None) -> str:
    if figure is None or "error" in figure:
        return "unsound" if figure else "-"
    return f"{figure['cpu_us']:,.{0 if figure['cpu_us'] >= 100 else 1}f}"


def _reference(figures: Results, peer: str | None) -> float | None:
    costs = [figures.get(name, {}).get("cpu_us") for name in ([peer] if peer else PEERS)]
    return min(filter(None, costs), default=None)


def _verdict(figures: Results, bound: Bound | None) -> str:
    assert bound
    wanted = f"{bound.ratio:g}x {TITLES[bound.peer] if bound.peer else 'the best peer'}"
    ours, theirs = figures.get("sheetbend", {}).get("cpu_us"), _reference(figures, bound.peer)
    if not ours or not theirs:
        return wanted
    return f"{wanted}: {'met' if ours / theirs <= bound.ratio else 'not met'}, **{ours / theirs:.2f}x**"


def _targets(results: Results) -> str:
    rows = [
        [
            row.title,
            *(_cpu(figures.get(name)) for name in TITLES),
            _verdict(figures, row.must),
            _verdict(figures, row.goal),
        ]
        for key, figures in results["rows"].items()
        if (row := ROWS[key]).must
    ]
    if ours := results.get("losses", {}).get("sheetbend"):
        counts = [ending for scheme in ours.values() for ending in scheme["endings"].values()]
        lost = sum(ending["answers_lost"] + ending["resolutions_lost"] for ending in counts)
        verdict = f"0: {'not met' if lost else 'met'}"
        rows.append(["Answers and resolutions lost, any ending", str(lost), *["see below"] * len(PEERS), verdict, "-"])
    table = _table(["Work", *TITLES.values(), "Target", "Goal beyond"], rows)
    return f"### Targets\n\nServer CPU in µs for each unit of work.\n\n{table}" if rows else ""


def _other_rows(results: Results) -> str:
    rows = [
        [ROWS[key].title, *(_cpu(figures.get(name)) for name in TITLES)]
        for key, figures in results["rows"].items()
        if not ROWS[key].must
    ]
    table = _table(["Work", *TITLES.values()], rows)
    return f"### Other work\n\nServer CPU in µs. The peers are not measured over QUIC.\n\n{table}" if rows else ""


def _losses(results: Results) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for name, schemes in results["losses"].items():
        for scheme, found in schemes.items():
            for ending, counts in found["endings"].items():
                stayed = counts["answers"] + counts["answers_lost"]
                answers = f"{counts['answers_lost']} of {stayed}" if stayed else "-"
                resolutions = f"{counts['resolutions_lost']} of {counts['resolutions_checked']}"
                rows.setdefault((PROTOCOLS[scheme], ending), {})[name] = f"{answers}; {resolutions}"
    body = [[", ".join(key), *(cells.get(name, "-") for name in TITLES)] for key, cells in rows.items()]
    return (
        "### Losses by ending\n\nAnswers lost, of those that the client stayed for; then resolutions lost, of those "
        "that reached the upstream. These are not faults in the peers: RFC 7766 §6.2.4 tells a server to drop the "
        "answers of a client that has closed, and no RFC asks it to finish the work.\n\n"
        + _table(["Ending", *TITLES.values()], body)
    )


def _workers(results: Results) -> str:
    rows = [[count, f"{own.get('per_second', 0):,}", _cpu(own)] for count, own in results["workers"].items()]
    shared = " With two cores, the second worker shares one with the load." if results["machine"]["cores"] < 3 else ""
    table = _table(["Workers", "Answers a second", "CPU for each, µs"], rows)
    return f"### Two workers against one\n\nCached answers over DoH.{shared}\n\n{table}"


def _start_up(results: Results) -> str:
    times = results["start-up"]
    table = _table([TITLES[name] for name in times], [[f"{seconds:.2f} s" for seconds in times.values()]])
    return f"### Start-up\n\nFrom the start of the process to its first forwarded answer.\n\n{table}"


def _cache(results: Results) -> str:
    sizes, limit = results["cache"]["sizes"], results["cache"]["limit"]
    rows = [[f"{size['names']:,}", _mib(size["memory_bytes"]), _cpu(size)] for size in sizes]
    table = _table(["Cached names", "Resident memory", "CPU for a UDP hit on a random name, µs"], rows)
    empty, first, second = limit["memory_bytes"]
    return (
        f"### Large caches\n\n{table}\n\nWith `[cache] size` at {_mib(limit['bytes'])}, memory grew by "
        f"{_mib(first - empty)} over {limit['names'][1]:,} names, and by {_mib(second - empty)} over "
        f"{limit['names'][2]:,}."
    )


def _machine(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return (
        f"### Hardware and versions\n\n{machine['cpu']}, {machine['cores']} cores, "
        f"{machine['memory_bytes'] / 2**30:.0f} GiB; {machine['system']}. "
        f"Each target row had {results['rounds']} rounds of {results['seconds']:g} s.\n\n{versions}."
    )


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


if __name__ == "__main__":
    publish(json.loads(Path(sys.argv[1]).read_text()))
