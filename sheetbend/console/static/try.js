// Asks the server a name, and shows why it answered so. The trace resolves it again, from an empty cache.
import { html, useState } from "./vendor/preact.js";
import { call, usePoll, useServer } from "./server.js";
import { bare, sentence } from "./format.js";
import { Action, Badge, Card, Empty, Facts, Failure, Field, Input, Prose, RuleButton, Select } from "./parts.js";

const TYPES = ["A", "AAAA", "HTTPS", "CNAME", "MX", "TXT", "NS", "SOA", "SRV", "PTR", "DS", "DNSKEY"];
const TITLES = { note: "Note", wait: "Wait for this answer" };
const post = (path, given) => call(path, given, { method: "POST" });

/** From the lines of `sheetbend explain`: each question has a line, with its details indented below. */
function paragraphs(lines) {
  const found = [];
  for (const line of lines) {
    const [, indent, term, text] = line.match(/^( *)(.*?): (.*)$/s);
    if (term === "step") continue; // the trace draws them
    if (indent) found.at(-1).rows.push([term[0].toUpperCase() + term.slice(1), ["answer", "rule"].includes(term) ? html`<code>${text}</code>` : text]);
    else found.push({ question: term, text, rows: [] });
  }
  return found;
}

export function Try({ given }) {
  const { settings } = useServer();
  const [form, setForm] = useState({ name: "", type: "", group: "", ...given });
  const [asked, setAsked] = useState(given.name ? { given: form, turn: 0 } : null);
  const bind = key => ({ value: form[key], set: value => setForm(old => ({ ...old, [key]: value })) });
  const submit = event => {
    event.preventDefault();
    setAsked({ given: form, turn: (asked?.turn ?? 0) + 1 });
  };
  return html`
    <form class="form" onSubmit=${submit}>
      <${Field} label="Name or address" wide><${Input} required placeholder="www.example.com" ...${bind("name")} /><//>
      <${Field} label="Type"><${Select} options=${[["", "Usual"], ...[...new Set([...TYPES, form.type])].filter(Boolean).map(each => [each, each])]} ...${bind("type")} /><//>
      ${settings.groups.length ? html`<${Field} label="Group"><${Select} options=${[["", "None"], ...settings.groups.map(each => [each, each])]} ...${bind("group")} /><//>` : null}
      <button class="primary">Try</button>
    </form>
    <div class="page" aria-live="polite">${asked ? html`<${Outcome} key=${asked.turn} given=${asked.given} />`
      : html`<section class="card"><${Empty}>See whether a name is blocked and by which rule, or follow its resolution step by step.<//></section>`}</div>`;
}

function Outcome({ given }) {
  const { changes } = useServer();
  const { data, error } = usePoll(() => post("api/explain", given), 0, [changes]);
  if (!data) return error ? html`<${Failure} error=${error} />` : html`<${Empty}>Asking…<//>`;
  const steps = paragraphs(data), name = steps[0].question.split(" ")[0];
  const blocked = steps.some(step => step.text.startsWith("blocked")), resolved = /^(resolved|forwarded|asked of)/.test(steps[0].text);
  return html`
    ${steps.map((step, at) => html`
      <${Card} title=${TITLES[step.question] ?? step.question}>
        <p><${Prose} text=${sentence(step.text)} /></p>
        <${Facts} rows=${step.rows} />
        ${at === 0 && (blocked || resolved) ? html`<${RuleButton} name=${name} blocked=${blocked} group=${given.group} />` : null}
      <//>`)}
    <${Trace} given=${given} resolved=${resolved} />`;
}

const PLACES = { ".": "for the root", other: "otherwise" };

/** Shows when a step ran, as a part of the whole wait. */
function Span({ step, total }) {
  const share = time => `${100 * time / (total || 1)}%`, took = step.milliseconds - step.began;
  const label = `${Math.round(took)} ms, ${step.waited_for ? "waited for" : "beside other steps"}`;
  return html`<span class="span">${took > 0 ? html`<i class=${step.waited_for ? "waited" : ""} role="img" aria-label=${label} title=${label} style=${{ left: share(step.began), width: share(took) }} />` : null}</span>`;
}

/** A name that was answered here goes to other servers only on request. */
function Trace({ given, resolved }) {
  const [wanted, setWanted] = useState(false), run = wanted || resolved;
  const { data, error } = usePoll(() => run ? post("api/trace", given) : null, 0, [run]);
  const outcome = data && html`<${Badge} word=${data.rcode === "SERVFAIL" ? "failed" : data.secure ? "secure" : "not validated"} />`;
  return html`
    <${Card} title="Trace" aside=${run ? outcome : html`<${Action} run=${() => setWanted(true)}>Trace anyway<//>`}>
      <p class="muted">From an empty cache, and without lists or own names. The answer waited for the solid bars; the pale ones ran beside them.</p>
      <${Failure} error=${error} />
      ${run && !data && !error ? html`<${Empty}>Resolving…<//>` : null}
      ${data ? html`
        <ol class="trace">${data.steps.map(step => html`
          <li style=${{ "--depth": step.depth }}><span class="number muted">${Math.round(step.milliseconds)} ms</span><${Span} step=${step} total=${data.milliseconds} /><${Badge} word=${step.kind} />
            <span><b>${bare(step.name)}</b> ${step.text}</span></li>`)}
        </ol>
        <${Facts} rows=${[
          ["Result", data.rcode],
          ["Wait", [`${Math.round(data.milliseconds)} ms`, Object.entries(data.waits).map(([who, part]) => `${Math.round(part)} ms ${PLACES[who] ?? `for ${bare(who)}`}`).join(", ")].filter(Boolean).join(": ")],
          ...data.extended_errors.map(each => ["Cause", each.text || each.name]),
          ...data.answer.filter(each => each.type !== "RRSIG").map(each => ["Answer", html`<code>${each.name} ${each.type} ${each.data}</code>`]),
        ]} />` : null}
    <//>`;
}
