"""Reports as one HTML file that needs nothing else."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from itertools import repeat

from sheetbend.bench.plots import Points, bar_plot, line_plot
from sheetbend.bench.report import Report
from sheetbend.bench.tables import Bad, Rows, details, headline, labels, loss_shares, summary, verdicts, warnings

STYLE = """
:root { color-scheme: light dark; --line: #8885 }
body { font: 16px/1.45 system-ui, sans-serif; max-width: 1000px; margin: 1.5em auto; padding: 0 1em }
p, dd, th, td { overflow-wrap: anywhere }
h1 { font-size: 1.5em }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1em 1em; font-size: 14px; margin: 2em 0 }
dt { font-weight: bold }
dd { margin: 0 }
.table { overflow-x: auto; margin: 2em 0 }
table { border-collapse: collapse }
th, td { padding: .3em .7em; border-bottom: 1px solid var(--line); text-align: left }
:is(th, td):not(:first-child) { text-align: right; font-variant-numeric: tabular-nums }
td.lost { background: #e5484d40; font-weight: bold }
p[class] { padding: .5em .8em; margin: .5em 0; border-left: 4px solid var(--tone);
  background: color-mix(in srgb, var(--tone) 18%, Canvas) }
.failed, .lost { --tone: #e5484d; font-weight: bold }
.flawed, .warning { --tone: #d9730d }
.allowed { --tone: #2f86d0 }
.clean { --tone: #2f9e63 }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 1em }
svg { width: 100%; height: auto; border: 1px solid var(--line); box-sizing: border-box }
@media (max-width: 600px) { /* Each row of a table with a header becomes a block, with a line for each column. */
  dl, .headed, .headed :is(tbody, tr, th) { display: block }
  dd { margin-bottom: .5em }
  table { width: 100% }
  .headed th:is(:empty, :not(:first-child)) { display: none }
  .headed tr { border-bottom: 1px solid var(--line) }
  .headed td { display: flex; justify-content: space-between; gap: 1em; border: 0; padding: .15em .7em }
  .headed td:first-child { font-weight: 600; padding-top: .5em }
  .headed td:not(:first-child)::before { content: attr(data-column); text-align: left; font-weight: normal }
}
"""

Servers = Mapping[str, Report]
"""Each server's report, by its label."""


def render_page(reports: Sequence[Report]) -> str:
    first, servers = reports[0], dict(zip(labels(reports), reports, strict=True))
    title = escape(f"sheetbend bench {first['benchmark']}")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}, {escape(first["date"][:10])}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
{"".join(f'<p class="{each["level"]}">{escape(each["text"])}</p>' for each in verdicts(reports))}
<p>{escape(headline(reports))}</p>
{"".join(f'<p class="warning">{escape(warning)}</p>' for warning in warnings(reports))}
{"".join(map(_table, [summary(reports), *details(reports)]))}
<div class="plots">{"".join([*_losses(reports), *_speed(servers), *_usage(servers)])}</div>
<dl>{"".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in _facts(first).items())}</dl>
</html>
"""


def _facts(report: Report) -> dict[str, str]:
    delay, misses = report["settings"]["upstream_delay_ms"], report["settings"]["misses_percent"]
    return {
        "Date": report["date"].replace("T", " "),
        "Command": report["command"],
        "Upstream delay": "not known: the built-in upstream was not used"
        if delay is None
        else f"{delay:g} ms, for the {misses:g}% of queries that ask a new name",
        "Versions": ", ".join(f"{name} {version}" for name, version in report["versions"].items()),
        "Client machine": report["machine"],
    }


def _table(rows: Rows) -> str:
    def cell(text: str, column: str) -> str:
        kind = ' class="lost"' if isinstance(text, Bad) else ""
        return f'<td data-column="{escape(column)}"{kind}>{escape(text)}</td>'

    header = "".join(f"<th>{escape(title)}</th>" for title in rows.header)
    body = "".join(f"<tr>{''.join(map(cell, row, rows.header or repeat('')))}</tr>" for row in rows.body)
    opening = f'<table class="headed"><tr>{header}</tr>' if header else "<table>"
    return f'<div class="table">{opening}{body}</table></div>'


def _losses(reports: Sequence[Report]) -> Iterator[str]:
    for what, endings in loss_shares(reports).items() if reports[0]["benchmark"] == "churn" else ():
        groups = {
            ending: {label: float(f"{100 * lost / whole:.3g}") for label, (lost, whole) in servers.items()}
            for ending, servers in endings.items()
        }
        yield bar_plot(f"{what.capitalize()} lost, by ending", groups, "%", scale=100, names=labels(reports))


def _speed(servers: Servers) -> Iterator[str]:
    first = next(iter(servers.values()))
    if first["ramp"]:
        yield _lines("p99 latency, ms, cut off at twice the limit", servers, _steps, "offered each second")
    title = "Sessions a second" if first["benchmark"] == "churn" else "Answers a second"
    yield _lines(title, servers, lambda report: report["timeline"], "seconds")
    yield _lines("Answer latency, ms", servers, lambda report: _ranks(report["answer_ms"]), "percentile")
    yield _lines("Handshake, ms", servers, lambda report: _ranks(report["handshake_ms"]), "percentile")


def _usage(servers: Servers) -> list[str]:
    def samples(column: int, unit: int) -> Callable[[Report], Points]:
        return lambda report: [(row[0], row[column] / unit) for row in (report["server"] or {}).get("samples", ())]

    if not any(report["server"] for report in servers.values()):
        return []
    return [
        _lines("Server memory, MiB", servers, samples(1, 2**20), "seconds"),
        _lines("Server descriptors", servers, samples(2, 1), "seconds"),
    ]


def _lines(title: str, servers: Servers, points: Callable[[Report], Points], x_label: str) -> str:
    return line_plot(title, {label: points(report) for label, report in servers.items()}, x_label)


def _ranks(milliseconds: Mapping[str, float | None]) -> Points:
    return [(100 if rank == "max" else float(rank[1:]), value) for rank, value in milliseconds.items() if value]


def _steps(report: Report) -> Points:
    most = 2 * report["ramp"]["max_latency_ms"]
    return sorted({step["rate"]: min(step["p99_ms"] or most, most) for step in report["ramp"]["steps"]}.items())
