// The user's own rules, which block or allow a name or a service.
import { html, useState } from "../vendor/preact.js";
import { useApi, useServer } from "../server.js";
import { clock, forWhom, joined } from "../format.js";
import { Action, Badge } from "../parts.js";
import { Add, Entries, Problem } from "../entries.js";
import { PauseDialog, RuleDialog } from "../blocking.js";

export function Rules() {
  const { data, error } = useApi("rules", {}, { seconds: 5 }), [open, setOpen] = useState();
  return html`
    <div class="buttons">
      <${Add} open=${() => setOpen("rule")}>Add a rule<//>
      <button aria-haspopup="dialog" onClick=${() => setOpen("pause")}>Pause blocking</button>
    </div>
    <${Entries} data=${data && [...data].reverse()} error=${error} words=${rule => [rule.summary]} row=${rule => html`<${RuleRow} key=${rule.key} rule=${rule} />`}
      nothing="You have no rules yet. A rule can hold always, for a while, or daily between two times." />
    ${open ? html`<${open === "pause" ? PauseDialog : RuleDialog} close=${() => setOpen()} />` : null}`;
}

export function RuleRow({ rule, inGroup }) {
  const { act } = useServer();
  const times = joined(rule.between && `Daily ${rule.between.replace("-", " to ")}`, rule.until && `Until ${clock(rule.until)}`) || "Always";
  const state = rule.between && (rule.in_force ? "in force now" : "not just now");
  return html`
    <li class="entry">
      <span class="text"><span><b>${rule.subject}</b> <${Badge} word=${rule.action} /></span>
        <small>${joined(times, !inGroup && `for ${forWhom(rule.group)}`, state)}</small><${Problem} text=${rule.problem} /></span>
      <${Action} aria-label="Remove the rule to ${rule.summary}" run=${() => act("rules", { key: rule.key }, { method: "DELETE" })}>Remove<//>
    </li>`;
}
