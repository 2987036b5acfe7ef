// The history, live and searchable. A row opens its explanation.
import { html, useEffect, useRef, useState } from "./vendor/preact.js";
import { call, useRepeat, useServer } from "./server.js";
import { bare, clock, duration, ending, milliseconds, transport } from "./format.js";
import { Action, Badge, Empty, Facts, Failure, Field, HistoryOff, Icon, Input, RuleButton, Select } from "./parts.js";

const PAGE = 100;
const VERDICTS = ["resolved", "cached", "stale", "local", "blocked", "refused", "failed"];
const AGES = [["", "Any time"], ["5m", "Last 5 minutes"], ["1h", "Last hour"], ["1d", "Last day"], ["1w", "Last week"]];
const REASONS = {
  resolved: "It was not cached, so it was looked up.",
  cached: "It was answered from the cache.",
  stale: "No fresh answer came in time, so an expired one was served.",
  local: "This server answered it from its own data.",
  blocked: "A rule blocked it.",
  refused: "The server refused this client or this kind of query.",
  failed: "It could not be resolved.",
};
const STAGES = { own_rule: "You blocked it with a rule of your own.", blocklist: "A blocklist has a rule against it.", rpz: "A response policy zone has a rule for it." };

/** Escapes what would make a name read as a URL. */
const literal = name => name.replace(/[/:]/g, mark => `\\0${mark.charCodeAt(0)}`);

export const Queries = ({ given }) => useServer().settings.keep ? html`<${History} given=${given} />` : html`<${HistoryOff} />`;

/** The rows that match. While `live`, new ones join at the top. */
function useRows(filter, live, erasures) {
  const [state, setState] = useState({});
  const latest = useRef(), asked = JSON.stringify([filter, erasures]);
  latest.current = state;
  useRepeat(async wanted => {
    const known = latest.current.asked === asked ? latest.current : null;
    if (known && !live) return;
    try {
      // Only the rows since the last look are searched, however rare a match is.
      const last = (await call("api/history", { limit: 1 }))[0]?.id ?? 0;
      const fresh = await call("api/history", { ...filter, limit: PAGE, after: known?.last, before: last + 1 });
      if (!wanted()) return;
      setState(old => {
        const joins = known && fresh.length < PAGE && last >= known.last;
        const rows = joins ? [...fresh, ...old.rows] : fresh, room = joins ? Math.max(PAGE, old.rows.length) : PAGE;
        return { asked, last, rows: rows.slice(0, room), more: joins ? old.more || rows.length > room : fresh.length === PAGE };
      });
    } catch (error) {
      if (wanted()) setState(old => ({ ...old, error }));
    }
  }, 2, [asked, live]);
  const older = async () => {
    try {
      const rows = await call("api/history", { ...filter, limit: PAGE, before: Math.min(...state.rows.map(row => row.id)) });
      setState(old => old.rows === state.rows ? { ...old, rows: [...old.rows, ...rows], more: rows.length === PAGE } : old);
    } catch (error) {
      setState(old => ({ ...old, error }));
    }
  };
  return { ...state, older };
}

function History({ given }) {
  const { settings, act, gone } = useServer();
  const [typed, setTyped] = useState({ name: "", client: "", verdict: "", since: "", ...given });
  const [filter, setFilter] = useState(typed);
  const [live, setLive] = useState(true), [open, setOpen] = useState(), [erasures, setErasures] = useState(0);
  const { rows, more, error, older } = useRows(filter, live && !open, erasures);
  useEffect(() => {
    const timer = setTimeout(() => setFilter(typed), 200);
    return () => clearTimeout(timer);
  }, [typed]);
  const bind = key => ({ value: typed[key], set: value => setTyped(old => ({ ...old, [key]: value })) });
  const erase = async () => {
    if (!confirm("Erase the whole history? This cannot be undone.")) return;
    await act("history", {}, "DELETE");
    setErasures(erasures + 1);
  };
  return html`
    <form class="form filters" role="search" onSubmit=${event => event.preventDefault()}>
      <${Field} label="Name" wide><${Input} type="search" placeholder="Any part of it" ...${bind("name")} /><//>
      <${Field} label="Client"><${Input} type="search" placeholder="Any" list="clients" ...${bind("client")} /><//>
      <datalist id="clients">${[...new Set(rows?.map(row => row.client_name ?? row.client))].filter(Boolean).sort().map(each => html`<option key=${each} value=${each} />`)}</datalist>
      <${Field} label="Verdict"><${Select} options=${[["", "Any"], ...VERDICTS.map(each => [each, each])]} ...${bind("verdict")} /><//>
      <${Field} label="When"><${Select} options=${AGES} ...${bind("since")} /><//>
      <button type="button" class="live" aria-pressed=${String(live)} onClick=${() => setLive(!live)}>Live</button>
    </form>
    <${Failure} error=${!gone && error} />
    <section class="card flush">
      ${rows?.length ? html`
        <table class="queries">
          <thead><tr><th>Time</th><th>Name</th><th>Type</th><th>Client</th><th>Verdict</th><th class="number">Took</th></tr></thead>
          <tbody>${rows.map(row => html`<${Row} key=${row.id} row=${row} open=${() => setOpen(row)} />`)}</tbody>
        </table>`
        : html`<${Empty}>${!rows ? "Loading…" : Object.values(filter).some(Boolean) ? "No query matches." : html`No queries yet. They appear here once you <a href="#connect">connect a device</a>.`}<//>`}
    </section>
    <div class="bar">
      <p class="muted">Queries are kept for ${duration(settings.keep)}.</p>
      <div class="buttons">
        ${more ? html`<${Action} run=${() => (setLive(false), older())}>Show older<//>` : null}
        <${Action} kind="danger" run=${erase}>Erase history<//>
      </div>
    </div>
    ${open ? html`<${Explanation} row=${open} close=${() => setOpen()} />` : null}`;
}

const Row = ({ row, open }) => html`
  <tr onClick=${open}>
    <td class="time">${clock(row.time, true)}</td>
    <td class="name"><button class="link" aria-haspopup="dialog">${bare(row.name)}</button></td>
    <td class="type">${row.type}</td>
    <td class="client">${row.client_name ?? row.client ?? "–"}</td>
    <td class="verdict"><${Badge} word=${row.verdict} />${row.delivered ? null : html` <${Badge} word="undelivered" />`}</td>
    <td class="took number">${row.seconds ? milliseconds(1000 * row.seconds) : "–"}</td>
  </tr>`;

function Explanation({ row, close }) {
  const { notice } = useServer();
  const dialog = useRef(), before = useRef(notice);
  useEffect(() => dialog.current.showModal(), []);
  const delivery = row.delivered ? `Yes${row.ending ? `, though the session was ending (${ending(row.ending)})` : ""}` : `No (${ending(row.ending)})`;
  const code = text => text && html`<code>${text}</code>`;
  const steerable = row.name.length > 1 && row.verdict !== "local" && row.verdict !== "refused";
  return html`
    <dialog ref=${dialog} aria-labelledby="explained" onclose=${close} onClick=${event => event.target === dialog.current && dialog.current.close()}>
      <div>
        <header><h2 id="explained">${bare(row.name)}</h2>
          <button class="plain" aria-label="Close" onClick=${() => dialog.current.close()}><${Icon} name="bad" /></button></header>
        <p><${Badge} word=${row.verdict} /> ${STAGES[row.stage] ?? REASONS[row.verdict]}</p>
        <${Facts} rows=${[
          [row.stage ? "Rule" : "Allowed by", code(row.rule)],
          ["Source", row.source ?? row.stage?.replaceAll("_", " ")],
          ["CNAME target", row.alias && bare(row.alias)],
          ["Cause", row.verdict !== "blocked" && row.error],
          ["Answer", `${row.rcode}${row.type && ` for type ${row.type}`}${row.seconds ? `, after ${milliseconds(1000 * row.seconds)}` : ""}`],
          ["Upstream", row.upstream],
          ["DNSSEC", row.dnssec],
          ["Client", `${row.client_name && row.client ? `${row.client_name} (${row.client})` : row.client_name ?? row.client ?? "Not kept"}, over ${transport(row.transport)}`],
          ["Group", row.group],
          ["Delivered", delivery],
          ["Time", clock(row.time, true)],
        ]} />
        ${steerable ? html`<${RuleButton} name=${row.name} blocked=${row.verdict === "blocked"} group=${row.group ?? ""} />` : null}
        <div role="status">${notice?.failed && notice !== before.current ? html`<p class="failure">${notice.text}</p>` : null}</div>
        ${row.name ? html`<a href="#try?${new URLSearchParams({ name: literal(bare(row.name)), type: row.type, group: row.group ?? "" })}">Try this name now</a>` : null}
      </div>
    </dialog>`;
}
