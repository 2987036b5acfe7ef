// Saving a backup to this device, and restoring one.
import { html, useState } from "../vendor/preact.js";
import { request, useServer } from "../server.js";
import { Action, Card, Failure, Field, useBusy } from "../parts.js";

export function Backup() {
  const { change, fail, setNotice } = useServer();
  const [file, setFile] = useState(), [error, setError] = useState(), [busy, once] = useBusy();
  // A plain link could not carry the token.
  const download = () => request("api/backup", {}, { read: "blob", seconds: 300 }).then(({ content, headers }) => {
    const name = headers.get("content-disposition").match(/filename="?([^";]+)/)[1], href = URL.createObjectURL(content);
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
    setNotice({ text: `Downloaded ${name}.` });
  }).catch(fail);
  const restore = event => {
    event.preventDefault();
    setError();
    once(() => change("restore", {}, { body: file }).catch(setError));
  };
  return html`
    <div class="grid">
      <${Card} title="Save a backup">
        <p class="muted">It has your devices, groups, rules, lists, names and upstreams. It also has the server's keys and the devices' secret IDs, so keep it to yourself.</p>
        <div class="buttons last"><${Action} kind="primary" run=${download}>Download a backup<//></div>
      <//>
      <${Card} title="Restore a backup">
        <p class="muted">Its settings and keys take the place of the present ones. You can bring the present settings back under <a href="#/changes">Changes</a>.</p>
        <form class="form last" onSubmit=${restore}>
          <${Field} label="Backup file" wide><input type="file" required onChange=${event => (setFile(event.target.files[0]), setError())} /><//>
          <button aria-disabled=${String(busy)}>${busy ? "Restoring…" : "Restore"}</button>
        </form>
        <${Failure} error=${error} />
      <//>
    </div>`;
}
