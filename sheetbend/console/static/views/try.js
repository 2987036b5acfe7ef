// Asks the server a name, and shows why it answered so. The trace resolves it again, from an empty cache.
import { html, useState } from "../vendor/preact.js";
import { call, useApi, usePoll, useServer } from "../server.js";
import { remember } from "../place.js";
import { bare, sentence } from "../format.js";
import { Action, Badge, Card, Empty, Facts, Failure, Field, Input, Prose, Select, useForm } from "../parts.js";
import { Standing } from "../blocking.js";

const TYPES = ["A", "AAAA", "HTTPS", "CNAME", "MX", "TXT", "NS", "SOA", "SRV", "PTR", "DS", "DNSKEY"];
const TITLES = { note: "Note", wait: "Wait for this answer" };

/** Whom a name can be tried as, each as an option whose value is the JSON of [client, device, group]. */
function useAskers(given) {
  const { frame } = useServer(), devices = useApi("devices", {}, { seconds: 0 }).data ?? [];
  const option = (label, client = "", device = "", group = "") => [JSON.stringify([client, device, group]), label];
  const first = option(given.device || given.client || (given.group ? `The group ${given.group}` : "Any device"), given.client, given.device, given.group);
  const options = [
    first,
    option("Any device"),
    ...frame.groups.map(group => option(`The group ${group}`, "", "", group)),
    ...devices.map(each => option(each.name || each.host_name || each.key, each.seen_addresses[0], each.name)),
  ];
  return options.filter(([, label], at) => !at || label !== first[1]);
}

export function Try({ given }) {
  const askers = useAskers(given), [form, bind] = useForm({ name: given.name ?? "", type: given.type ?? "", asker: askers[0][0] });
  const question = () => {
    const [client, device, group] = JSON.parse(form.asker);
    return { name: form.name, type: form.type, client, device, group };
  };
  const [asked, setAsked] = useState(given.name ? { given: question(), turn: 0 } : null);
  const submit = event => {
    event.preventDefault();
    remember("try", question());
    setAsked({ given: question(), turn: (asked?.turn ?? 0) + 1 });
  };
  return html`
    <form class="form" onSubmit=${submit}>
      <${Field} label="Name, link or address" wide><${Input} required inputmode="url" placeholder="www.example.com" ...${bind("name")} /><//>
      <${Field} label="As"><${Select} options=${askers} ...${bind("asker")} /><//>
      <${Field} label="Type"><${Select} options=${[["", "Usual"], ...[...new Set([...TYPES, form.type])].filter(Boolean).map(each => [each, each])]} ...${bind("type")} /><//>
      <button class="primary">Try</button>
    </form>
    <div class="page" aria-live="polite">${asked ? html`<${Outcome} key=${asked.turn} given=${asked.given} />`
      : html`<section class="card"><${Empty}>Type a name or paste a link. You get the answer, its reason, and each step of the lookup.<//></section>`}</div>`;
}

function Outcome({ given }) {
  const { data, error } = useApi("explain", given, { method: "POST", seconds: 0 });
  if (!data) return error ? html`<${Failure} error=${error} />` : html`<${Empty}>Asking…<//>`;
  const fact = ([term, text]) => [term[0].toUpperCase() + term.slice(1), ["answer", "rule"].includes(term) ? html`<code>${text}</code>` : text];
  return html`
    ${data.paragraphs.map((each, at) => html`
      <${Card} title=${TITLES[each.title] ?? each.title}>
        <p><${Prose} text=${sentence(each.text)} /></p>
        <${Facts} rows=${each.details.map(fact)} />
        ${at === 0 ? html`<${Standing} row=${data.row} />` : null}
      <//>`)}
    <${Trace} given=${given} resolved=${data.looked_up} />`;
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
  const { data, error } = usePoll(signal => run ? call("api/trace", given, { method: "POST", signal }) : null, 0, [run]);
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
