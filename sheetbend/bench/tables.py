"""Reports in words and rows, a column for each server, for the terminal and the page alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sheetbend.bench.report import Report

ENDING_COLUMNS = {
    "sessions": "Sessions",
    "answers": "Answers",
    "answers_abandoned": "Not awaited",
    "answers_lost": "Answers lost",
    "resolutions_checked": "Resolutions",
    "resolutions_lost": "Resolutions lost",
}


class Bad(str):
    """A cell that tells of a loss or a failure, and must stand out."""


class Rows(NamedTuple):
    header: list[str]
    body: list[list[str]]


def labels(reports: Sequence[Report]) -> list[str]:
    """The URLs, numbered where one is given twice."""
    urls = [report["url"] for report in reports]
    return [f"{url} ({urls[:at].count(url) + 1})" if urls.count(url) > 1 else url for at, url in enumerate(urls)]


def headline(reports: Sequence[Report]) -> str:
    first = reports[0]
    settings, churn = first["settings"], first["benchmark"] == "churn"
    server = f"{'its own' if settings['own_server'] else 'the'} server at {first['url']}"
    length = f"for {settings['seconds']:g} s{' each' if len(reports) > 1 else ''}"
    if settings["rounds"] > 1:
        length += f", in {settings['rounds']} rounds"
    if first["ramp"]:
        length, pace = f"in steps of {settings['seconds']:g} s", "a rising rate"
    elif settings["rate"]:
        pace = f"{settings['rate']:g} {'sessions' if churn else 'queries'} a second"
    else:
        pace = f"{settings['concurrency']} at once" if churn else f"{settings['in_flight']} in flight each"
    if churn:
        work = f"{pace}, {settings['queries']} {'query' if settings['queries'] == 1 else 'queries'} in each"
    else:
        work = f"{settings['concurrency']} sessions, {pace}"
    against = f"{len(reports)} servers" if len(reports) > 1 else server
    return f"{first['benchmark'].capitalize()} against {against} {length}: {work}"


def losses(report: Report) -> str:
    """In words. Empty if there were none."""
    counts = {"answer": report["answers_lost"], "resolution": report["resolutions_lost"]}
    return " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)


def warnings(reports: Sequence[Report]) -> list[str]:
    return [
        f"{label}: {warning}" if len(reports) > 1 else warning
        for label, report in zip(labels(reports), reports, strict=True)
        for warning in report["warnings"]
    ]


def summary(reports: Sequence[Report]) -> Rows:
    """With one server it has no header."""
    columns = [_figures(report) for report in reports]
    titles = max(columns, key=len)
    body = [[title, *(column.get(title, "-") for column in columns)] for title in titles]
    return Rows(["", *labels(reports)] if len(reports) > 1 else [], body)


def _figures(report: Report) -> dict[str, str]:
    churn, rows = report["benchmark"] == "churn", {}
    if ramp := report["ramp"]:
        highest = f"{ramp['rate']:,.10g} a second" if ramp["rate"] else Bad("none")
        rows[f"Highest rate with p99 under {ramp['max_latency_ms']:g} ms"] = highest
        rows["Limited by"] = ramp["limited_by"]
    if churn:
        rows["Sessions a second"] = f"{report['sessions_per_second']:,.0f}"
    rows["Answers a second"] = f"{report['answers_per_second']:,.0f}"
    if len(paces := report["rounds_per_second"]) > 1:
        rows[f"{'Sessions' if churn else 'Answers'} a second, by round"] = f"{min(paces):,.0f} to {max(paces):,.0f}"
    rows["Answers lost"] = _count(report["answers_lost"])
    if report["resolutions_checked"] is not None:
        rows["Resolutions lost"] = _count(report["resolutions_lost"], f" of {report['resolutions_checked']:,} checked")
    rows["Sessions"] = f"{report['sessions']:,} ({report['sessions_resumed']:,} resumed)"
    rows["Sessions failed"] = _count(report["sessions_failed"])
    rows["Handshake ms: p50, p99, max"] = _latency(report["handshake_ms"])
    rows["Answer ms: p50, p99, max"] = _latency(report["answer_ms"])
    rows["Response codes"] = ", ".join(f"{count:,} {name}" for name, count in report["rcodes"].items()) or "-"
    if server := report["server"]:
        unit = "session" if churn else "answer"
        cost = server[f"cpu_us_per_{unit}"]
        rows["Server program"] = server["program"] or "-"
        rows[f"Server CPU for each {unit}"] = "-" if cost is None else f"{cost:,.1f} µs"
        rows["Server MiB: before, peak, after"] = _course(server["memory_bytes"], 2**20)
        rows["Descriptors: before, peak, after"] = _course(server["descriptors"], 1)
    return rows


def details(reports: Sequence[Report]) -> list[Rows]:
    first, tables = reports[0], []
    if first["benchmark"] == "churn":
        tables += [_endings(first)] if len(reports) == 1 else _losses_by_ending(reports)
    if first["ramp"]:
        rates = sorted({step["rate"] for report in reports for step in report["ramp"]["steps"]})
        body = [[f"{rate:,.10g}", *(_step(report, rate) for report in reports)] for rate in rates]
        tables.append(Rows(["Rate", *(labels(reports) if len(reports) > 1 else ["p99"])], body))
    if causes := dict.fromkeys(cause for report in reports for cause in report["errors"]):
        body = [[cause, *(_count(report["errors"].get(cause, 0)) for report in reports)] for cause in causes]
        tables.append(Rows(["Error", *(labels(reports) if len(reports) > 1 else ["Count"])], body))
    return tables


def _endings(report: Report) -> Rows:
    endings = report["endings"]
    keys = [key for key in ENDING_COLUMNS if all(counts[key] is not None for counts in endings.values())]
    body = [
        [ending, *(_count(counts[key]) if key.endswith("lost") else f"{counts[key]:,}" for key in keys)]
        for ending, counts in endings.items()
    ]
    return Rows(["Ending", *(ENDING_COLUMNS[key] for key in keys)], body)


def _losses_by_ending(reports: Sequence[Report]) -> list[Rows]:
    def table(key: str, whole: Callable[[Report], int]) -> Rows:
        def cell(counts: Report | None) -> str:
            return _count(counts[key], f" of {whole(counts):,}") if counts and whole(counts) else "-"

        endings = dict.fromkeys(ending for report in reports for ending in report["endings"])
        body = [[ending, *(cell(report["endings"].get(ending)) for report in reports)] for ending in endings]
        return Rows([f"{ENDING_COLUMNS[key]}, by ending", *labels(reports)], body)

    tables = [table("answers_lost", lambda counts: counts["answers"] + counts["answers_lost"])]
    if reports[0]["resolutions_checked"] is not None:
        tables.append(table("resolutions_lost", lambda counts: counts["resolutions_checked"]))
    return tables


def _step(report: Report, rate: float) -> str:
    """The last try at this rate."""
    step = {step["rate"]: step for step in report["ramp"]["steps"]}.get(rate)
    if not step:
        return ""
    p99 = "-" if step["p99_ms"] is None else f"{step['p99_ms']:,g} ms"
    return p99 if step["held"] else Bad(f"{p99}, {'too slow' if step['fault'] == 'latency' else step['fault']}")


def _count(count: int, rest: str = "") -> str:
    return (Bad if count else str)(f"{count:,}{rest}")


def _course(values: dict[str, int], unit: int) -> str:
    return " / ".join(f"{value / unit:,.0f}" for value in values.values())


def _latency(milliseconds: dict[str, float | None]) -> str:
    if milliseconds["max"] is None:
        return "-"
    return " / ".join(f"{milliseconds[rank]:,g}" for rank in ("p50", "p99", "max"))
