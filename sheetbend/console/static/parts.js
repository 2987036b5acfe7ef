// The pieces that views are made of. Preact sets every value as text, so no name can become markup.
import { html, useRef, useState } from "./vendor/preact.js";
import { bare, count, sentence } from "./format.js";

const ICONS = {
  overview: "M4 20V11M10 20V4M16 20v-6M21 20H3",
  queries: "M4 6h16M4 12h16M4 18h10",
  sessions: "M4 8h15l-4-4M20 16H5l4 4",
  try: "M17 10.500a6.500 6.500 0 1 1-13 0 6.500 6.500 0 0 1 13 0M15.500 15.500 21 21",
  connect: "M8 3h8a2 2 0 0 1 2 2v14a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2M11 18h2",
  devices: "M5 6h14v9H5zM2 19h20",
  groups: "M12 8a3 3 0 1 1-6 0 3 3 0 0 1 6 0M3 20a6 6 0 0 1 12 0M16 5a3 3 0 0 1 0 6M21 20a6 6 0 0 0-3-5",
  rules: "M12 3l8 3v6c0 4-3 7-8 9-5-2-8-5-8-9V6z",
  lists: "M9 6h11M9 12h11M9 18h11M4 6h.100M4 12h.100M4 18h.100",
  names: "M4 11l8-7 8 7v9H4zM10 20v-5h4v5",
  upstreams: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0M3 12h18M12 3c-5 5-5 13 0 18M12 3c5 5 5 13 0 18",
  changes: "M8 5 4 9l4 4M4 9h10a5 5 0 0 1 0 10h-4",
  backup: "M12 4v11M7 11l5 5 5-5M5 20h14",
  more: "M5 12h.100M12 12h.100M19 12h.100",
  next: "M9 6l6 6-6 6",
  add: "M12 5v14M5 12h14",
  pause: "M9 6v12M15 6v12",
  good: "M5 12.500l4.500 4.500L19 7.500",
  warn: "M12 6v8M12 18v.100",
  bad: "M7 7l10 10M17 7 7 17",
  quiet: "M7 12h10",
};
export const Icon = ({ name }) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

const TONES = { ok: "good", up: "good", secure: "good", resolved: "info", degraded: "warn", stale: "warn", refused: "warn", failing: "bad", failed: "bad", down: "bad", refusing: "bad", bogus: "bad", blocked: "block", block: "block", allow: "good", allowed: "good", rewritten: "info", cached: "good" };
export const Badge = ({ word, tone = TONES[word] ?? "quiet" }) => html`<span class="badge ${tone}">${word}</span>`;

export const Card = ({ title, aside, children }) => html`
  <section class="card"><header><h2>${title}</h2>${aside}</header>${children}</section>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

/** The server's sentences mark commands with backticks. */
export const Prose = ({ text }) => text.split("`").map((part, at) => at % 2 ? html`<code>${part}</code>` : part);

export const Failure = ({ error }) => error ? html`<p class="failure" role="alert"><${Prose} text=${sentence(error.message)} /></p>` : null;

export const Banner = ({ tone, title, icon = tone, children, ...rest }) => html`
  <section class="health ${tone}" ...${rest}><span class="mark"><${Icon} name=${icon} /></span><div><h2>${title}</h2>${children}</div></section>`;

export const Field = ({ label, hint, wide, children }) => html`
  <div class="field ${wide ? "wide" : ""}"><label><span>${label}</span>${children}</label>${hint ? html`<small>${hint}</small>` : null}</div>`;

export const Check = ({ label, hint, value, set }) => html`
  <label class="check"><input type="checkbox" checked=${value} onChange=${event => set(event.target.checked)} />
    <span>${label}${hint ? html`<small>${hint}</small>` : null}</span></label>`;

/** Any number of `options`, which is a list of [value, label]. */
export const Several = ({ label, value, options, set }) => html`
  <fieldset class="several"><legend>${label}</legend>${options.map(([each, text]) => html`
    <${Check} label=${text} value=${value.includes(each)} set=${on => set(on ? [...value, each] : value.filter(other => other !== each))} />`)}
  </fieldset>`;

/** Returns a form's values, a function that gives a control its `value` and `set`, and one that sets several values. */
export function useForm(initial) {
  const [form, setForm] = useState(initial);
  const update = values => setForm(old => ({ ...old, ...values }));
  return [form, key => ({ value: form[key], set: value => update({ [key]: value }) }), update];
}

/** `options` is a list of [value, label]. */
export const Select = ({ value, options, set }) => html`
  <select value=${value} onChange=${event => set(event.target.value)}>
    ${options.map(([each, label]) => html`<option value=${each}>${label}</option>`)}
  </select>`;

export const Input = ({ set, ...rest }) => html`
  <input autocapitalize="none" autocomplete="off" spellcheck=${false} onInput=${event => set(event.target.value)} ...${rest} />`;

export const Lines = ({ set, ...rest }) => html`
  <textarea rows="3" autocapitalize="none" spellcheck=${false} onInput=${event => set(event.target.value)} ...${rest} />`;

export const Choice = ({ label, value, options, set }) => html`
  <div class="choice" role="group" aria-label=${label}>
    ${options.map(([each, text]) => html`<button type="button" aria-pressed=${String(each === value)} onClick=${() => set(each)}>${text}</button>`)}
  </div>`;

/** `rows` is a list of [term, value]. Those without a value are left out. */
export const Facts = ({ rows }) => html`
  <dl class="facts">${rows.filter(([, value]) => value).map(([term, value]) => html`<div><dt>${term}</dt><dd>${value}</dd></div>`)}</dl>`;

/** `rows` is a list of [label, number], the largest first. */
export const Bars = ({ rows, tone = "info", link }) => html`
  <ol class="bars ${tone}">${rows.map(([label, number]) => html`
    <li key=${label} style=${{ "--share": `${100 * number / (rows[0][1] || 1)}%` }}>
      ${link ? html`<a href=${link(label)}>${bare(label)}</a>` : html`<span>${label}</span>`}<b>${count(number)}</b>
    </li>`)}
  </ol>`;

/** Returns whether work is under way, and a function that does some unless that is so. */
export function useBusy() {
  const [busy, setBusy] = useState(false), running = useRef(false);
  return [busy, async work => {
    if (running.current) return;
    setBusy(running.current = true);
    try {
      await work();
    } finally {
      setBusy(running.current = false);
    }
  }];
}

/** A button for work that takes a moment. It keeps the focus meanwhile, which a disabled one would lose. */
export function Action({ run, kind = "", children, ...rest }) {
  const [busy, once] = useBusy();
  return html`<button type="button" class=${kind} aria-disabled=${String(busy)} onClick=${() => once(run)} ...${rest}>${children}</button>`;
}

/** The first click of a double click changes what lies under the pointer, so the second is dropped. So is a held key's repeat. */
export function ignoreRepeats() {
  let last = { time: -Infinity };
  const drop = event => (event.preventDefault(), event.stopPropagation());
  addEventListener("click", event => {
    if (!event.detail) return; // it came from the keyboard
    const near = Math.hypot(event.clientX - last.x, event.clientY - last.y) < 24;
    if (near && (event.detail > 1 || event.timeStamp - last.time < 400)) return drop(event);
    last = event.target.closest("button, tr") ? { time: event.timeStamp, x: event.clientX, y: event.clientY } : { time: -Infinity };
  }, true);
  addEventListener("keydown", event => event.repeat && event.key === "Enter" && drop(event), true);
}
