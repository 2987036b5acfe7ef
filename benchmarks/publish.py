"""The results as Markdown and a plot. `python -m benchmarks.publish FILE` publishes those of an earlier run."""

import argparse
import json
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.rows import MEMORY_MIB, MEMORY_TITLE, ROWS, Goal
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
    sections = [_targets(results), _costs(results)]
    records = {"memory": _memory, "losses": _losses, "workers": _workers, "start-up": _start_up, "cache": _cache}
    sections += [section(results) for key, section in records.items() if _has(results, key)]
    return "\n\n".join(filter(None, [*sections, _machine(results)]))


def headline(results: Results) -> str:
    rows = [
        [title, *(f"{_ratio(figures, name, goal):.2f}x {_peer(goal)}" for name in _builds(results))]
        for title, figures, goal in _goal_rows(results)
        if all(_ratio(figures, name, goal) for name in _builds(results))
    ]
    if _has(results, "memory"):
        rows.append([MEMORY_TITLE, *(_mib(results["memory"][name]["bytes"]) for name in _builds(results))])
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
    return key in results and "error" not in results[key]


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


def _ratio(figures: Results, name: str, goal: Goal) -> float | None:
    costs = [figures.get(peer, {}).get("cpu_us") for peer in ([goal.peer] if goal.peer else PEERS)]
    ours, theirs = figures.get(name, {}).get("cpu_us"), min(filter(None, costs), default=None)
    return ours / theirs if ours and theirs else None


def _verdict(value: float | None, goal: Goal, form: str) -> str:
    if value is None:
        return "-"
    verdict = "goal met" if value <= goal.beyond else "met" if value <= goal.must else "not met"
    return f"**{form.format(value)}**, {verdict}"


def _targets(results: Results) -> str:
    builds = _builds(results)
    rows = [
        [
            title,
            f"{goal.must:g}x {_peer(goal)}",
            f"{goal.beyond:g}x",
            *(_verdict(_ratio(figures, name, goal), goal, "{:.2f}x") for name in builds),
        ]
        for title, figures, goal in _goal_rows(results)
    ]
    if _has(results, "memory"):
        sizes = [_verdict(results["memory"][name]["bytes"] / 2**20, MEMORY_MIB, "{:.0f} MiB") for name in builds]
        rows.append([MEMORY_TITLE, f"{MEMORY_MIB.must:g} MiB", f"{MEMORY_MIB.beyond:g} MiB", *sizes])
    if _has(results, "losses"):
        lost = [_lost(results["losses"][name]) for name in builds]
        verdicts = [f"**{count}**, {'not met' if count else 'met'}" for count in lost]
        rows.append(["Answers and resolutions lost, any ending", "0", "-", *verdicts])
    table = _table(["Work", "Must reach", "Goal beyond", *builds.values()], rows)
    return f"### Targets\n\nServer CPU for each unit of work, as a ratio to a peer's.\n\n{table}" if rows else ""


def _lost(schemes: Results) -> int:
    endings = [ending for scheme in schemes.values() for ending in scheme["endings"].values()]
    return sum(ending["answers_lost"] + ending["resolutions_lost"] for ending in endings)


def _costs(results: Results) -> str:
    servers = results["servers"]
    rows = [[ROWS[key].title, *(_cpu(found.get(name)) for name in servers)] for key, found in results["rows"].items()]
    about = "Server CPU in µs for each unit of work. The peers are not measured over QUIC, and dnsdist only forwards."
    return f"### CPU\n\n{about}\n\n{_table(['Work', *servers.values()], rows)}" if rows else ""


def _memory(results: Results) -> str:
    rows = [
        [title, *(_mib(results["memory"][name][key]) for name in results["servers"])]
        for key, title in (("started_bytes", "After the first answer"), ("bytes", "After one on each transport"))
    ]
    return f"### Memory at rest\n\n{_table(['Resident, in all processes', *results['servers'].values()], rows)}"


def _losses(results: Results) -> str:
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for name, schemes in results["losses"].items():
        for scheme, found in schemes.items():
            for ending, counts in found["endings"].items():
                stayed = counts["answers"] + counts["answers_lost"]
                answers = f"{counts['answers_lost']} of {stayed}" if stayed else "-"
                resolutions = f"{counts['resolutions_lost']} of {counts['resolutions_checked']}"
                rows.setdefault((PROTOCOLS[scheme], ending), {})[name] = f"{answers}; {resolutions}"
    body = [[", ".join(key), *(cells.get(name, "-") for name in results["servers"])] for key, cells in rows.items()]
    return (
        "### Losses by ending\n\nAnswers lost, of those that the client stayed for; then resolutions lost, of those "
        "that reached the upstream. These are not faults in the peers: RFC 7766 §6.2.4 tells a server to drop the "
        "answers of a client that has closed, and no RFC asks it to finish the work.\n\n"
        + _table(["Ending", *results["servers"].values()], body)
    )


def _workers(results: Results) -> str:
    rows = [[count, f"{own.get('per_second', 0):,}", _cpu(own)] for count, own in results["workers"].items()]
    shared = " With two cores, the second worker shares one with the load." if results["machine"]["cores"] < 3 else ""
    table = _table(["Workers", "Answers a second", "CPU for each, µs"], rows)
    return f"### Two workers against one\n\nAnswers over DoH for 1,000 cached names.{shared}\n\n{table}"


def _start_up(results: Results) -> str:
    times = results["start-up"]
    table = _table([results["servers"][name] for name in times], [[f"{seconds:.2f} s" for seconds in times.values()]])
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
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish")
    parser.add_argument("file", type=Path, help="the JSON of a run")
    parser.add_argument("--without", action="append", default=[], metavar="NAME", help="leave this server out")
    args = parser.parse_args()
    publish(without(json.loads(args.file.read_text()), args.without))
