// Dialogs, and the notice that tells what came of the last action. An open dialog shows the notice itself, or would hide it.
import { html, useLayoutEffect, useRef } from "./vendor/preact.js";
import { useServer } from "./server.js";
import { Action, Icon, Prose } from "./parts.js";

export function Notice() {
  const { notice, setNotice, undo } = useServer();
  return html`
    <div class="notices" role="status">${notice ? html`
      <div class="notice ${notice.tone ?? ""}"><p><${Prose} text=${notice.text} /></p>
        ${notice.changes?.length ? html`<${Action} run=${() => undo(notice.changes)}>Undo<//>` : null}
        <button type="button" class="plain" aria-label="Dismiss" onClick=${() => setNotice()}><${Icon} name="bad" /></button></div>` : null}
    </div>`;
}

/** `children` may be a function, which gets the means to close the dialog. That gives the focus back to where it was. */
export function Dialog({ title, close, children }) {
  const { setNotice } = useServer();
  const dialog = useRef(), pressed = useRef(), finish = () => dialog.current?.close();
  useLayoutEffect(() => {
    setNotice();
    dialog.current.showModal();
  }, []);
  return html`
    <dialog ref=${dialog} aria-labelledby="dialog-title" onclose=${close} onPointerDown=${event => pressed.current = event.target}
      onClick=${event => event.target === dialog.current && pressed.current === dialog.current && finish()}>
      <div>
        <header><h2 id="dialog-title">${title}</h2>
          <button type="button" class="plain" aria-label="Close" onClick=${finish}><${Icon} name="bad" /></button></header>
        ${typeof children === "function" ? children(finish) : children}
        <${Notice} />
      </div>
    </dialog>`;
}
