// The four charts of the overview, on a real time axis. Where the server did not run, the line has a gap.
import { html, useEffect, useRef, useState } from "./vendor/preact.js";
import { clock, count, duration, milliseconds, percent, short, sum, wallClock } from "./format.js";

const HEIGHT = 130;
const ratio = (part, scale) => each => each.queries ? scale * each[part] / each.queries : undefined;

/** `value` is undefined where nothing was asked, which uPlot bridges, while it leaves a gap at null. */
const CHARTS = [
  { title: "Queries", color: "--info", least: 10, value: each => 60 * each.queries / Math.max(each.seconds, 10), axis: short,
    figure: each => count(each.queries), note: each => `${short(60 * each.queries / Math.max(each.seconds, 10))} a minute` },
  { title: "Blocked", color: "--block", least: 10, value: ratio("blocked", 100), axis: percent, note: each => `${count(each.blocked)} of the queries` },
  { title: "Answer time", color: "--good", least: 10, value: ratio("wait_microseconds", 0.001), axis: milliseconds, note: () => "on average" },
  { title: "Failed", color: "--bad", least: 4, value: ratio("failed", 100), axis: percent, note: each => `${count(each.failed)} of the queries` },
];

export function Charts({ timeline }) {
  const { now, length, step, buckets, gaps } = timeline;
  const known = new Map(buckets.map(each => [each.start, each]));
  const first = Math.ceil((now - length) / step) * step;
  const slots = Array.from({ length: Math.floor((now - first) / step) + 1 }, (_, at) => first + at * step);
  const whole = Object.fromEntries(["seconds", "queries", "blocked", "failed", "wait_microseconds"].map(key => [key, sum(buckets, each => each[key])]));
  const failing = slots.filter(start => known.get(start)?.failing_seconds).map(start => [start, Math.min(start + step, now)]);
  // Each bucket is a point at its middle, and each gap a point without a value, which breaks the line.
  const points = [...slots.map(start => [Math.min(start + step / 2, now), known.get(start)]), ...gaps.map(([began, ended]) => [(began + ended) / 2])]
    .sort((a, b) => a[0] - b[0]);
  const data = { ...timeline, points, whole, failing }, last = gaps.at(-1);
  return html`
    <div class="grid charts">${CHARTS.map(chart => html`<${Chart} chart=${chart} data=${data} />`)}</div>
    ${last || failing.length ? html`<p class="legend">
      ${failing.length ? html`<span class="failing">Failing</span>` : null}
      ${last ? html`<span class="off">Not running${gaps.length > 1 && `, ${gaps.length} times, last`} at ${clock(last[0])} for ${duration(Math.ceil(last[1] - last[0]))}</span>` : null}</p>` : null}`;
}

function Chart({ chart, data }) {
  const box = useRef(), plot = useRef(), latest = useRef();
  const [hovered, setHovered] = useState(null);
  latest.current = data;
  useEffect(() => {
    const scheme = matchMedia("(prefers-color-scheme: dark)"), repaint = () => plot.current.redraw(true, true);
    const sizes = new ResizeObserver(() => box.current && plot.current.setSize({ width: box.current.clientWidth, height: HEIGHT }));
    plot.current = new uPlot(options(chart, latest, setHovered), [[], []], box.current);
    sizes.observe(box.current);
    scheme.addEventListener("change", repaint);
    return () => {
      sizes.disconnect();
      scheme.removeEventListener("change", repaint);
      plot.current.destroy();
    };
  }, []);
  const values = data.points.map(([, bucket]) => bucket ? chart.value(bucket) : null);
  useEffect(() => plot.current.setData([data.points.map(([time]) => time), values]), [data.now]);

  const [start, shown] = data.points[hovered] ?? [null, data.whole];
  const value = shown && chart.value(shown), peak = Math.max(0, ...values.filter(Boolean));
  return html`
    <section class="card chart">
      <header><h2>${chart.title}</h2><span class="muted">${start && clock(start)}</span></header>
      <p class="figure"><b>${value === undefined ? "–" : chart.figure?.(shown) ?? chart.axis(value)}</b>
        <span class="muted">${!shown ? "not running" : shown.queries ? chart.note(shown) : "no queries"}</span></p>
      <div class="plot" ref=${box} role="img" aria-label="${chart.title} over time, at most ${chart.axis(peak)}${chart.figure ? " a minute" : ""}"></div>
    </section>`;
}

function options(chart, latest, setHovered) {
  const color = (name, alpha = "") => () => getComputedStyle(document.documentElement).getPropertyValue(name).trim() + alpha;
  const axis = { stroke: color("--muted"), font: "12px system-ui, sans-serif", ticks: { show: false } };
  const tick = time => latest.current.length > 86400 ? wallClock(time).toLocaleDateString(undefined, { weekday: "short" })
    : wallClock(time).toLocaleTimeString(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  const shade = plot => {
    const { ctx, bbox } = plot, { gaps, failing } = latest.current;
    ctx.save();
    for (const [spans, fill] of [[gaps, color("--muted", "40")], [failing, color("--bad", "2a")]]) {
      ctx.fillStyle = fill();
      for (const span of spans) {
        const [left, right] = span.map(time => Math.round(plot.valToPos(time, "x", true)));
        const width = Math.max(right - left, 3 * devicePixelRatio);
        ctx.fillRect(right - width, bbox.top, width, bbox.height);
      }
    }
    ctx.restore();
  };
  // A value with no neighbour makes no line, so it gets a dot.
  const lonely = plot => {
    const drawn = [...plot.data[1].entries()].filter(([, value]) => value !== undefined), gap = at => (drawn[at]?.[1] ?? null) === null;
    return drawn.filter((_, at) => !gap(at) && gap(at - 1) && gap(at + 1)).map(([index]) => index);
  };
  return {
    width: 300,
    tzDate: wallClock,
    height: HEIGHT,
    padding: [8, 20, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "charts" } },
    scales: {
      x: { range: () => [latest.current.now - latest.current.length, latest.current.now] },
      y: { range: (_, low, high) => [0, Math.min(chart.axis === percent ? 100 : Infinity, Math.max(chart.least, 1.1 * high))] },
    },
    axes: [
      { ...axis, size: 28, gap: 9, grid: { show: false }, space: () => latest.current.length > 86400 ? 30 : 56,
        incrs: () => latest.current.length > 86400 ? [86400, 172800] : [600, 900, 1800, 10800, 21600, 43200], values: (_, times) => times.map(tick) },
      { ...axis, size: 54, space: 34, incrs: [0, 1, 2, 3, 4, 5, 6, 7].flatMap(power => [1, 2, 5].map(each => each * 10 ** power)),
        grid: { stroke: color("--line"), width: 1 }, values: (_, ticks) => ticks.map(value => chart.axis(value)) },
    ],
    series: [{}, { stroke: color(chart.color), fill: color(chart.color, "1f"), width: 1.75, points: { show: false, filter: lonely, size: 6, fill: color(chart.color) } }],
    hooks: { drawAxes: [shade], setCursor: [plot => setHovered(plot.cursor.idx)] },
  };
}
