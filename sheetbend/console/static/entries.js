// What the views of the settings store share: a list of entries, and the dialog that adds, changes or removes one.
import { html, useEffect, useRef, useState } from "./vendor/preact.js";
import { useServer } from "./server.js";
import { sentence } from "./format.js";
import { Action, Badge, Empty, Failure, Field, Icon, Input, Prose, Select, useBusy } from "./parts.js";
import { Dialog } from "./dialog.js";

const SHOWN = 100, SEARCHED_FROM = 9;

export const Add = ({ open, children }) => html`
  <button type="button" class="primary" aria-haspopup="dialog" onClick=${open}><${Icon} name="add" />${children}</button>`;

export const GroupField = ({ label = "For", nobody = "Everyone", ...control }) => html`
  <${Field} label=${label}><${Select} options=${[["", nobody], ...useServer().frame.groups.map(each => [each, each])]} ...${control} /><//>`;

export const Problem = ({ text }) => text ? html`<small class="problem"><${Prose} text=${sentence(text)} /></small>` : null;

/** One entry, which opens its dialog. */
export const Entry = ({ entry, title, detail, problem = entry.problem, open, children }) => html`
  <li><button type="button" class="entry" aria-haspopup="dialog" onClick=${() => open(entry)}>
    <span class="text"><b>${title}</b>${[detail].flat().filter(Boolean).map(line => html`<small>${line}</small>`)}<${Problem} text=${problem} />
      ${entry.source === "file" ? html`<${Badge} word="set in the file" />` : null}</span>
    <span class="marks">${children}</span>
    <${Icon} name="next" />
  </button></li>`;

/** A card with a row for each entry. A long one gets a search in what `words` says of each. */
export function Entries({ title, data, error, words, row, nothing }) {
  const [text, setText] = useState(""), [most, setMost] = useState(SHOWN);
  const found = data?.filter(each => words(each).join(" ").toLowerCase().includes(text.trim().toLowerCase()));
  return html`
    <${Failure} error=${error} />
    <section class="card flush">
      ${title || text || data?.length >= SEARCHED_FROM ? html`
        <header>${title ? html`<h2>${title}</h2>` : null}
          ${text || data?.length >= SEARCHED_FROM ? html`<${Input} type="search" aria-label="Search ${title ?? "these"}" placeholder="Search" value=${text} set=${setText} />` : null}</header>` : null}
      ${found?.length ? html`<ul class="entries">${found.slice(0, most).map(row)}</ul>`
        : html`<${Empty}>${!data ? "Loading…" : data.length ? "Nothing matches." : nothing}<//>`}
      ${found?.length > most ? html`<button type="button" class="rest" onClick=${() => setMost(5 * most)}>Show more of the ${found.length}</button>` : null}
    </section>`;
}

/** A dialog with a form. It closes when `save` succeeds. If the server refuses, it shows the cause and keeps what was typed. */
export function FormDialog({ title, verb = "Save", waiting, save, remove, locked, close, extra, children }) {
  const { fail } = useServer(), [error, setError] = useState(), [busy, once] = useBusy(), form = useRef();
  useEffect(() => matchMedia("(hover: hover)").matches && form.current.querySelector("[data-first]:enabled")?.focus(), []);
  useEffect(() => error && form.current.querySelector(".failure").scrollIntoView({ block: "nearest" }), [error]);
  const attempt = (work, finish) => once(async () => {
    setError();
    await work().then(finish, error => form.current ? setError(error) : fail(error)); // it may have been closed meanwhile
  });
  return html`
    <${Dialog} title=${title} close=${close}>${finish => html`
      <form ref=${form} class="stack" onSubmit=${event => (event.preventDefault(), attempt(save, finish))}>
        ${locked ? html`<p class="remark">This is set in the server's configuration file, so it can be changed only there.</p>` : null}
        <fieldset class="stack" disabled=${locked}>${children}</fieldset>
        ${extra}
        <${Failure} error=${error} />
        ${locked ? null : html`
          <div class="buttons end">
            ${remove ? html`<${Action} kind="danger" run=${() => attempt(remove, finish)}>Remove<//>` : null}
            <button class="primary" aria-disabled=${String(busy)}>${busy && waiting ? waiting : verb}</button>
          </div>`}
      </form>`}
    <//>`;
}

/** The dialog for an entry of that kind. One that is neither in the store nor in the file is added. */
export function EntryDialog({ kind, entry, fields, children, ...rest }) {
  const { change } = useServer();
  const stored = entry.source === "store", key = { key: entry.key };
  return html`
    <${FormDialog} verb=${stored ? "Save" : "Add"} locked=${entry.source === "file"} ...${rest}
      save=${() => change(kind, stored ? key : {}, { method: stored ? "PATCH" : "POST", body: fields })}
      remove=${stored && (() => change(kind, key, { method: "DELETE" }))}>${children}<//>`;
}
