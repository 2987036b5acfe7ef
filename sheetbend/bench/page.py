"""Reports as one HTML file that needs nothing else."""

from collections.abc import Callable, Mapping, Sequence
from html import escape

from sheetbend.bench.plots import Points, bar_plot, line_plot
from sheetbend.bench.report import Report
from sheetbend.bench.tables import Bad, Rows, details, headline, labels, losses, summary, warnings

RED = "#c1121f"
STYLE = f"""
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c2128; max-width: 1000px; margin: 2em auto; padding: 0 1em }}
p, dd {{ overflow-wrap: anywhere }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: .1em 1em; font-size: 14px; margin: 1.5em 0 }}
dt {{ color: #57606a }}
dd {{ margin: 0 }}
.table {{ overflow-x: auto; margin: 0 0 2em }}
table {{ border-collapse: collapse }}
th, td {{ padding: .3em .7em; border-bottom: 1px solid #dde1e6; text-align: left }}
:is(th, td):not(:first-child) {{ text-align: right; font-variant-numeric: tabular-nums }}
td.lost {{ background: #ffe3e3; color: {RED}; font-weight: bold }}
p.lost, p.whole, p.warning {{ padding: .5em .8em; margin: .5em 0 }}
p.lost {{ background: {RED}; color: #fff; font-weight: bold }}
p.whole {{ background: #e6f5ec; border-left: 4px solid #2f8f5b }}
p.warning {{ background: #fff5dc; border-left: 4px solid #d9730d }}
.plots {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 1em }}
svg {{ width: 100%; height: auto; border: 1px solid #dde1e6; box-sizing: border-box }}
"""

Servers = Mapping[str, Report]
"""By label."""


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
<p>{escape(headline(reports))}</p>
{"".join(_verdict(label, report) for label, report in servers.items())}
{"".join(f'<p class="warning">{escape(warning)}</p>' for warning in warnings(reports))}
<dl>{"".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in _facts(first).items())}</dl>
{"".join(map(_table, [summary(reports), *details(reports)]))}
<div class="plots">{"".join([*_losses(servers), *_speed(servers), *_usage(servers)])}</div>
</html>
"""


def _verdict(label: str, report: Report) -> str:
    if lost := losses(report):
        return f'<p class="lost">{escape(label)} lost {lost}.</p>'
    if not report["sessions"]:
        return f'<p class="lost">No session to {escape(label)} opened.</p>'
    resolutions = " and no resolution" if report["resolutions_checked"] else ""
    when = f" at {report['settings']['rate']:,.10g} a second" if report["ramp"] else ""
    return f'<p class="whole">{escape(label)} lost no answer{resolutions}{when}.</p>'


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
    def cell(text: str) -> str:
        return f'<td class="lost">{escape(text)}</td>' if isinstance(text, Bad) else f"<td>{escape(text)}</td>"

    header = "".join(f"<th>{escape(title)}</th>" for title in rows.header)
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows.body)
    return f'<div class="table"><table>{header and f"<tr>{header}</tr>"}{body}</table></div>'


def _losses(servers: Servers) -> list[str]:
    first, *others = servers.values()
    if first["benchmark"] != "churn":
        return []
    if not others:
        outcomes = {
            ending: {"received": counts["answers"], "lost": counts["answers_lost"]}
            for ending, counts in first["endings"].items()
            if counts["answers"] or counts["answers_lost"]
        }
        return [bar_plot("Answers that the client stayed for", outcomes, colours=("#9aa4af", RED))]
    plots = [_shares(servers, "answers", lambda counts: counts["answers"] + counts["answers_lost"])]
    if first["resolutions_checked"] is not None:
        plots.append(_shares(servers, "resolutions", lambda counts: counts["resolutions_checked"]))
    return plots


def _shares(servers: Servers, what: str, whole: Callable[[Report], int]) -> str:
    groups: dict[str, dict[str, float]] = {}
    for label, report in servers.items():
        for ending, counts in report["endings"].items():
            if whole(counts):
                groups.setdefault(ending, {})[label] = float(f"{100 * counts[f'{what}_lost'] / whole(counts):.3g}")
    return bar_plot(f"{what.capitalize()} lost, by ending", groups, "%", scale=100, names=list(servers))


def _speed(servers: Servers) -> list[str]:
    first, *others = servers.values()
    title = "Sessions a second" if first["benchmark"] == "churn" else "Answers a second"
    plots = [_lines(title, servers, lambda report: report["timeline"], "seconds")]
    if others:
        plots.append(_lines("Answer latency, ms", servers, lambda report: _ranks(report["answer_ms"]), "percentile"))
        plots.append(_lines("Handshake, ms", servers, lambda report: _ranks(report["handshake_ms"]), "percentile"))
    else:
        latency = {name: _ranks(first[f"{name}_ms"]) for name in ("handshake", "answer")}
        plots.append(line_plot("Latency, ms", latency, "percentile"))
    if first["ramp"]:
        plots.insert(0, _lines("p99 latency, ms, cut off at twice the limit", servers, _steps, "offered each second"))
    return plots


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
