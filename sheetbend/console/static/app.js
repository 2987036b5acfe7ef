// The frame around the pages: navigation, the state of the server, and what came of the last action.
import { html, render, useEffect, useRef, useState } from "./vendor/preact.js";
import { Server, call, token, usePoll } from "./server.js";
import { clock, duration, sentence } from "./format.js";
import { Action, Icon, Prose, SignIn } from "./parts.js";
import { Overview } from "./overview.js";
import { Queries } from "./queries.js";
import { Sessions } from "./sessions.js";
import { Try } from "./try.js";
import { Connect } from "./connect.js";

const PAGES = {
  overview: { title: "Overview", view: Overview },
  queries: { title: "Queries", view: Queries, needs: "Queries show names and clients." },
  sessions: { title: "Sessions", view: Sessions },
  try: { title: "Try a name", tab: "Try", view: Try, needs: "Trying a name makes the server resolve it." },
  connect: { title: "Connect a device", tab: "Connect", view: Connect, needs: "A device's settings may hold a secret." },
};
const STATES = { ok: ["good", "Healthy"], degraded: ["warn", "Degraded"], failing: ["bad", "Failing"], gone: ["bad", "Unreachable"], waiting: ["quiet", "Connecting"] };
const NOTICE_SECONDS = 8;

function readLocation() {
  if (location.hash.startsWith("#token=")) {
    const text = location.hash.slice("#token=".length);
    history.replaceState(null, "", location.pathname);
    token.set(text);
  }
  const [name, query] = location.hash.slice(1).split("?");
  return { name: Object.hasOwn(PAGES, name) ? name : "overview", query, signedIn: Boolean(token.get()) };
}

function App() {
  const [place, setPlace] = useState(readLocation);
  const [changes, setChanges] = useState(0);
  const [notice, setNotice] = useState();
  const heading = useRef(), shown = useRef(place.name);
  const stats = usePoll(() => call("stats.json", {}, { seconds: 5 }), 2, [changes]);
  const settings = usePoll(() => place.signedIn ? call("api/settings") : null, 5, [changes, place.signedIn, !stats.error]);
  const page = PAGES[place.name], state = stats.error ? "gone" : stats.data?.health ?? "waiting";
  const [tone, word] = STATES[state];

  useEffect(() => {
    for (const name of ["hashchange", "storage"]) addEventListener(name, () => setPlace(readLocation()));
  }, []);
  useEffect(() => {
    document.title = `${tone === "good" || tone === "quiet" ? "" : `${word} · `}${page.title} · sheetbend`;
  }, [page, state]);
  useEffect(() => {
    if (shown.current !== place.name) {
      heading.current.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    shown.current = place.name;
  }, [place.name]);
  useEffect(() => {
    const timer = notice && !notice.failed && setTimeout(() => setNotice(), 1000 * NOTICE_SECONDS);
    return () => clearTimeout(timer);
  }, [notice]);

  const act = async (verb, given = {}, method = "POST") => {
    try {
      const reply = await call(`api/${verb}`, given, { method });
      setNotice({ text: { refresh: "The lists are up to date.", history: "The history is erased." }[verb] ?? [reply.message, ...reply.notes].map(sentence).join(" ") });
    } catch (error) {
      setNotice({ text: sentence(error.message), failed: true });
    }
    setChanges(number => number + 1);
  };

  const mine = place.signedIn ? settings.data : null;
  let body = stats.error ? null : html`<p class="empty">Loading…</p>`;
  if (page.needs && !place.signedIn) body = html`<${SignIn} reason=${page.needs} />`;
  else if (stats.data && (mine || !place.signedIn)) {
    body = html`<${page.view} key=${`${place.name}?${place.query}`} given=${Object.fromEntries(new URLSearchParams(place.query))} />`;
  }
  return html`
    <${Server.Provider} value=${{ stats: stats.data, settings: mine, gone: state === "gone", act, changes, notice }}>
      <header class="top">
        <a class="brand" href="#overview"><img src="icon.svg" alt="" width="28" height="28" />sheetbend</a>
        <nav aria-label="Pages">${Object.entries(PAGES).map(([name, each]) => html`
          <a href="#${name}" aria-current=${name === place.name ? "page" : null}><${Icon} name=${name} /><span>${each.tab ?? each.title}</span></a>`)}
        </nav>
        <div role="status"><a class="state badge ${tone}" href="#overview">${word}</a></div>
      </header>
      <main class=${state === "gone" ? "gone" : ""}>
        <h1 ref=${heading} tabindex="-1" class=${place.name === "overview" ? "unseen" : ""}>${page.title}</h1>
        ${state === "gone" ? html`
          <section class="health bad" role="alert">
            <span class="mark"><${Icon} name="bad" /></span>
            <div><h2>The server does not answer</h2>
              <p>It has stopped, or this device cannot reach it. ${stats.at && `What you see is from ${clock(stats.at, true)}. `}This page keeps trying.</p></div>
          </section>` : null}
        <div class="page">${body}</div>
      </main>
      <footer>
        ${stats.data ? html`<span>sheetbend ${stats.data.version}${state !== "gone" && `, up for ${duration(Date.now() / 1000 - stats.data.start_time_seconds)}`}</span>` : null}
        <a href="metrics">Metrics</a>
        ${place.signedIn ? html`<button class="link" onClick=${() => token.set("")}>Sign out</button>` : null}
      </footer>
      <div class="notices" role="status">${notice ? html`
        <div class="notice ${notice.failed ? "failed" : ""}"><p><${Prose} text=${notice.text} /></p>
          <${Action} kind="plain" aria-label="Dismiss" run=${() => setNotice()}><${Icon} name="bad" /><//></div>` : null}
      </div>
    <//>`;
}

render(html`<${App} />`, document.getElementById("app"));
