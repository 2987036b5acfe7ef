// How sessions end, and what became of the queries that were pending then.
import { html } from "../vendor/preact.js";
import { call, usePoll } from "../server.js";
import { count, ending, plural, sum, transport } from "../format.js";
import { Banner, Bars, Card, Empty, Facts } from "../parts.js";

const Figure = ({ title, value, children }) => html`
  <${Card} title=${title}><p class="figure"><b>${count(value)}</b></p><p class="muted">${children}</p><//>`;

const ranked = table => Object.entries(table).map(([word, number]) => [ending(word), number]).sort((a, b) => b[1] - a[1]);

/** `cells` is a list of [transport, ending, number]. */
function ByTransport({ title, cells, nothing }) {
  const total = (at, value) => sum(cells.filter(cell => cell[at] === value), cell => cell[2]);
  const [schemes, endings] = [0, 1].map(at => [...new Set(cells.map(cell => cell[at]))].sort((a, b) => total(at, b) - total(at, a)));
  const cell = (scheme, word) => cells.find(each => each[0] === scheme && each[1] === word)?.[2];
  return html`
    <${Card} title=${title}>${cells.length ? html`
      <div class="scroll" tabindex="0" role="group" aria-label=${title}><table>
        <thead><tr><th>Ending</th>${schemes.map(each => html`<th class="number">${transport(each)}</th>`)}</tr></thead>
        <tbody>${endings.map(word => html`
          <tr><th scope="row">${ending(word)}</th>${schemes.map(each => html`<td class="number">${cell(each, word) ? count(cell(each, word)) : "–"}</td>`)}</tr>`)}
        </tbody>
      </table></div>` : html`<${Empty}>${nothing}<//>`}
    <//>`;
}

export function Sessions() {
  const { data } = usePoll(signal => call("sessions.json", {}, { signal }), 2);
  if (!data) return html`<${Empty}>Loading…<//>`;
  const bars = (table, tone, nothing) => Object.keys(table).length ? html`<${Bars} rows=${ranked(table)} tone=${tone} />` : html`<${Empty}>${nothing}<//>`;
  const rejected = sum(data.tables.sessions_ended.filter(cell => cell[1] === "handshake_aborted"), cell => cell[2]);
  return html`
    ${rejected ? html`
      <${Banner} tone="warn" title="A device rejected this server's certificate">
        <p>It broke off ${plural(rejected, "connection")} as soon as it saw the certificate, and so got no answers. Either it does not trust
          the server's CA, or it was given a name that is not on the certificate. Set it up again under <a href="#/connect">Connect a device</a>.
          Android accepts only a certificate from a public authority.</p>
      <//>` : null}
    <div class="grid four">
      <${Figure} title="Open now" value=${data.sessions_open}>sessions; ${count(data.sessions_ended)} have ended<//>
      <${Figure} title="Delivered late" value=${data.answers_after_close}>answers, after a close had begun<//>
      <${Figure} title="Still resolved" value=${data.resolutions_outlived}>for clients that had gone<//>
      <${Figure} title="Undeliverable" value=${data.queries_undeliverable}>answers that nobody could read<//>
    </div>
    <div class="grid">
      <${ByTransport} title="How sessions ended" cells=${data.tables.sessions_ended} nothing="No session has ended yet. UDP has none." />
      <${ByTransport} title="Answers delivered after a close" cells=${data.tables.answers_after_close} nothing="No client has closed with a query pending." />
    </div>
    <div class="grid three">
      <${Card} title="Resolved after the client had gone">${bars(data.resolutions_outlived_by_ending, "good", "None has outlived its session.")}<//>
      <${Card} title="Why answers were undeliverable">${bars(data.queries_undeliverable_by_reason, "warn", "Every answer was delivered.")}<//>
      <${Card} title="Every query is accounted for">
        <${Facts} rows=${["accepted", "answered", "undeliverable", "pending"].map(word => [word[0].toUpperCase() + word.slice(1), count(data[`queries_${word}`])])} />
      <//>
    </div>`;
}
