// The pieces that pages are made of. Preact sets every value as text, so no name can become markup.
import { html, useState } from "./vendor/preact.js";
import { call, token, useServer } from "./server.js";
import { bare, count } from "./format.js";

const ICONS = {
  overview: "M4 20V11M10 20V4M16 20v-6M21 20H3",
  queries: "M4 6h16M4 12h16M4 18h10",
  sessions: "M4 8h15l-4-4M20 16H5l4 4",
  try: "M17 10.500a6.500 6.500 0 1 1-13 0 6.500 6.500 0 0 1 13 0M15.500 15.500 21 21",
  connect: "M8 3h8a2 2 0 0 1 2 2v14a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2M11 18h2",
  good: "M5 12.500l4.500 4.500L19 7.500",
  warn: "M12 6v8M12 18v.100",
  bad: "M7 7l10 10M17 7 7 17",
  quiet: "M7 12h10",
};
export const Icon = ({ name }) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

const TONES = { ok: "good", up: "good", secure: "good", resolved: "info", degraded: "warn", stale: "warn", refused: "warn", failing: "bad", failed: "bad", down: "bad", refusing: "bad", bogus: "bad", blocked: "block", block: "block", allow: "good", cached: "good" };
export const Badge = ({ word, tone = TONES[word] ?? "quiet" }) => html`<span class="badge ${tone}">${word}</span>`;

export const Card = ({ title, aside, children }) => html`
  <section class="card"><header><h2>${title}</h2>${aside}</header>${children}</section>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

/** The server's sentences mark commands with backticks. */
export const Prose = ({ text }) => text.split("`").map((part, at) => at % 2 ? html`<code>${part}</code>` : part);

export const Failure = ({ error }) => error ? html`<p class="failure" role="alert"><${Prose} text=${error.message} /></p>` : null;

export const Field = ({ label, wide, children }) => html`<label class="field ${wide ? "wide" : ""}"><span>${label}</span>${children}</label>`;

/** `options` is a list of [value, label]. */
export const Select = ({ value, options, set }) => html`
  <select value=${value} onChange=${event => set(event.target.value)}>
    ${options.map(([each, label]) => html`<option value=${each}>${label}</option>`)}
  </select>`;

export const Input = ({ set, ...rest }) => html`
  <input autocapitalize="none" autocomplete="off" spellcheck=${false} onInput=${event => set(event.target.value)} ...${rest} />`;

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
    <li key=${label} style=${{ "--share": `${100 * number / rows[0][1]}%` }}>
      ${link ? html`<a href=${link(label)}>${bare(label)}</a>` : html`<span>${label}</span>`}<b>${count(number)}</b>
    </li>`)}
  </ol>`;

/** A button for work that takes a moment. It keeps the focus meanwhile, which a disabled one would lose. */
export function Action({ run, kind = "", children, ...rest }) {
  const [busy, setBusy] = useState(false);
  const click = async () => {
    if (busy) return;
    setBusy(true);
    await run();
    setBusy(false);
  };
  return html`<button type="button" class=${kind} aria-disabled=${String(busy)} onClick=${click} ...${rest}>${children}</button>`;
}

/** Allows or blocks the name, or undoes the own rule that covers it. A rule for a parent can be overruled too. */
export function RuleButton({ name, blocked, group }) {
  const { settings, act } = useServer();
  const [onlyGroup, setOnlyGroup] = useState(false);
  const host = bare(name);
  // The server reads a rule as people type one, so it would take *.com or bank.example/x.net for another name.
  if (!/^[\w.-]+$/.test(host)) return html`<div class="rule"><p>This is no host name, so only a pattern in a list can block or allow it.</p></div>`;
  const covers = rule => `.${host}`.endsWith(`.${rule.name}`) && ["", group].includes(rule.group);
  const rule = settings.rules.filter(covers).sort((a, b) => b.name.length - a.name.length || b.group.length - a.group.length)[0];
  const allows = rule ? rule.action === "block" : blocked, exact = rule?.name === host;
  const undo = () => act("undo", { name: rule.name, group: rule.group });
  const add = () => act(allows ? "allow" : "block", { name: host, group: onlyGroup ? group : "" });
  return html`
    <div class="rule">
      <p>${rule ? html`You ${rule.action} <b>${rule.name}</b> and the names below it${rule.group && `, for ${rule.group}`}.`
        : `${allows ? "Allowing" : "Blocking"} takes in the names below this one too.`}</p>
      ${group && !exact ? html`<label class="check"><input type="checkbox" checked=${onlyGroup} onChange=${() => setOnlyGroup(!onlyGroup)} /> Only for ${group}</label>` : null}
      <div class="buttons" key="buttons">
        ${rule && !exact ? html`<${Action} key="parent" run=${undo}>Undo<//>` : null}
        <${Action} key="own" kind=${exact ? "" : "primary"} run=${exact ? undo : add}>${exact ? "Undo" : allows ? "Allow" : "Block"}<//>
      </div>
    </div>`;
}

export function SignIn({ reason }) {
  const [text, setText] = useState("");
  const [error, setError] = useState();
  const submit = async event => {
    event.preventDefault();
    try {
      await call("api/settings", {}, { bearer: text.trim() });
      token.set(text.trim());
    } catch (error) {
      setError(error.status === 401 ? new Error("That is not this server's token.") : error);
    }
  };
  return html`
    <${Card} title="Sign in">
      <p class="muted">${reason} Paste the text of <code>admin-token</code>, in the server's state directory.</p>
      <form class="form" onSubmit=${submit}>
        <input hidden autocomplete="username" value="sheetbend" />
        <${Field} label="Token" wide><${Input} type="password" autocomplete="current-password" required value=${text} set=${setText} /><//>
        <button class="primary">Sign in</button>
      </form>
      <${Failure} error=${error} />
    <//>`;
}

export const HistoryOff = () => html`
  <${Card} title="The history is off">
    <p class="muted">No query is kept. To see names and clients, start with <code>sheetbend serve --console</code>, or set <code>keep = 86400</code> in <code>[history]</code> and reload.</p>
  <//>`;
