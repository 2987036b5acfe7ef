// The groups, each with its devices, its rules and the things that a parent does most.
import { html, useState } from "../vendor/preact.js";
import { useApi, useServer } from "../server.js";
import { clock, items, joined } from "../format.js";
import { Action, Badge, Card, Check, Empty, Facts, Failure, Field, Input, useForm } from "../parts.js";
import { Add, EntryDialog, Problem } from "../entries.js";
import { PauseDialog, RuleDialog } from "../blocking.js";
import { RuleRow } from "./rules.js";

const NEW = { name: "", networks: [], safe_search: false, inherit: true };
const SHOWN = 8;

export function Groups() {
  const { data, error } = useApi("groups", {}, { seconds: 5 }), rules = useApi("rules").data ?? [], lists = useApi("lists").data ?? [];
  const [dialog, setDialog] = useState(), close = () => setDialog();
  return html`
    <div class="buttons"><${Add} open=${() => setDialog(html`<${GroupDialog} group=${NEW} close=${close} />`)}>Add a group<//></div>
    <${Failure} error=${error} />
    ${data?.length ? html`
      <div class="grid">${data.map(group => html`
        <${Group} key=${`${group.source} ${group.key}`} group=${group} open=${setDialog} close=${close} rules=${rules.filter(each => each.group === group.name)}
          lists=${lists.filter(each => each.enabled && each.groups.includes(group.name))} />`)}
      </div>` : html`<section class="card"><${Empty}>${data ? "There is no group yet. Add one, such as kids, and then put devices in it." : "Loading…"}<//></section>`}
    ${dialog}`;
}

function Group({ group, rules, lists, open, close }) {
  const { act } = useServer(), { name, devices } = group;
  const some = devices.slice(0, SHOWN).join(", ") + (devices.length > SHOWN ? ` and ${devices.length - SHOWN} more` : "");
  const edit = html`<button aria-label="Settings of ${name}" onClick=${() => open(html`<${GroupDialog} group=${group} close=${close} />`)}>Settings</button>`;
  return html`
    <${Card} title=${html`${name} ${group.source === "file" ? html`<${Badge} word="set in the file" />` : null}`} aside=${edit}>
      <${Problem} text=${group.problem} />
      <${Facts} rows=${[
        ["Devices", html`<a href="#/devices">${some || "Choose devices"}</a>`],
        ["Networks", group.networks.join(", ")],
        ["Lists", joined(group.inherit && "Those for everyone", ...lists.map(each => each.title)) || "None"],
        ["Safe search", group.safe_search && "On"],
        ["Paused", group.paused_until && `Until ${clock(group.paused_until)}`],
      ]} />
      <ul class="items">${rules.slice(-SHOWN).reverse().map(rule => html`<${RuleRow} key=${rule.key} rule=${rule} inGroup />`)}</ul>
      ${rules.length > SHOWN ? html`<a href="#/rules">All ${rules.length} rules</a>` : null}
      <div class="buttons last">
        <button onClick=${() => open(html`<${RuleDialog} given=${{ group: name, what: "service" }} close=${close} />`)}>Block a service</button>
        <${Action} run=${() => group.paused_until ? act("resume", { group: name }) : open(html`<${PauseDialog} group=${name} close=${close} />`)}>
          ${group.paused_until ? "Resume blocking" : "Pause blocking"}<//>
      </div>
    <//>`;
}

function GroupDialog({ group, close }) {
  const [form, bind] = useForm({ name: group.name, safe_search: group.safe_search, inherit: group.inherit, networks: group.networks.join(", ") });
  return html`
    <${EntryDialog} kind="groups" entry=${group} title=${group.name || "Add a group"} fields=${{ ...form, name: form.name.trim(), networks: items(form.networks) }} close=${close}>
      <${Field} label="Name" hint="One word, of letters, digits and hyphens."><${Input} required data-first placeholder="kids" ...${bind("name")} /><//>
      <${Check} label="Safe search" hint="The big search engines leave out explicit results." ...${bind("safe_search")} />
      <${Check} label="Use the lists for everyone" hint="Turn this off for a group that should have only lists of its own." ...${bind("inherit")} />
      <${Field} label="Networks" hint="Optional. Every device in them belongs to the group, as on a guest Wi-Fi."><${Input} placeholder="192.168.2.0/24" ...${bind("networks")} /><//>
    <//>`;
}
