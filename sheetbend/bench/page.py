"""A report as one HTML file that needs nothing else."""

from html import escape

from sheetbend.bench.plots import bar_plot, line_plot
from sheetbend.bench.report import Report
from sheetbend.bench.tables import Rows, details, headline, summary

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; max-width: 1000px; margin: 2em auto; padding: 0 1em }
p { overflow-wrap: anywhere }
table { border-collapse: collapse; margin: 0 0 2em }
th, td { padding: .3em 1.2em .3em 0; border-bottom: 1px solid #dde1e6; text-align: left }
.counts { overflow-x: auto }
.counts :is(th, td):not(:first-child) { text-align: right; font-variant-numeric: tabular-nums }
.warning { background: #fff5dc; border-left: 4px solid #d9730d; padding: .5em .8em }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 1em }
svg { width: 100%; height: auto; border: 1px solid #dde1e6; box-sizing: border-box }
"""


def render_page(report: Report) -> str:
    title = escape(f"sheetbend bench {report['benchmark']}")
    warnings = "".join(f'<p class="warning">{escape(warning)}</p>' for warning in report["warnings"])
    figures = "".join(f"<tr><th>{escape(label)}</th><td>{escape(value)}</td></tr>" for label, value in summary(report))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
<p>{escape(headline(report))}</p>
{warnings}
<table>{figures}</table>
{"".join(map(_table, details(report)))}
<div class="plots">{"".join(_plots(report))}</div>
</html>
"""


def _table(rows: Rows) -> str:
    header = "".join(f"<th>{escape(title)}</th>" for title in rows.header)
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in rows.body)
    return f'<div class="counts"><table><tr>{header}</tr>{body}</table></div>'


def _plots(report: Report) -> list[str]:
    churn = report["benchmark"] == "churn"
    latency = {
        name: [(100 if rank == "max" else float(rank[1:]), value) for rank, value in report[f"{name}_ms"].items()]
        for name in ("handshake", "answer")
        if report[f"{name}_ms"]["max"] is not None
    }
    plots = [
        line_plot("Sessions a second" if churn else "Answers a second", {"": report["timeline"]}, "seconds"),
        line_plot("Latency, ms", latency, "percentile"),
    ]
    if server := report["server"]:
        memory = [(at, size / 2**20) for at, size, _ in server["samples"]]
        descriptors = [(at, count) for at, _, count in server["samples"]]
        plots.append(line_plot("Server memory, MiB", {"": memory}, "seconds"))
        plots.append(line_plot("Server descriptors", {"": descriptors}, "seconds"))
    if churn:
        outcomes = {
            ending: {"received": counts["answers"], "lost": counts["answers_lost"]}
            for ending, counts in report["endings"].items()
            if counts["answers"] or counts["answers_lost"]
        }
        plots.append(bar_plot("Answers that the client stayed for", outcomes))
    return plots
