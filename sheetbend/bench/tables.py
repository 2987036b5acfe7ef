"""A report in words and rows, for the terminal and the page alike."""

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


class Rows(NamedTuple):
    header: list[str]
    body: list[list[str]]


def headline(report: Report) -> str:
    settings = report["settings"]
    server = "its own server" if settings["own_server"] else "the server"
    if report["benchmark"] == "churn":
        pace = f"{settings['rate']:g} sessions a second" if settings["rate"] else f"{settings['concurrency']} at once"
        work = f"{pace}, {settings['queries']} {'query' if settings['queries'] == 1 else 'queries'} in each"
    else:
        pace = (
            f"{settings['rate']:g} queries a second" if settings["rate"] else f"{settings['in_flight']} in flight each"
        )
        work = f"{settings['concurrency']} sessions, {pace}"
    return (
        f"{report['benchmark'].capitalize()} against {server} at {report['url']} for {report['seconds']:.1f} s: {work}"
    )


def summary(report: Report) -> list[list[str]]:
    rows = [
        [
            "Sessions",
            f"{report['sessions']:,} ({report['sessions_resumed']:,} resumed, {report['sessions_failed']:,} failed)",
        ],
        ["Answers a second", f"{report['answers_per_second']:,.0f}"],
        ["Handshake latency", _latency(report["handshake_ms"])],
        ["Answer latency", _latency(report["answer_ms"])],
        ["Response codes", ", ".join(f"{count:,} {name}" for name, count in report["rcodes"].items()) or "-"],
        ["Answers lost", f"{report['answers_lost']:,}"],
    ]
    if report["benchmark"] == "churn":
        rows.insert(0, ["Sessions a second", f"{report['sessions_per_second']:,.0f}"])
    if report["resolutions_checked"]:
        rows.append(
            ["Resolutions lost", f"{report['resolutions_lost']:,} of {report['resolutions_checked']:,} checked"]
        )
    if server := report["server"]:
        unit = "session" if report["benchmark"] == "churn" else "answer"
        cost = server[f"cpu_us_per_{unit}"]
        memory = {moment: size / 2**20 for moment, size in server["memory_bytes"].items()}
        rows += [
            ["Server CPU", "-" if cost is None else f"{cost:,.1f} µs for each {unit}"],
            ["Server memory", "{before:,.0f} MiB before, {peak:,.0f} at peak, {after:,.0f} after".format_map(memory)],
            [
                "Server descriptors",
                "{before:,} before, {peak:,} at peak, {after:,} after".format_map(server["descriptors"]),
            ],
        ]
    return rows


def details(report: Report) -> list[Rows]:
    tables = []
    if report["benchmark"] == "churn":
        endings = report["endings"]
        keys = [key for key in ENDING_COLUMNS if all(counts[key] is not None for counts in endings.values())]
        body = [[ending, *(f"{counts[key]:,}" for key in keys)] for ending, counts in endings.items()]
        tables.append(Rows(["Ending", *(ENDING_COLUMNS[key] for key in keys)], body))
    if report["errors"]:
        tables.append(Rows(["Error", "Count"], [[cause, f"{count:,}"] for cause, count in report["errors"].items()]))
    return tables


def _latency(milliseconds: dict[str, float | None]) -> str:
    if milliseconds["max"] is None:
        return "-"
    return ", ".join(f"{rank} {milliseconds[rank]:,g} ms" for rank in ("p50", "p99", "max"))
