// The frame around the views: the menu, the state of the server and of the sign-in, and what came of the last action.
import { html, render, useEffect, useRef, useState } from "./vendor/preact.js";
import { Server, call, token, usePoll } from "./server.js";
import { readPlace, takeToken } from "./place.js";
import { clock, duration, now, otherZone, sentence, setClock } from "./format.js";
import { Banner, Empty, Failure, ignoreRepeats } from "./parts.js";
import { Notice } from "./dialog.js";
import { Pauses } from "./blocking.js";
import { SignIn, signIn } from "./sign_in.js";
import { Menu, VIEWS } from "./menu.js";

const STATES = { ok: ["good", "Healthy"], degraded: ["warn", "Degraded"], failing: ["bad", "Failing"], gone: ["bad", "Unreachable"], waiting: ["quiet", "Connecting"] };
const MISSING = { title: "There is no such page", open: true, body: () => html`<p>The link may be mistyped. <a href="#/overview">Go to the overview</a>.</p>` };
const NOTICE_SECONDS = 12;

/** Returns the place that is open, which is null until a link's token has been tried, and whether we are signed in. */
function usePlace(setNotice) {
  const [place, setPlace] = useState(null), [signedIn, setSignedIn] = useState(Boolean(token.get()));
  useEffect(() => {
    let visit = 0;
    const follow = async () => {
      const offered = takeToken();
      setNotice();
      if (offered !== null) await signIn(offered).catch(error => {
        if (error.status !== 401) return token.get() || token.set(offered); // it is tried when the server is back
        const state = token.get() ? "You are still signed in as before." : "You are not signed in.";
        setNotice({ tone: "bad", text: `That link is wrong or out of date. ${state} \`sheetbend console\` prints the present one.` });
      });
      setPlace({ ...readPlace(), visit: ++visit });
    };
    addEventListener("hashchange", follow);
    addEventListener("storage", event => {
      setSignedIn(Boolean(token.get()));
      setNotice(token.get() ? null : { tone: event.detail && "warn", text: event.detail ?? "You are signed out." });
    });
    follow();
  }, []);
  return [place, signedIn];
}

/** Returns the calls that change something and report on it, as `Server` describes them. */
function useChanges(setNotice) {
  const [changes, setChanges] = useState(0);
  // `after` are the replies to earlier calls of the same action, and `said` is the notice for a route that has no message.
  const change = async (path, given, { after = [], said, ...options } = {}) => {
    try {
      const reply = await call(`api/${path}`, given, { method: "POST", ...options });
      const replies = [...after, said ? { message: said, notes: [] } : reply];
      const messages = replies.map(each => each.message), notes = [...new Set(replies.flatMap(each => each.notes))];
      const overruled = replies.some(each => each.effective === false) && !given.between;
      const words = overruled ? [...notes, "your new rule is saved, but does not decide this"] : [...messages, ...notes];
      setNotice({ text: words.map(sentence).join(" "), tone: overruled || reply?.saved === false ? "warn" : null, changes: replies.map(each => each.change).filter(Boolean) });
      return reply;
    } finally {
      setChanges(number => number + 1);
    }
  };
  const fail = error => setNotice({ text: sentence(error.message), tone: "bad", passes: error.status === 0 });
  const act = (...given) => change(...given).catch(fail);
  const undo = async numbers => {
    const replies = [];
    try {
      for (const number of [...numbers].reverse()) replies.push(await change("revert", { change: number }, { after: replies }));
    } catch (error) {
      fail(error);
    }
  };
  return { changes, change, act, undo, fail };
}

function App() {
  const [notice, setNotice] = useState();
  const [place, signedIn] = usePlace(setNotice), actions = useChanges(setNotice), heading = useRef();
  const stats = usePoll(signal => call("stats.json", {}, { seconds: 5, signal }), 2, [actions.changes]), gone = Boolean(stats.error);
  const polled = usePoll(async signal => {
    const frame = signedIn ? await call("api/frame", {}, { signal }) : null;
    if (frame) setClock(frame.clock);
    return frame;
  }, 3, [actions.changes, signedIn, gone]);
  const frame = signedIn ? polled.data : null, view = place && (Object.hasOwn(VIEWS, place.view) ? VIEWS[place.view] : MISSING);
  const [tone, word] = STATES[gone ? "gone" : stats.data?.health ?? "waiting"];

  useEffect(() => {
    document.title = [["warn", "bad"].includes(tone) && word, view?.title, "sheetbend"].filter(Boolean).join(" · ");
  }, [view, word]);
  useEffect(() => {
    if (!(place?.visit > 1)) return;
    heading.current.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);
  useEffect(() => {
    const timer = notice && !notice.tone && setTimeout(() => setNotice(), 1000 * NOTICE_SECONDS);
    return () => clearTimeout(timer);
  }, [notice]);
  useEffect(() => notice?.passes && !gone && setNotice(), [stats.at]);

  let body = gone ? null : polled.error ? html`<${Failure} error=${polled.error} />` : html`<${Empty}>Loading…<//>`;
  if (view && !view.open && !signedIn) body = html`<${SignIn} />`;
  else if (view && stats.data && (frame || !signedIn)) body = html`<${view.body} key=${`${place.visit} ${signedIn}`} given=${place.given} />`;
  return html`
    <${Server.Provider} value=${{ stats: stats.data, frame, gone, notice, setNotice, ...actions }}>
      <header class="top">
        <button class="skip" onClick=${() => heading.current.focus()}>Skip the menu</button>
        <a class="brand" href="#/overview"><img src="icon.svg" alt="" width="28" height="28" />sheetbend</a>
        <div role="status"><a class="state badge ${tone}" href="#/overview">${word}</a></div>
        <${Menu} view=${place?.view} />
      </header>
      <main class=${gone ? "gone" : ""}>
        <div class=${view === VIEWS.overview ? "unseen" : "title"}>
          <h1 ref=${heading} tabindex="-1">${view?.title}</h1>${view?.about ? html`<p class="muted">${view.about}</p>` : null}</div>
        ${gone ? html`
          <${Banner} tone="bad" title="The server does not answer" role="alert">
            <p>It has stopped, or this device cannot reach it. ${stats.at && `What you see is from ${clock(now() + (stats.at - Date.now()) / 1000, true)}. `}This page keeps trying.</p>
          <//>` : html`<${Pauses} />`}
        <div class="page">${body}</div>
      </main>
      <footer>
        ${stats.data ? html`<span>sheetbend ${stats.data.version}${!gone && `, up for ${duration(now() - stats.data.start_time_seconds)}`}</span>` : null}
        ${otherZone() ? html`<span>Times are the server's (${otherZone()})</span>` : null}
        <a href="metrics">Metrics</a>
        ${signedIn ? html`<button class="link" onClick=${() => token.set("")}>Sign out</button>` : null}
      </footer>
      <${Notice} />
    <//>`;
}

ignoreRepeats();
render(html`<${App} />`, document.getElementById("app"));
