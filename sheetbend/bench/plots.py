"""Two kinds of SVG plot, small enough to put inside a page."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import cycle

WIDTH = 400
COLOURS = ("#2f86d0", "#d9730d", "#2f9e63", "#a070c8", "#1aa3a3", "#a8854a", "#d36fa8", "#808a96")
"""Each of these colours shows both on white and on black."""
Points = Sequence[Sequence[float]]


def line_plot(title: str, series: Mapping[str, Points], x_label: str) -> str:
    """Draws a line for each series. Both axes start at zero."""
    left, right, top, bottom = 60, WIDTH - 20, 56, 230
    x_ticks = _ticks(max((x for points in series.values() for x, _ in points), default=0))
    y_ticks = _ticks(max((y for points in series.values() for _, y in points), default=0))

    def across(x: float) -> float:
        return left + (right - left) * x / x_ticks[-1]

    def up(y: float) -> float:
        return bottom - (bottom - top) * y / y_ticks[-1]

    parts = [_text((left + right) / 2, bottom + 36, x_label, "middle")]
    parts += [_text(across(x), bottom + 18, f"{x:,.10g}", "middle") for x in x_ticks]
    for y in y_ticks:
        parts.append(f'<path d="M{left} {up(y):.1f}H{right}" stroke="#8885"/>')
        parts.append(_text(left - 6, up(y) + 4, f"{y:,.10g}", "end"))
    for colour, points in zip(cycle(COLOURS), series.values(), strict=False):
        line = " ".join(f"{across(x):.1f},{up(y):.1f}" for x, y in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        if len(points) <= 12:  # a line of one point would not show
            parts += [f'<circle cx="{across(x):.1f}" cy="{up(y):.1f}" r="2.5" fill="{colour}"/>' for x, y in points]
    return _svg(title, list(series), parts, bottom + 46)


def bar_plot(
    title: str,
    groups: Mapping[str, Mapping[str, float]],
    unit: str = "",
    scale: float = 0,
    names: Sequence[str] = (),
) -> str:
    """Draws a group of labelled horizontal bars for each key. Without a `scale`, each group has its own.

    `names` fixes the order in which the bars get their colours.
    """
    names = list(dict.fromkeys([*names, *(name for bars in groups.values() for name in bars)]))
    parts, y = [], 48
    for group, bars in groups.items():
        parts.append(_text(12, y + 12, group))
        y += 18
        longest = scale or max(bars.values(), default=0) or 1
        for name, value in bars.items():
            width = max(1, (WIDTH - 100) * value / longest)
            colour = COLOURS[names.index(name) % len(COLOURS)]
            parts.append(f'<rect x="12" y="{y}" width="{width:.1f}" height="11" fill="{colour}"/>')
            parts.append(_text(18 + width, y + 10, f"{value:,.10g}{unit}"))
            y += 14
        y += 4
    return _svg(title, names, parts, y + 6)


def _ticks(largest: float) -> list[float]:
    """Returns ticks from zero to at least `largest`, in at most five round steps."""
    largest = largest or 1
    magnitude = 10 ** math.floor(math.log10(largest / 5))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude * 5 >= largest)
    return [index * step for index in range(math.ceil(largest / step - 1e-9) + 1)]


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _svg(title: str, legend: list[str], parts: list[str], height: int) -> str:
    x, lower, keys = 12, 0, []
    for colour, name in zip(cycle(COLOURS), legend if len(legend) > 1 else [], strict=False):
        if x > 12 and x + 14 + 7 * len(name) > WIDTH:
            x, lower = 12, lower + 16
        keys.append(f'<rect x="{x}" y="{31 + lower}" width="10" height="10" fill="{colour}"/>')
        keys.append(_text(x + 14, 40 + lower, name))
        x += 30 + 7 * len(name)
    height += lower
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}" '
        f'role="img" font-family="sans-serif" font-size="13" style="color-scheme: light dark; fill: CanvasText">'
        f'<title>{escape(title)}</title><rect width="100%" height="100%" style="fill: Canvas"/>'
        f'<text x="12" y="20" font-size="14" font-weight="bold">{escape(title)}</text>'
    )
    return "\n".join([opening, *keys, f'<g transform="translate(0 {lower})">', *parts, "</g></svg>"])
