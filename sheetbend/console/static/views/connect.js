// How to make a network or a device use this server. A new phone is added here, and gets its settings by a QR code.
import { html, useEffect, useState } from "../vendor/preact.js";
import { useApi, useServer } from "../server.js";
import { remember } from "../place.js";
import { sentence } from "../format.js";
import { Action, Banner, Card, Choice, Failure, Field, Input, Prose, Select, useForm } from "../parts.js";
import { FormDialog, GroupField } from "../entries.js";

const KINDS = { router: "Whole network", apple: "iPhone or Mac", android: "Android", firefox: "Firefox", chrome: "Chrome", "systemd-resolved": "Linux", unbound: "Unbound" };
const RENEW_SECONDS = 240; // well within the life of a download's link

export function Connect({ given }) {
  const { stats } = useServer(), enrolled = useApi("devices").data?.filter(each => each.id) ?? [];
  const [typed, bind, update] = useForm({ kind: "router", client: "", address: "", ...given });
  const [address, setAddress] = useState(typed.address), [adding, setAdding] = useState(false), { kind, client } = typed;
  const { data, error } = useApi("setup", { kind, client, address }, { seconds: RENEW_SECONDS });
  useEffect(() => {
    const timer = setTimeout(() => setAddress(typed.address), 700);
    return () => clearTimeout(timer);
  }, [typed.address]);
  useEffect(() => remember("connect", { kind, client, address }), [kind, client, address]);
  const names = [...new Set([...enrolled.map(each => each.name), client])].filter(Boolean);
  return html`
    <${Choice} label="What to connect" options=${Object.entries(KINDS)} ...${bind("kind")} />
    <form class="form" onSubmit=${event => (event.preventDefault(), setAddress(typed.address))}>
      ${kind === "router" ? null : html`
        <${Field} label="Device"><${Select} options=${[["", "Any device"], ...names.map(each => [each, each])]} ...${bind("client")} /><//>
        <button type="button" aria-haspopup="dialog" onClick=${() => setAdding(true)}>New device</button>`}
      <${Field} key="address" label="The server's address, as the device sees it" wide>
        <${Input} placeholder="Automatic" onBlur=${event => setAddress(event.target.value)} ...${bind("address")} /><//>
    </form>
    ${error ? html`<${Failure} error=${error} />` : !data ? null : data.needs.length ? html`
      <${Banner} tone="warn" title="The server needs a change first">
        <ul>${data.needs.map(text => html`<li><${Prose} text=${sentence(text)} /></li>`)}</ul>
        ${kind === "router" ? null : html`<p>At home, a device needs none of this: <a href="#/connect">connect the whole network</a>, and then name it under <a href="#/devices">Devices</a>.</p>`}
      <//>` : html`<${Recipe} kind=${kind} ...${data} />`}
    <${Card} title="This server listens on"><ul class="chips">${stats.listeners.map(each => html`<li><code>${each}</code></li>`)}</ul><//>
    ${adding ? html`<${NewDevice} added=${name => update({ client: name })} close=${() => setAdding(false)} />` : null}`;
}

function NewDevice({ added, close }) {
  const { change } = useServer(), [form, bind] = useForm({ name: "", group: "" });
  const save = () => change("devices", {}, { body: { ...form, id: true } }).then(() => added(form.name.trim()));
  return html`
    <${FormDialog} title="New device" verb="Add" save=${save} close=${close}>
      <p class="muted">It gets settings of its own, with a secret ID. So it keeps its name and its rules on any network that can reach this server.</p>
      <${Field} label="Name"><${Input} required data-first autocapitalize="sentences" placeholder="My phone" ...${bind("name")} /><//>
      <${GroupField} label="Group" nobody="No group" ...${bind("group")} />
    <//>`;
}

function Recipe({ kind, text, notes, downloads, code, image }) {
  const [copied, setCopied] = useState(false);
  useEffect(() => setCopied(false), [text]);
  const profile = "sheetbend.mobileconfig" in downloads;
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(true), () => {});
  const settings = html`<pre class=${kind === "router" ? "large" : ""}>${text}</pre>`;
  return html`
    <div class="recipe">
      <${Card} title=${kind === "router" ? "DNS server" : "Settings"} aside=${navigator.clipboard && !profile ? html`<${Action} run=${copy}>${copied ? "Copied" : "Copy"}<//>` : null}>
        ${profile ? null : settings}
        <ul class="notes">${notes.map(note => html`<li><${Prose} text=${note} /></li>`)}</ul>
        <div class="buttons">${Object.entries(downloads).map(([name, link]) => name.endsWith(".crt")
          ? html`<a class="button" href=${link} download=${name}>Download the CA</a>` : html`<a class="button primary" href=${link}>Download the profile</a>`)}</div>
        ${profile ? html`<details><summary>Show the profile</summary>${settings}</details>` : null}
      <//>
      ${image ? html`
        <${Card} title="Scan with the device">
          <img class="code" src=${image} alt="QR code of ${code}" />
          <p class="muted">${code.includes("/download/") ? "This opens the profile, and works for about an hour." : html`<code>${code}</code>`}</p>
        <//>` : null}
    </div>`;
}
