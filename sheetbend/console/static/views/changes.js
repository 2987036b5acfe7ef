// The latest changes to the settings, from here or from the command line.
import { html } from "../vendor/preact.js";
import { useApi, useServer } from "../server.js";
import { clock, sentence } from "../format.js";
import { Action, Badge } from "../parts.js";
import { Entries } from "../entries.js";

export function Changes() {
  const { undo } = useServer(), { data, error } = useApi("changes");
  const row = change => html`
    <li class="entry" key=${change.number}>
      <span class="text"><span class=${change.reverted ? "undone" : ""}>${sentence(change.summary)}</span><small>${clock(change.time)}</small></span>
      ${change.reverted ? html`<${Badge} word="undone" />` : html`<${Action} aria-label="Undo: ${change.summary}" run=${() => undo([change.number])}>Undo<//>`}
    </li>`;
  return html`<${Entries} data=${data} error=${error} words=${change => [change.summary]} row=${row} nothing="Nothing has been changed yet." />`;
}
