// The blocklists and allowlists, with the size, age and errors of each.
import { html, useState } from "../vendor/preact.js";
import { useApi, useServer } from "../server.js";
import { ago, bytes, clock, count, forWhom, joined, now, plural } from "../format.js";
import { Action, Badge, Check, Field, Input, Select, Several, useForm } from "../parts.js";
import { Add, Entries, Entry, EntryDialog } from "../entries.js";

const NEW = { url: "", name: "", kind: "blocklist", groups: [""], enabled: true };
const KINDS = [["blocklist", "Blocklist"], ["allowlist", "Allowlist"], ["rpz", "Policy zone (RPZ)"]];
const KNOWN = {
  "StevenBlack's hosts": "https://raw.githubusercontent.com/StevenBlack/hosts/master/hosts",
  "AdGuard DNS filter": "https://adguardteam.github.io/AdGuardSDNSFilter/Filters/filter.txt",
  "OISD small": "https://small.oisd.nl/",
};

function details(list) {
  const whom = `For ${list.groups.map(forWhom).join(", ") || "nobody"}`;
  if (!list.enabled) return whom;
  const age = list.age_seconds === null ? "not downloaded yet" : `updated ${ago(now() - list.age_seconds)}`;
  return [
    joined(plural(list.rules, "rule"), list.skipped && `${plural(list.skipped, "line")} skipped`, list.bytes && bytes(list.bytes), age),
    joined(whom, list.kind !== "allowlist" && `${count(list.hits)} blocked since ${clock(list.hits_since)}`),
  ];
}

export function Lists() {
  const { act } = useServer(), { data, error } = useApi("lists"), [open, setOpen] = useState();
  const row = list => html`
    <${Entry} key=${`${list.source} ${list.kind} ${list.key}`} entry=${list} title=${list.title} detail=${details(list)} problem=${list.problem ?? list.error} open=${setOpen}>
      ${list.kind === "allowlist" ? html`<${Badge} word="allows" tone="good" />` : null}${list.enabled ? null : html`<${Badge} word="off" />`}
    <//>`;
  return html`
    <div class="buttons">
      <${Add} open=${() => setOpen(NEW)}>Add a list<//>
      ${data?.length ? html`<${Action} run=${() => act("refresh", {}, { said: "the lists are up to date" })}>Update now<//>` : null}
    </div>
    <${Entries} data=${data} error=${error} words=${list => [list.title, list.url]} row=${row} nothing="There is no list yet. Add one to block ads and trackers." />
    ${open ? html`<${ListDialog} list=${open} close=${() => setOpen()} />` : null}`;
}

function ListDialog({ list, close }) {
  const { frame } = useServer();
  const [form, bind, update] = useForm(Object.fromEntries(Object.keys(NEW).map(key => [key, list[key]])));
  return html`
    <${EntryDialog} kind="lists" entry=${list} title=${list.title ?? "Add a list"} fields=${form} waiting=${form.url !== list.url && "Downloading…"} close=${close}>
      <${Field} label="Link" hint="Any usual format works: hosts, plain names or Adblock.">
        <${Input} required data-first inputmode="url" placeholder="https://" ...${bind("url")} /><//>
      ${list.source ? null : html`
        <div class="suggestions"><small>Or a well-known one:</small>
          ${Object.entries(KNOWN).map(([name, url]) => html`<button type="button" onClick=${() => update({ name, url })}>${name}</button>`)}</div>`}
      <div class="form">
        <${Field} label="Name"><${Input} placeholder="Optional" ...${bind("name")} /><//>
        <${Field} label="Kind"><${Select} options=${KINDS} ...${bind("kind")} /><//>
      </div>
      ${frame.groups.length ? html`<${Several} label="For" options=${[["", "Everyone"], ...frame.groups.map(each => [each, each])]} ...${bind("groups")} />` : null}
      ${list.source ? html`<${Check} label="In use" hint="Turn it off to keep it for later." ...${bind("enabled")} />` : null}
    <//>`;
}
