// Blocking, allowing and pausing, for the views that offer them. The server says what holds, and what a change has done.
import { html, useState } from "./vendor/preact.js";
import { useApi, useServer } from "./server.js";
import { bare, clock, now, otherZone, sentence } from "./format.js";
import { Action, Badge, Choice, Failure, Field, Icon, Input, Select, Several, useForm } from "./parts.js";
import { FormDialog, GroupField } from "./entries.js";

const LENGTHS = [["15m", "15 minutes"], ["1h", "1 hour"], ["3h", "3 hours"], ["1d", "1 day"], ["7d", "1 week"]];
const PAUSES = [["1m", "1 minute"], ["5m", "5 minutes"], ["30m", "30 minutes"], ["1h", "1 hour"], ["1d", "1 day"]];
const FOR_A_WHILE = LENGTHS.map(([value, text]) => [value, `For ${text}`]);

/** Escapes what would make a name from the history read as a URL. */
export const literal = name => name.replace(/[/:?#]/g, mark => `\\0${mark.charCodeAt(0)}`);

/** What the rules now make of a row of the history, with the buttons that change it. */
export function Standing({ row }) {
  const { frame, act } = useServer();
  const { data, error } = useApi("verdicts", {}, { method: "POST", body: [{ ...row, name: literal(row.name) }], seconds: 5 });
  const lists = useApi("lists", {}, { seconds: 0 }).data ?? [], [chosen, setGroup] = useState(), [length, setLength] = useState("");
  if (!data) return html`<div class="rule"><${Failure} error=${error} /></div>`;
  const [{ verdict, reason, source, own_rule, group: own }] = data, group = chosen ?? own, name = bare(row.name);
  const list = lists.find(each => source?.startsWith(`${each.url}: `));
  const action = ["blocked", "rewritten"].includes(verdict) ? "allow" : "block";
  // A rule is read as people type one, so *.com or bank.example/x.net would be taken for another name.
  const isHost = /^[\w.-]+$/.test(name) && name !== ".";
  return html`
    <div class="rule">
      <p><b>Now</b> <${Badge} word=${verdict === "open" ? "not blocked" : verdict} /> ${sentence(list ? `by the list ${list.title}` : reason)}</p>
      ${verdict === "local" ? null : !isHost ? html`<p>This is not a host name, so only a pattern in a list can block or allow it.</p>` : html`
        <div class="form">
          ${frame.groups.length ? html`<${GroupField} key="group" value=${group} set=${setGroup} />` : null}
          <${Field} key="length" label="How long"><${Select} value=${length} set=${setLength} options=${[["", "Always"], ...FOR_A_WHILE]} /><//>
          <${Action} key="action" kind="primary" run=${() => act(action, { name, group, for: length, client: row.client, device: row.client_name })}>
            ${action === "allow" ? "Allow" : "Block"}<//>
        </div>
        <p class="muted">A rule also covers this name's subdomains.
          ${own_rule ? html` <${Action} kind="link" run=${() => act("rules", { key: own_rule }, { method: "DELETE" })}>Remove your rule<//>` : null}</p>`}
    </div>`;
}

export function RuleDialog({ given, close }) {
  const { frame, change } = useServer();
  const { data: catalogue = [] } = useApi("services", {}, { seconds: 0 });
  const [form, bind] = useForm({ action: "block", what: "name", name: "", services: [], group: "", when: "", from: "21:00", to: "07:00", ...given });
  const save = async () => {
    const subjects = form.what === "name" ? [{ name: form.name }] : form.services.map(service => ({ service }));
    const when = form.when === "daily" ? { between: `${form.from}-${form.to}` } : { for: form.when }, replies = [];
    if (!subjects.length) throw new Error("Choose at least one service.");
    for (const subject of subjects) replies.push(await change(form.action, { ...subject, group: form.group, ...when }, { after: replies }));
  };
  const categories = [...new Set(catalogue.map(each => each.category))];
  return html`
    <${FormDialog} title="Add a rule" verb=${form.action === "block" ? "Block" : "Allow"} save=${save} close=${close}>
      <div class="pair">
        <${Choice} label="Action" options=${[["block", "Block"], ["allow", "Allow"]]} ...${bind("action")} />
        <${Choice} label="What" options=${[["name", "Website"], ["service", "Service"]]} ...${bind("what")} />
      </div>
      ${form.what === "name" ? html`
        <${Field} label="Website" hint="Its name or its link. The rule also covers its subdomains.">
          <${Input} required data-first inputmode="url" placeholder="example.com" ...${bind("name")} /><//>` : null}
      <div class="form">
        ${frame.groups.length ? html`<${GroupField} ...${bind("group")} />` : null}
        <${Field} label="When"><${Select} options=${[["", "Always"], ["daily", "Daily, between…"], ...FOR_A_WHILE]} ...${bind("when")} /><//>
      </div>
      ${form.when === "daily" ? html`
        <div class="form">
          <${Field} label="From"><${Input} type="time" required ...${bind("from")} /><//>
          <${Field} label="Until"><${Input} type="time" required ...${bind("to")} /><//>
        </div>
        <small>It may run past midnight. The server's clock counts, which now shows ${`${clock(now())} ${otherZone()}`.trim()}.</small>` : null}
      ${form.what === "service" ? categories.map(category => html`
        <${Several} label=${sentence(category).slice(0, -1)} ...${bind("services")}
          options=${catalogue.filter(each => each.category === category).map(each => [each.service, each.title])} />`) : null}
    <//>`;
}

export function PauseDialog({ group = "", close }) {
  const { frame, change } = useServer();
  const [form, bind] = useForm({ seconds: "5m", group });
  return html`
    <${FormDialog} title="Pause blocking" verb="Pause" save=${() => change("pause", form)} close=${close}>
      <p class="muted">If a broken site works during a pause, a rule or a list is in its way. Blocking comes back by itself.</p>
      <div class="form">
        ${frame.groups.length ? html`<${GroupField} ...${bind("group")} />` : null}
        <${Field} label="How long"><${Select} options=${PAUSES} ...${bind("seconds")} /><//>
      </div>
    <//>`;
}

/** Stands above every view for as long as a pause lasts. */
export function Pauses() {
  const { frame, stats, act } = useServer();
  const pauses = frame?.pauses ?? Object.entries(stats?.paused ?? {}).map(([group, ends]) => ({ group, ends, resumed: [] }));
  const whom = ({ group, resumed }) => group || `everyone${resumed.length ? ` but ${resumed.join(" and ")}` : ""}`;
  return pauses.map(pause => html`
    <section class="paused" key=${pause.group}><${Icon} name="pause" />
      <p><b>Blocking is paused</b> for ${whom(pause)} until ${clock(pause.ends)}.</p>
      ${frame ? html`<${Action} run=${() => act("resume", { group: pause.group })}>Resume<//>` : null}
    </section>`);
}
