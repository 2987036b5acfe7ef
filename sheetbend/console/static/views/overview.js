// Is it working? The health comes first, and then the charts, the top names, the upstreams and the lists.
import { html, useState } from "../vendor/preact.js";
import { call, useApi, usePoll, useServer } from "../server.js";
import { link, remember } from "../place.js";
import { clock, duration, percent, plural } from "../format.js";
import { Banner, Bars, Card, Choice, Empty, Failure, Icon, Prose } from "../parts.js";
import { PauseDialog, RuleDialog } from "../blocking.js";
import { Charts } from "../charts.js";
import { SignIn } from "../sign_in.js";
import { HistoryOff } from "./queries.js";
import { UpstreamStates } from "./upstreams.js";

const HEALTH = { ok: ["good", "Everything is working"], degraded: ["warn", "Something needs your attention"], failing: ["bad", "Devices are not getting answers"] };
const SPANS = { hour: 3600, day: 86400, week: 604800 };

export function Overview({ given }) {
  const { frame, gone } = useServer();
  const [span, setSpan] = useState(frame && Object.hasOwn(SPANS, given.span) ? given.span : "hour");
  const timeline = usePoll(signal => call(frame ? "api/timeline" : "timeline.json", { span }, { signal }), 3, [span]);
  const choose = span => (remember("overview", { span }), setSpan(span));
  return html`
    ${gone ? null : html`<${Health} />`}
    ${frame ? html`<${Shortcuts} />` : html`<${SignIn} />`}
    <div class="bar"><h2>The last ${span}</h2>
      ${frame ? html`<${Choice} label="Time span" value=${span} set=${choose} options=${[["hour", "Hour"], ["day", "Day"], ["week", "Week"]]} />` : null}</div>
    ${timeline.data ? html`<${Charts} timeline=${timeline.data} />` : null}
    ${frame ? html`
      ${frame.keep ? html`<${Top} span=${span} />` : html`<${HistoryOff} />`}
      <div class="grid"><${UpstreamStates} /><${ListHits} /></div>` : null}`;
}

function Health() {
  const { stats } = useServer();
  const [tone, title] = HEALTH[stats.health];
  return html`
    <${Banner} tone=${tone} title=${stats.answers || tone !== "good" ? title : "Ready for the first query"}>
      ${stats.problems.length ? html`<ul>${stats.problems.map(text => html`<li><${Prose} text=${text} /></li>`)}</ul>`
        : stats.answers ? html`<p>${plural(stats.answers, "answer")} since ${clock(stats.start_time_seconds)}, ${percent(100 * stats.cache_hits / stats.answers)} of them from the cache.</p>`
        : html`<p>Nothing has been asked yet. <a href="#/connect">Connect a device</a>, or <a href="#/try">try a name</a>.</p>`}
    <//>`;
}

function Shortcuts() {
  const [open, setOpen] = useState();
  return html`
    <div class="shortcuts">
      <button aria-haspopup="dialog" onClick=${() => setOpen("pause")}><${Icon} name="pause" />Pause blocking</button>
      <button aria-haspopup="dialog" onClick=${() => setOpen("rule")}><${Icon} name="rules" />Block a site</button>
      <a class="button" href=${link("queries", { verdict: "blocked" })}><${Icon} name="try" />Fix a broken site</a>
    </div>
    ${open ? html`<${open === "pause" ? PauseDialog : RuleDialog} close=${() => setOpen()} />` : null}`;
}

function Top({ span }) {
  const { frame } = useServer();
  const { data, error } = useApi("top", { span }, { seconds: 15 });
  const remark = [data?.estimated && "estimated", frame.keep < SPANS[span] && `of ${duration(frame.keep)}`].filter(Boolean).join(", ");
  const card = (title, key, tone, filter, nothing) => html`
    <${Card} title=${title} aside=${html`<span class="muted">${remark}</span>`}>
      ${data?.[key].length ? html`<${Bars} rows=${data[key]} tone=${tone} link=${value => link("queries", { [filter]: value })} />`
        : html`<${Empty}>${data ? nothing : "Loading…"}<//>`}
    <//>`;
  return html`
    <${Failure} error=${error} />
    <div class="grid three">
      ${card("Top names", "names", "info", "name", "Nothing was asked.")}
      ${card("Top blocked", "blocked", "block", "name", "Nothing was blocked.")}
      ${card("Top devices", "clients", "good", "client", "No device is known.")}
    </div>`;
}

function ListHits() {
  const lists = useApi("lists").data?.filter(each => each.enabled && each.kind !== "allowlist").sort((a, b) => b.hits - a.hits);
  return html`
    <${Card} title="Blocked by each list" aside=${lists?.length ? html`<span class="muted">since ${clock(lists[0].hits_since)}</span>` : null}>
      ${lists?.length ? html`<${Bars} tone="block" rows=${lists.slice(0, 10).map(each => [each.title, each.hits])} link=${() => "#/lists"} />`
        : html`<${Empty}>${lists ? html`<a href="#/lists">Add a list</a> to block ads and trackers.` : "Loading…"}<//>`}
    <//>`;
}
