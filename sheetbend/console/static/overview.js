// Is it working? Health first, and then the charts, the top names, the upstreams, the lists and the own rules.
import { html, useState } from "./vendor/preact.js";
import { call, usePoll, useServer } from "./server.js";
import { bare, clock, count, duration, milliseconds, percent, plural } from "./format.js";
import { Action, Badge, Bars, Card, Choice, Empty, Failure, Field, HistoryOff, Icon, Input, Prose, Select, SignIn } from "./parts.js";
import { Charts } from "./charts.js";

const HEALTH = { ok: ["good", "Everything is working"], degraded: ["warn", "Something needs your attention"], failing: ["bad", "Clients are not getting answers"] };
const SPANS = { hour: 3600, day: 86400, week: 604800 };
const PAUSES = [["60", "1 minute"], ["300", "5 minutes"], ["1800", "30 minutes"], ["3600", "1 hour"]];

export function Overview() {
  const { settings, gone } = useServer();
  const [chosen, setSpan] = useState("hour"), span = settings ? chosen : "hour";
  const timeline = usePoll(() => settings ? call("api/timeline", { span }) : call("timeline.json"), 3, [span]);
  return html`
    ${gone ? null : html`<${Health} />`}
    <div class="bar"><h2>The last ${span}</h2>
      ${settings ? html`<${Choice} label="Time span" value=${span} set=${setSpan} options=${[["hour", "Hour"], ["day", "Day"], ["week", "Week"]]} />` : null}</div>
    ${timeline.data ? html`<${Charts} timeline=${timeline.data} />` : null}
    ${!settings ? html`<${SignIn} reason="Names, clients and actions need the token." />` : settings.keep ? html`<${Top} span=${span} />` : html`<${HistoryOff} />`}
    <div class="grid"><${Upstreams} /><${Lists} /></div>
    ${settings ? html`<div class="grid"><${Rules} /><${Pause} /></div>` : null}`;
}

function Health() {
  const { stats, settings, act } = useServer();
  const [tone, title] = HEALTH[stats.health], cached = percent(100 * stats.cache_hits / stats.answers);
  return html`
    <section class="health ${tone}">
      <span class="mark"><${Icon} name=${tone} /></span>
      <div><h2>${stats.answers || tone !== "good" ? title : "Ready for the first query"}</h2>
        ${stats.problems.length ? html`<ul>${stats.problems.map(text => html`<li><${Prose} text=${text} /></li>`)}</ul>`
          : stats.answers ? html`<p>${plural(stats.answers, "answer")} since the start, ${cached} of them from the cache.</p>`
          : html`<p>Nothing has been asked yet. <a href="#connect">Connect a device</a>, or <a href="#try">try a name</a>.</p>`}</div>
    </section>
    ${Object.entries(stats.paused).map(([group, ends]) => html`
      <section class="paused" key=${group}>
        <p><b>Blocking is paused</b>${group && ` for ${group}`} until ${clock(1000 * ends, true)}.</p>
        ${settings ? html`<${Action} run=${() => act("resume", { group })}>Resume<//>` : null}
      </section>`)}`;
}

function Top({ span }) {
  const { settings, gone } = useServer();
  const { data, error } = usePoll(() => call("api/top", { span }), 15, [span]);
  const remark = [data?.estimated && "estimated", settings.keep < SPANS[span] && `of ${duration(settings.keep)}`].filter(Boolean).join(", ");
  const card = (title, key, tone, filter, nothing) => html`
    <${Card} title=${title} aside=${html`<span class="muted">${remark}</span>`}>
      ${data?.[key].length ? html`<${Bars} rows=${data[key]} tone=${tone} link=${value => `#queries?${new URLSearchParams({ [filter]: value })}`} />`
        : html`<${Empty}>${data ? nothing : "Loading…"}<//>`}
    <//>`;
  return html`
    <${Failure} error=${!gone && error} />
    <div class="grid three">
      ${card("Top names", "names", "info", "name", "Nothing was asked.")}
      ${card("Top blocked", "blocked", "block", "name", "Nothing was blocked.")}
      ${card("Top clients", "clients", "good", "client", "No client is known.")}
    </div>`;
}

function Upstreams() {
  const { stats } = useServer();
  const detail = each => [
    each.zone !== "." && `for ${bare(each.zone)}`,
    each.queries ? `${plural(each.queries, "request")}, ${count(each.failures)} failed` : "not asked yet",
    each.state === "up" && "rtt_seconds" in each && milliseconds(1000 * each.rtt_seconds),
  ].filter(Boolean).join(" · ");
  return html`
    <${Card} title="Upstreams">
      ${stats.upstreams.length ? html`<ul class="items">${stats.upstreams.map(each => html`
        <li><div><b>${each.upstream}</b><small>${detail(each)}</small></div><${Badge} word=${each.state} /></li>`)}</ul>`
        : html`<${Empty}>None. Names are resolved from the root servers.<//>`}
    <//>`;
}

function Lists() {
  const { stats, settings, act } = useServer();
  const detail = each => [each.kind, plural(each.rules, "rule"), each.age_seconds === null ? "not downloaded" : `${duration(each.age_seconds)} old`].join(" · ");
  return html`
    <${Card} title="Lists" aside=${settings && stats.lists.length ? html`<${Action} run=${() => act("refresh")}>Refresh<//>` : null}>
      ${stats.lists.length ? html`<ul class="items">${stats.lists.map(each => html`
        <li><div><b title=${each.list}>${each.list.startsWith("/") ? each.list.split("/").at(-1) : each.list}</b><small>${detail(each)}</small></div>
          ${each.error ? html`<${Badge} word="problem" tone="warn" />` : each.kind === "allowlist" ? null : html`<span class="number">${plural(each.hits, "hit")}</span>`}</li>`)}</ul>`
        : html`<${Empty}>None. Add <code>blocklists</code> to <code>[local]</code> to block ads and trackers.<//>`}
    <//>`;
}

const GroupField = ({ groups, value, set }) => groups.length ? html`
  <${Field} label="For"><${Select} value=${value} set=${set} options=${[["", "Everyone"], ...groups.map(each => [each, each])]} /><//>` : null;

function Rules() {
  const { settings, act } = useServer();
  const [name, setName] = useState(""), [group, setGroup] = useState("");
  const submit = async event => {
    event.preventDefault();
    await act(event.submitter.value, { name, group });
    setName("");
  };
  return html`
    <${Card} title="Your rules">
      <form class="form" onSubmit=${submit}>
        <${Field} label="Name" wide><${Input} required placeholder="example.com" value=${name} set=${setName} /><//>
        <${GroupField} groups=${settings.groups} value=${group} set=${setGroup} />
        <div class="buttons"><button value="block">Block</button><button value="allow">Allow</button></div>
      </form>
      <ul class="items">${[...settings.rules].reverse().map(rule => html`
        <li key=${`${rule.name} ${rule.group}`}><div><b>${rule.name}</b><small>${rule.group ? `for ${rule.group} · ` : ""}${clock(1000 * rule.time)}</small></div>
          <${Badge} word=${rule.action} />
          <${Action} aria-label="Undo the rule for ${rule.name}" run=${() => act("undo", { name: rule.name, group: rule.group })}>Undo<//></li>`)}
      </ul>
    <//>`;
}

function Pause() {
  const { settings, act } = useServer();
  const [seconds, setSeconds] = useState("300"), [group, setGroup] = useState("");
  return html`
    <${Card} title="Pause blocking">
      <div class="form">
        <${Field} label="How long" wide><${Select} value=${seconds} set=${setSeconds} options=${PAUSES} /><//>
        <${GroupField} groups=${settings.groups} value=${group} set=${setGroup} />
        <${Action} run=${() => act("pause", { seconds, group })}>Pause<//>
      </div>
      <p class="muted">If a broken site works during a pause, a rule is in its way. Find that under <a href="#queries?verdict=blocked">blocked queries</a>.</p>
    <//>`;
}
