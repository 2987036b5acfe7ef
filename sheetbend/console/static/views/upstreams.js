// Where names are sent: the upstreams for all names, the forwarded zones, and how each upstream is doing.
import { html, useEffect, useState } from "../vendor/preact.js";
import { call, useApi, useServer } from "../server.js";
import { bare, count, items, joined, milliseconds, plural } from "../format.js";
import { Action, Badge, Card, Check, Empty, Field, Input, Lines, Select, useForm } from "../parts.js";
import { Add, Entries, Entry, EntryDialog } from "../entries.js";

const NEW = { zone: "", upstreams: [], bootstrap: [], strategy: "ordered", dnssec: null };
const STATES = { up: ["good", "answering"], idle: ["quiet", "not tried lately"], unknown: ["quiet", "not tried"], refusing: ["bad", "refusing"], down: ["bad", "not answering"] };
const KNOWN = {
  Quad9: ["tls://9.9.9.9#dns.quad9.net", "tls://149.112.112.112#dns.quad9.net"],
  Cloudflare: ["tls://1.1.1.1#one.one.one.one", "tls://1.0.0.1#one.one.one.one"],
  Google: ["tls://8.8.8.8#dns.google", "tls://8.8.4.4#dns.google"],
};
const TEST_SECONDS = 30; // for which a test's result is shown

export function Upstreams() {
  const { data, error } = useApi("forwards"), [open, setOpen] = useState();
  const all = data?.filter(each => each.zone === "."), zones = data?.filter(each => each.zone !== ".");
  const row = entry => html`
    <${Entry} key=${`${entry.source} ${entry.key}`} entry=${entry} title=${entry.zone === "." ? "All names" : entry.zone} open=${setOpen}
      detail=${entry.upstreams.length ? entry.upstreams : "Looked up here, from the root servers down. No other resolver sees them."} />`;
  return html`
    <div class="buttons"><${Add} open=${() => setOpen(NEW)}>Forward a domain<//></div>
    <${Entries} data=${data && [...(all.length ? all : [{ ...NEW, zone: "." }]), ...zones]} error=${error} words=${entry => [entry.zone, ...entry.upstreams]} row=${row} />
    <${UpstreamStates} />
    ${open ? html`<${ForwardDialog} entry=${open} close=${() => setOpen()} />` : null}`;
}

export function UpstreamStates() {
  const { changes, fail } = useServer(), { data } = useApi("upstreams", {}, { seconds: 3 }), [tested, setTested] = useState();
  useEffect(() => setTested(), [changes]);
  useEffect(() => {
    const timer = tested && setTimeout(() => setTested(), 1000 * TEST_SECONDS);
    return () => clearTimeout(timer);
  }, [tested]);
  const test = () => call("api/probe", {}, { method: "POST" }).then(setTested, fail);
  const row = counted => {
    const result = tested?.find(each => each.zone === counted.zone && each.upstream === counted.upstream), { state, cause, rtt_seconds } = result ?? counted;
    const use = result ? `Just tested${cause ? `: ${cause}` : ""}` : counted.queries ? `${plural(counted.queries, "request")}, ${count(counted.failures)} failed` : "Not asked yet";
    return html`
      <li class="entry"><span class="text"><b>${counted.upstream}</b>
        <small>${joined(use, state === "up" && rtt_seconds && milliseconds(1000 * rtt_seconds), counted.zone !== "." && `for ${bare(counted.zone)}`)}</small></span>
        <${Badge} tone=${STATES[state][0]} word=${STATES[state][1]} /></li>`;
  };
  return html`
    <${Card} title="Upstreams' state" aside=${data?.length ? html`<${Action} run=${test}>Test now<//>` : null}>
      ${data?.length ? html`<ul class="items">${data.map(row)}</ul>` : html`<${Empty}>${data ? "None is in use. Names are resolved from the root servers." : "Loading…"}<//>`}
    <//>`;
}

function ForwardDialog({ entry, close }) {
  const isAll = entry.zone === ".";
  const [form, bind, update] = useForm({ zone: entry.zone, upstreams: entry.upstreams.join("\n"), bootstrap: entry.bootstrap.join(", "), strategy: entry.strategy, dnssec: entry.dnssec });
  return html`
    <${EntryDialog} kind="forwards" entry=${entry} title=${isAll ? "Upstreams for all names" : entry.zone || "Forward a domain"} verb="Save" close=${close}
      fields=${{ ...form, upstreams: items(form.upstreams), bootstrap: items(form.bootstrap) }}>
      ${isAll ? null : html`
        <${Field} label="Domain or network" hint="Such as your router's domain. A network, as in 192.168.1.0/24, forwards the names of its addresses.">
          <${Input} required data-first placeholder="lan" ...${bind("zone")} /><//>`}
      <${Field} label="Servers" hint="One on each line: an IP address, or an encrypted one that begins with tls://, https:// or quic://.">
        <${Lines} required data-first placeholder=${isAll ? KNOWN.Quad9[0] : "192.168.1.1"} ...${bind("upstreams")} /><//>
      ${isAll && entry.source !== "file" ? html`
        <div class="suggestions"><small>Or a well-known one, encrypted:</small>
          ${Object.entries(KNOWN).map(([name, urls]) => html`<button type="button" onClick=${() => update({ upstreams: urls.join("\n") })}>${name}</button>`)}</div>` : null}
      <details><summary>More settings</summary>
        <div class="stack">
          <${Field} label="Ask"><${Select} options=${[["ordered", "The first that works"], ["fastest", "The fastest"]]} ...${bind("strategy")} /><//>
          <${Field} label="Bootstrap servers" hint="They find the address of a server that is given by its name."><${Input} placeholder="9.9.9.9" ...${bind("bootstrap")} /><//>
          <${Check} label="Do not check signatures (DNSSEC)" hint="For a private domain that fails the check." value=${form.dnssec === false} set=${off => update({ dnssec: off ? false : null })} />
        </div>
      </details>
    <//>`;
}
