// The history, live and searchable. A row opens its explanation.
import { html, useEffect, useRef, useState } from "../vendor/preact.js";
import { call, useRepeat, useServer } from "../server.js";
import { link, remember } from "../place.js";
import { bare, clock, duration, ending, milliseconds, transport } from "../format.js";
import { Action, Badge, Card, Empty, Facts, Failure, Field, Input, Select, useForm } from "../parts.js";
import { Dialog } from "../dialog.js";
import { Standing, literal } from "../blocking.js";

const PAGE = 100;
const VERDICTS = ["blocked", "resolved", "cached", "stale", "local", "refused", "failed"];
const AGES = [["", "Any time"], ["5m", "Last 5 minutes"], ["1h", "Last hour"], ["1d", "Last day"], ["1w", "Last week"]];
const REASONS = {
  resolved: "It was not cached, so it was looked up.",
  cached: "It was answered from the cache.",
  stale: "No fresh answer came in time, so an expired one was served.",
  local: "This server answered it from its own data.",
  blocked: "A rule blocked it.",
  refused: "The server refused this device or this kind of query.",
  failed: "It could not be resolved.",
};
const STAGES = { own_rule: "You blocked it with a rule of your own.", blocklist: "A blocklist had a rule against it.", rpz: "A response policy zone had a rule for it." };

const when = row => clock(Date.parse(row.time) / 1000, true);

export const HistoryOff = () => html`
  <${Card} title="The history is off">
    <p class="muted">No query is kept. To see them, start with <code>sheetbend serve --console</code>, or set <code>keep = 86400</code> in <code>[history]</code> and reload.</p>
  <//>`;

export const Queries = ({ given }) => useServer().frame.keep ? html`<${History} given=${given} />` : html`<${HistoryOff} />`;

/** Puts the rows that are waiting at the top, and drops as many at the bottom. */
function withWaiting(list) {
  const all = [...list.waiting, ...(list.skipped ? [] : list.rows)], rows = all.slice(0, list.wanted);
  const cut = all.length > rows.length || list.skipped;
  return { ...list, rows, waiting: [], skipped: null, before: cut ? list.skipped ?? Math.min(...rows.map(row => row.id)) : list.before };
}

/**
 * The rows that match. The server searches for a moment at a time, so they come in parts until there are `wanted`.
 * Later ones are `waiting` for as long as `holds()`. If too many came to be fetched, `skipped` is where the rest would go on.
 */
function useRows(filter, holds, erasures) {
  const [, redraw] = useState(), list = useRef({ wanted: PAGE }), asked = JSON.stringify([filter, erasures]), [turn, setTurn] = useState(0);
  const set = value => redraw(list.current = value);
  useRepeat(async signal => {
    const search = async range => {
      const found = await call("api/queries", { ...filter, limit: PAGE, ...range }, { signal });
      signal.throwIfAborted();
      return found;
    };
    try {
      const known = list.current.asked === asked, found = await search(known ? { after: list.current.newest } : {}), old = list.current;
      if (!known || found.newest < old.newest) set({ asked, ...found, waiting: [], wanted: PAGE });
      else {
        const fresh = found.rows.filter(row => !old.rows.concat(old.waiting).some(each => each.id === row.id));
        const waiting = found.before ? fresh : [...fresh, ...old.waiting], full = waiting.length > PAGE;
        const skipped = full ? Math.min(...waiting.slice(0, PAGE).map(row => row.id)) : found.before ?? old.skipped;
        const later = { ...old, newest: found.newest, waiting: waiting.slice(0, PAGE), skipped, error: null };
        set(old.rows.length && holds() ? later : withWaiting(later));
      }
      while (list.current.before && list.current.rows.length < list.current.wanted) {
        const { before } = list.current, older = await search({ before });
        if (list.current.before === before) set({ ...list.current, rows: [...list.current.rows, ...older.rows], before: older.before });
      }
    } catch (error) {
      if (!signal.aborted) set({ ...list.current, error });
    }
  }, 2, [asked, turn]);
  const older = () => {
    set({ ...list.current, wanted: list.current.rows.length + PAGE });
    setTurn(turn + 1);
  };
  return { ...list.current, older, showWaiting: () => set(withWaiting(list.current)) };
}

function History({ given }) {
  const { frame, act, gone } = useServer();
  const [typed, bind] = useForm({ name: "", client: "", verdict: "", since: "", ...given });
  const [filter, setFilter] = useState(typed), [open, setOpen] = useState(), [erasures, setErasures] = useState(0), box = useRef();
  // Nothing tells when a finger is about to tap, so on a touch screen new rows always wait to be asked for.
  const holds = () => matchMedia("(hover: none)").matches || box.current.matches(":hover, :focus-within")
    || box.current.getBoundingClientRect().top < 0 || Boolean(document.querySelector("dialog[open]"));
  const { rows, waiting, skipped, before, wanted, error, older, showWaiting } = useRows(filter, holds, erasures);
  const searching = before && rows.length < wanted;
  useEffect(() => {
    const timer = setTimeout(() => setFilter(typed), 200);
    return () => clearTimeout(timer);
  }, [typed]);
  const control = key => ({ ...bind(key), set: value => (remember("queries", { ...typed, [key]: value }), bind(key).set(value)) });
  const erase = async () => {
    if (!confirm("Erase the whole history? This cannot be undone.")) return;
    await act("history", {}, { method: "DELETE", said: "the history is erased" });
    setErasures(erasures + 1);
  };
  return html`
    <form class="form filters" role="search" onSubmit=${event => event.preventDefault()}>
      <${Field} label="Name" wide><${Input} type="search" placeholder="Any part of it" ...${control("name")} /><//>
      <${Field} label="Device"><${Input} type="search" placeholder="Any" list="clients" ...${control("client")} /><//>
      <datalist id="clients">${[...new Set(rows?.map(row => row.client_name ?? row.client))].filter(Boolean).sort().map(each => html`<option key=${each} value=${each} />`)}</datalist>
      <${Field} label="Verdict"><${Select} options=${[["", "Any"], ...VERDICTS.map(each => [each, each])]} ...${control("verdict")} /><//>
      <${Field} label="When"><${Select} options=${AGES} ...${control("since")} /><//>
    </form>
    <${Failure} error=${!gone && error} />
    <section class="card flush" ref=${box}>
      <div class="live">${waiting?.length ? html`<button class="link" onClick=${showWaiting}>Show ${waiting.length}${skipped && "+"} new</button>`
        : html`<span>${gone ? "Not up to date" : searching ? "Searching further back…" : "Up to date"}</span>`}</div>
      ${rows?.length ? html`
        <table class="queries">
          <thead><tr><th>Time</th><th>Name</th><th>Type</th><th>Device</th><th>Verdict</th><th class="number">Took</th></tr></thead>
          <tbody>${rows.map(row => html`<${Row} key=${row.id} row=${row} open=${() => setOpen(row)} />`)}</tbody>
        </table>`
        : html`<${Empty}>${!rows || searching ? "Searching…" : Object.values(filter).some(Boolean) ? "No query matches." : html`No queries yet. They appear here once you <a href="#/connect">connect a device</a>.`}<//>`}
      ${before && !searching ? html`<button class="rest" onClick=${older}>Show older</button>` : null}
    </section>
    <div class="bar">
      <p class="muted">Queries are kept for ${duration(frame.keep)}.</p>
      <${Action} kind="danger" run=${erase}>Erase history<//>
    </div>
    ${open ? html`<${Explanation} row=${open} close=${() => setOpen()} />` : null}`;
}

const Row = ({ row, open }) => html`
  <tr onClick=${open}>
    <td class="time">${when(row)}</td>
    <td class="name"><button class="link" aria-haspopup="dialog">${bare(row.name)}</button></td>
    <td class="type">${row.type}</td>
    <td class="client">${row.client_name ?? row.client ?? "–"}</td>
    <td class="verdict"><${Badge} word=${row.verdict} />${row.delivered ? null : html` <${Badge} word="undelivered" />`}</td>
    <td class="took number">${row.seconds ? milliseconds(1000 * row.seconds) : "–"}</td>
  </tr>`;

function Explanation({ row, close }) {
  const delivery = row.delivered ? row.ending && `Yes, though the session was ending (${ending(row.ending)})` : `No (${ending(row.ending)})`;
  const asker = row.client || row.client_name ? { client: row.client, device: row.client_name } : {};
  // The group of the day counts only where the server cannot tell the present one from the device.
  const group = !row.client || ["https", "h3", "http"].includes(row.transport) && !row.client_name ? row.group : "";
  return html`
    <${Dialog} title=${bare(row.name)} close=${close}>
      <p><b>${when(row)}</b> <${Badge} word=${row.verdict} /> ${STAGES[row.stage] ?? REASONS[row.verdict]}</p>
      ${row.name && row.verdict !== "refused" ? html`<${Standing} row=${row} />` : null}
      <${Facts} rows=${[
        ["Device", `${row.client_name && row.client ? `${row.client_name} (${row.client})` : row.client_name ?? row.client ?? "Not kept"}, over ${transport(row.transport)}`],
        ["Group", row.group],
        [row.stage ? "Rule" : "Allowed by", row.rule && html`<code>${row.rule}</code>`],
        ["Source", row.source ?? row.stage?.replaceAll("_", " ")],
        ["CNAME target", row.alias && bare(row.alias)],
        ["Cause", row.verdict !== "blocked" && row.error],
        ["Answer", `${row.rcode}${row.type && ` for type ${row.type}`}${row.seconds ? `, after ${milliseconds(1000 * row.seconds)}` : ""}`],
        ["Upstream", row.upstream],
        ["DNSSEC", row.dnssec],
        ["Delivered", delivery],
      ]} />
      ${row.name ? html`<a href=${link("try", { name: literal(bare(row.name)), type: row.type, ...asker, group })}>Try this name as this device</a>` : null}
    <//>`;
}
