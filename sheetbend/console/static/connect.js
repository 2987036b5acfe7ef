// What `sheetbend setup` prints, with downloads and a QR code.
import { html, useEffect, useState } from "./vendor/preact.js";
import { call, usePoll, useServer } from "./server.js";
import { sentence } from "./format.js";
import { Action, Card, Choice, Failure, Field, Input, Prose, Select } from "./parts.js";

const KINDS = { apple: "Apple", android: "Android", firefox: "Firefox", chrome: "Chrome", "systemd-resolved": "Linux", unbound: "Unbound" };
const RENEW_SECONDS = 240; // well within the life of a download's link

export function Connect() {
  const { stats, settings } = useServer();
  const [kind, setKind] = useState("apple"), [client, setClient] = useState(""), [address, setAddress] = useState("");
  const { data, error } = usePoll(() => call("api/setup", { kind, client, address }), RENEW_SECONDS, [kind, client, address]);
  return html`
    <${Choice} label="Device" value=${kind} set=${setKind} options=${[...new Set([...Object.keys(KINDS), ...settings.kinds])].map(each => [each, KINDS[each] ?? each])} />
    <form class="form" onSubmit=${event => event.preventDefault()}>
      <${Field} label="The server's address, as the device sees it" wide>
        <${Input} placeholder="Automatic" set=${() => {}} onChange=${event => setAddress(event.target.value)} /><//>
      ${settings.clients.length ? html`<${Field} label="As the client"><${Select} value=${client} set=${setClient} options=${[["", "None"], ...settings.clients.map(each => [each, each])]} /><//>` : null}
    </form>
    ${error ? html`<${Failure} error=${new Error(sentence(error.message))} />` : data ? html`<${Recipe} ...${data} />` : null}
    <${Card} title="This server listens on"><ul class="chips">${stats.listeners.map(each => html`<li><code>${each}</code></li>`)}</ul><//>`;
}

function Recipe({ text, notes, downloads, code, image }) {
  const [copied, setCopied] = useState(false);
  useEffect(() => setCopied(false), [text]);
  const profile = "sheetbend.mobileconfig" in downloads;
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(true), () => {});
  const settings = html`<pre>${text}</pre>`;
  return html`
    <div class="recipe">
      <${Card} title="Settings" aside=${navigator.clipboard && !profile ? html`<${Action} run=${copy}>${copied ? "Copied" : "Copy"}<//>` : null}>
        ${profile ? null : settings}
        <ul class="notes">${notes.map(note => html`<li><${Prose} text=${note} /></li>`)}</ul>
        <div class="buttons">${Object.entries(downloads).map(([name, link]) => name.endsWith(".crt")
          ? html`<a class="button" href=${link} download=${name}>Download the CA</a>` : html`<a class="button primary" href=${link}>Download the profile</a>`)}</div>
        ${profile ? html`<details><summary>Show the profile</summary>${settings}</details>` : null}
      <//>
      ${image ? html`
        <${Card} title="Scan with the device">
          <img class="code" src=${image} alt="QR code of ${code}" />
          <p class="muted">${code.includes("/download/") ? "This opens the profile, and holds for a few minutes." : html`<code>${code}</code>`}</p>
        <//>` : null}
    </div>`;
}
