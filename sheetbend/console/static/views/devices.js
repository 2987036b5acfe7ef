// The devices that have asked or have been added. One gets a name and a group here.
import { html, useState } from "../vendor/preact.js";
import { useApi, useServer } from "../server.js";
import { link } from "../place.js";
import { ago, items, joined } from "../format.js";
import { Badge, Check, Field, Input, useForm } from "../parts.js";
import { Add, Entries, Entry, EntryDialog, GroupField } from "../entries.js";

const NEW = { name: "", group: "", mac: [], addresses: [], seen_addresses: [], id: false };

const titleOf = device => device.name || device.host_name || device.seen_addresses[0] || device.key;
const words = device => [device.name, device.host_name, device.current_group, device.seen_mac, ...device.mac, ...device.addresses, ...device.seen_addresses];

export function Devices() {
  const { data, error } = useApi("devices", {}, { seconds: 5 }), [open, setOpen] = useState();
  // The order is by name and not by activity, so that the list holds still.
  const sorted = data && [...data].sort((a, b) => titleOf(a).localeCompare(titleOf(b), undefined, { numeric: true }));
  const unnamed = sorted?.filter(each => each.source === "seen");
  const row = device => {
    const marks = [device.seen_addresses[0] ?? device.addresses[0], device.seen_mac ?? device.mac[0]].filter(each => each !== titleOf(device));
    const detail = [joined(...marks, device.id && "has an ID"), device.last_seen ? `Asked ${ago(device.last_seen)}` : "Has not asked lately"];
    return html`
      <${Entry} key=${device.key} entry=${device} title=${titleOf(device)} detail=${detail} open=${setOpen}>
        ${device.current_group ? html`<${Badge} word=${device.current_group} tone="info" />` : null}
      <//>`;
  };
  return html`
    <div class="buttons"><${Add} open=${() => setOpen(NEW)}>Add a device<//><a class="button" href="#/groups">Groups</a></div>
    ${unnamed?.length ? html`<${Entries} title="Not named yet" data=${unnamed} words=${words} row=${row} />` : null}
    <${Entries} title="Named devices" data=${sorted?.filter(each => each.source !== "seen")} error=${error} words=${words} row=${row}
      nothing=${unnamed?.length ? "None yet. Choose one above to name it." : html`None yet. <a href="#/connect">Connect a device</a> to begin.`} />
    ${open ? html`<${DeviceDialog} device=${open} close=${() => setOpen()} />` : null}`;
}

function DeviceDialog({ device, close }) {
  const { frame } = useServer();
  const [form, bind] = useForm({
    name: device.name || (device.host_name?.split(".")[0] ?? ""), group: device.group, id: device.id, mac: device.mac.join(", "), addresses: device.addresses.join(", "),
  });
  const links = device.source && html`
    <div class="links">
      <a href=${link("queries", { client: device.name || device.seen_addresses[0] })}>See its queries</a>
      ${device.id ? html`<a href=${link("connect", { client: device.name, kind: "apple" })}>Set it up</a>` : null}
    </div>`;
  return html`
    <${EntryDialog} kind="devices" entry=${device} title=${device.source ? titleOf(device) : "Add a device"} close=${close} extra=${links}
      verb=${device.source ? "Save" : "Add"} fields=${{ ...form, mac: items(form.mac), addresses: items(form.addresses) }}>
      <${Field} label="Name"><${Input} required data-first autocapitalize="sentences" placeholder="Kitchen tablet" ...${bind("name")} /><//>
      <${GroupField} label="Group" nobody="No group" ...${bind("group")} />
      ${frame.groups.length ? null : html`<small>To give some devices rules of their own, first <a href="#/groups">add a group</a>.</small>`}
      <details open=${!device.source}><summary>How the server knows it</summary>
        <div class="stack">
          <${Field} label="MAC addresses" hint="These follow a device whose IP address changes. On a phone, set the private Wi-Fi address to fixed.">
            <${Input} placeholder="02:00:00:00:00:30" ...${bind("mac")} /><//>
          <${Field} label="IP addresses" hint=${device.seen_addresses.length ? `It has asked from ${device.seen_addresses.join(", ")}.` : "Separate several with commas."}>
            <${Input} placeholder="192.168.1.30" ...${bind("addresses")} /><//>
          <${Check} label="A secret ID" hint="It is part of the device's settings for encrypted DNS, and works away from home too. Turning it off revokes them." ...${bind("id")} />
        </div>
      </details>
    <//>`;
}
