// Local names and aliases, which this server answers itself.
import { html, useState } from "../vendor/preact.js";
import { useApi } from "../server.js";
import { Badge, Field, Input, Select, useForm } from "../parts.js";
import { Add, Entries, Entry, EntryDialog } from "../entries.js";

const NEW = { name: "", type: "", value: "" };
const USUAL = ["A", "AAAA", "CNAME"], OTHERS = ["TXT", "MX", "SRV", "PTR"];

export function Names() {
  const { data, error } = useApi("names"), [open, setOpen] = useState();
  const row = entry => html`
    <${Entry} key=${`${entry.source} ${entry.key}`} entry=${entry} title=${entry.name} detail=${entry.type === "CNAME" ? `Another name for ${entry.value}` : entry.value} open=${setOpen}>
      ${USUAL.includes(entry.type) ? null : html`<${Badge} word=${entry.type} />`}
    <//>`;
  return html`
    <div class="buttons"><${Add} open=${() => setOpen(NEW)}>Add a name<//></div>
    <${Entries} data=${data && [...data].sort((a, b) => a.name.localeCompare(b.name))} error=${error} words=${entry => [entry.key]} row=${row}
      nothing="There is no local name yet. With one, printer.home.arpa can stand for 192.168.1.20." />
    ${open ? html`<${NameDialog} entry=${open} close=${() => setOpen()} />` : null}`;
}

function NameDialog({ entry, close }) {
  const [form, bind] = useForm({ name: entry.name, value: entry.value, type: USUAL.includes(entry.type) ? "" : entry.type });
  const types = [["", "Address or alias"], ...[...new Set([...OTHERS, form.type])].filter(Boolean).map(each => [each, `${each} record`])];
  return html`
    <${EntryDialog} kind="names" entry=${entry} title=${entry.name || "Add a name"} fields=${form} close=${close}>
      <${Field} label="Name" hint="Names that end in .home.arpa are set aside for homes."><${Input} required data-first inputmode="url" placeholder="printer.home.arpa" ...${bind("name")} /><//>
      <${Field} label="Leads to" hint=${form.type ? "The record's data, as in a zone file." : "An IP address, or another name to make an alias."}>
        <${Input} required placeholder="192.168.1.20" ...${bind("value")} /><//>
      <${Field} label="Kind"><${Select} options=${types} ...${bind("type")} /><//>
    <//>`;
}
