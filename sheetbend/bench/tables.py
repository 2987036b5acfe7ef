"""Reports in words and rows, a column for each server, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sheetbend.bench.plan import ClientEnding
from sheetbend.bench.report import Report
from sheetbend.bench.verdict import AFTER_CLOSE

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
    """Returns a short name for each server, with a number where two have the same."""
    names = [report["name"].removesuffix(f" at {report['url']}") for report in reports]
    return [
        f"{name} ({names[:at].count(name) + 1})" if names.count(name) > 1 else name for at, name in enumerate(names)
    ]


def headline(reports: Sequence[Report]) -> str:
    first = reports[0]
    settings, churn = first["settings"], first["benchmark"] == "churn"
    server = f"its own server at {first['url']}" if settings["own_server"] else first["name"]
    length = f"for {settings['seconds']:g} s{' each' if len(reports) > 1 else ''}"
    if settings["rounds"] > 1:
        length += f", in {settings['rounds']} rounds"
    if first["ramp"]:
        length, pace = f"in steps of {settings['seconds']:g} s", "a rising rate"
    elif settings["rate"]:
        pace = f"{settings['rate']:g} {'sessions' if churn else 'queries'} a second"
    else:
        pace = f"{settings['concurrency']} at once" if churn else f"{settings['in_flight']} in flight each"
    if list(first["endings"]) == [ClientEnding.SLOW_READER]:
        work = f"{pace}, each with a slow reader"
    elif churn:
        work = f"{pace}, {settings['queries']} {'query' if settings['queries'] == 1 else 'queries'} in each"
    else:
        work = f"{settings['concurrency']} sessions, {pace}"
    against = f"{len(reports)} servers" if len(reports) > 1 else server
    return f"{first['benchmark'].capitalize()} against {against} {length}: {work}"


def verdicts(reports: Sequence[Report]) -> list[dict[str, str]]:
    """Returns each server's verdict, those of the servers that failed first."""
    return sorted((report["verdict"] for report in reports), key=lambda verdict: verdict["level"] != "failed")


def warnings(reports: Sequence[Report]) -> list[str]:
    return [
        f"{label}: {warning}" if len(reports) > 1 else warning
        for label, report in zip(labels(reports), reports, strict=True)
        for warning in report["warnings"]
    ]


def summary(reports: Sequence[Report]) -> Rows:
    """Returns the main table. With one server it has no header."""
    columns = [_figures(report) for report in reports]
    titles = max(columns, key=len)
    body = [[title, *(column.get(title, "-") for column in columns)] for title in titles]
    return Rows(["", *labels(reports)] if len(reports) > 1 else [], body)


def _figures(report: Report) -> dict[str, str]:
    churn, rows = report["benchmark"] == "churn", {"URL": report["url"]}
    if ramp := report["ramp"]:
        highest = f"{ramp['rate']:,.10g} a second" if ramp["rate"] else Bad("none")
        rows[f"Highest rate with p99 under {ramp['max_latency_ms']:g} ms"] = highest
        rows["Limited by"] = ramp["limited_by"]
    if churn:
        rows["Sessions a second"] = f"{report['sessions_per_second']:,.0f}"
    rows["Answers a second"] = f"{report['answers_per_second']:,.0f}"
    if len(paces := report["rounds_per_second"]) > 1:
        rows[f"{'Sessions' if churn else 'Answers'} a second, by round"] = f"{min(paces):,.0f} to {max(paces):,.0f}"
    rows["Answers lost"] = _count(
        report["answers_lost"], bad=report["answers_lost"] > report["answers_lost_after_close"]
    )
    if churn:
        rows["Of them, after the client's close"] = f"{report['answers_lost_after_close']:,}"
    rows["Answers late"] = _count(report["answers_late"])
    if report["resolutions_checked"] is not None:
        rows["Resolutions lost"] = f"{report['resolutions_lost']:,} of {report['resolutions_checked']:,} checked"
    rows["Sessions"] = f"{report['sessions']:,} ({report['sessions_resumed']:,} resumed)"
    rows["Sessions failed"] = _count(report["sessions_failed"])
    rows["Handshake ms: p50, p99, max"] = _latency(report["handshake_ms"])
    rows["Answer ms: p50, p99, max"] = _latency(report["answer_ms"])
    rows["Response codes"] = ", ".join(f"{count:,} {name}" for name, count in report["rcodes"].items()) or "-"
    if server := report["server"]:
        unit = "session" if churn else "answer"
        cost = server[f"cpu_us_per_{unit}"]
        rows["Server program"] = server["program"]
        rows[f"Server CPU for each {unit}"] = "-" if cost is None else f"{cost:,.1f} µs"
        rows["Server MiB: before, peak, after"] = _course(server["memory_bytes"], 2**20)
        rows["Descriptors: before, peak, after"] = _course(server["descriptors"], 1)
    return rows


def details(reports: Sequence[Report]) -> list[Rows]:
    first, tables = reports[0], list[Rows]()
    if first["benchmark"] == "churn":
        tables += [_endings(first)] if len(reports) == 1 else _losses_by_ending(reports)
    if first["ramp"]:
        rates = sorted({step["rate"] for report in reports for step in report["ramp"]["steps"]})
        body = [[f"{rate:,.10g}", *(_step(report, rate) for report in reports)] for rate in rates]
        tables.append(Rows(["Rate", *(labels(reports) if len(reports) > 1 else ["p99"])], body))
    if causes := dict.fromkeys(cause for report in reports for cause in report["errors"]):
        body = [[cause, *(f"{report['errors'].get(cause, 0):,}" for report in reports)] for cause in causes]
        tables.append(Rows(["Error", *(labels(reports) if len(reports) > 1 else ["Count"])], body))
    return tables


def _endings(report: Report) -> Rows:
    endings = report["endings"]
    keys = [key for key in ENDING_COLUMNS if all(counts[key] is not None for counts in endings.values())]
    body = [[ending, *(_by_ending(ending, key, counts[key]) for key in keys)] for ending, counts in endings.items()]
    return Rows(["Ending", *(ENDING_COLUMNS[key] for key in keys)], body)


def loss_shares(reports: Sequence[Report]) -> dict[str, dict[str, dict[str, tuple[int, int]]]]:
    """Returns the number lost and the whole, by what was lost (answers or resolutions), ending and server."""
    shares: dict[str, dict[str, dict[str, tuple[int, int]]]] = {}
    for label, report in zip(labels(reports), reports, strict=True):
        for ending, counts in report["endings"].items():
            wholes = {
                "answers": counts["answers"] + counts["answers_lost"],
                "resolutions": counts["resolutions_checked"],
            }
            for what, whole in wholes.items():
                if whole:
                    shares.setdefault(what, {}).setdefault(ending, {})[label] = counts[f"{what}_lost"], whole
    return shares


def _losses_by_ending(reports: Sequence[Report]) -> Iterator[Rows]:
    for what, endings in loss_shares(reports).items():
        body = []
        for ending, servers in endings.items():
            cells = {label: _by_ending(ending, f"{what}_lost", *share) for label, share in servers.items()}
            body.append([ending, *(cells.get(label, "-") for label in labels(reports))])
        yield Rows([f"{what.capitalize()} lost, by ending", *labels(reports)], body)


def _by_ending(ending: str, key: str, count: int, whole: int = 0) -> str:
    """Formats a count of one ending. A loss that the standards allow does not stand out."""
    return _count(count, f" of {whole:,}" * bool(whole), bad=key == "answers_lost" and ending not in AFTER_CLOSE)


def _step(report: Report, rate: float) -> str:
    """Describes the last try at this rate."""
    step = {step["rate"]: step for step in report["ramp"]["steps"]}.get(rate)
    if not step:
        return ""
    p99 = "-" if step["p99_ms"] is None else f"{step['p99_ms']:,g} ms"
    return p99 if step["held"] else Bad(f"{p99}, {'too slow' if step['fault'] == 'latency' else step['fault']}")


def _count(count: int, rest: str = "", bad: bool = True) -> str:
    return (Bad if count and bad else str)(f"{count:,}{rest}")


def _course(values: dict[str, int], unit: int) -> str:
    return " / ".join(f"{value / unit:,.0f}" for value in values.values())


def _latency(milliseconds: dict[str, float | None]) -> str:
    if milliseconds["max"] is None:
        return "-"
    return " / ".join(f"{milliseconds[rank]:,g}" for rank in ("p50", "p99", "max"))
