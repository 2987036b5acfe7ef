"""Draws what happened in a scene as a small chart, in ASCII."""

from rich.text import Text

from sheetbend.demo.script import SPACING, SceneLog

LEGEND = "= work   o answer received   x no answer   | end of input"
COLUMNS_PER_STEP = 4
"""The width of the time between two requests."""
LABELLED = 2 * SPACING


def draw(record: SceneLog) -> Text:
    ends = record.finished | record.cancelled | record.answered
    axis = "".join(f"{at:<{_column(LABELLED)}}" for at in range(0, max(ends.values()) + 1, LABELLED))
    chart = Text(f"  ms  {axis.rstrip()}\n", style="none")
    for number, began in record.began.items():
        answered = number in record.answered
        row = list(" " * _column(began) + "=" * (_column(ends[number]) - _column(began)) + ("o" if answered else "x"))
        if record.input_ended is not None:
            at = _column(record.input_ended)
            row += " " * (at + 1 - len(row))
            row[at] = row[at] if row[at] == "x" else "|"
        remark = "" if answered else "  cancelled" if number in record.cancelled else "  done, but not delivered"
        chart.append(f"  {number:2}  {''.join(row)}{remark}\n", style="green" if answered else "red")
    return chart.append(f"pending: {record.pending}", style="bold")


def _column(milliseconds: int) -> int:
    return milliseconds * COLUMNS_PER_STEP // SPACING
