// Talking to the server. The token comes in the link's fragment, which a browser never sends, and is then kept here.
import { createContext, useContext, useEffect, useState } from "./vendor/preact.js";

const KEY = "sheetbend-token";

export const token = {
  get: () => localStorage.getItem(KEY) ?? "",
  /** `why` tells the user why they are signed out. */
  set(text, why) {
    if (text) localStorage.setItem(KEY, text);
    else localStorage.removeItem(KEY);
    dispatchEvent(new CustomEvent("storage", { detail: why }));
  },
};

/** Returns the response's content and headers, or throws an Error with a sentence for the user. Its `status` is 0 if the server did not answer. */
export async function request(path, given = {}, { method = "GET", read = "text", body, signal, seconds = method === "GET" ? 20 : 300, bearer = token.get() } = {}) {
  const query = new URLSearchParams(Object.entries(given).filter(([key, value]) => value || key === "key"));
  const headers = path.startsWith("api/") ? { authorization: `Bearer ${bearer.replace(/[^ -~]/g, "?")}` } : {};
  const ending = new AbortController(), timer = setTimeout(() => ending.abort(), 1000 * seconds), abort = () => ending.abort();
  let response, content;
  signal?.addEventListener("abort", abort);
  try {
    response = await fetch(`${path}?${query}`, { method, headers, body: body instanceof Blob ? body : JSON.stringify(body), signal: ending.signal });
    content = await response[response.ok ? read : "text"]();
  } catch {
    throw Object.assign(new Error("The server does not answer."), { status: 0 });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
  if (response.ok) return { content, headers: response.headers };
  if (response.status === 401 && bearer && bearer === token.get()) token.set("", "The server's token has changed, so you are signed out.");
  const message = response.headers.get("content-type") === "application/json" ? JSON.parse(content).error : `The server replied with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** The same, for a reply in JSON. */
export const call = async (...given) => JSON.parse((await request(...given)).content);

/** Runs `step` now, and again so many seconds after each run, while the page is visible. Its signal tells when it is no longer wanted. */
export function useRepeat(step, seconds, inputs) {
  useEffect(() => {
    const ending = new AbortController();
    let timer;
    const run = async () => {
      const hidden = document.hidden;
      if (!hidden) await step(ending.signal);
      if (!ending.signal.aborted && (seconds || hidden)) timer = setTimeout(run, hidden ? 500 : 1000 * seconds);
    };
    run();
    return () => {
      ending.abort(); // a browser has only six connections to us, so none may wait for a result that nobody wants
      clearTimeout(timer);
    };
  }, [seconds, ...inputs]);
}

/** The latest result of `load`, which stays while a later one fails. */
export function usePoll(load, seconds, inputs = []) {
  const [state, setState] = useState({});
  useRepeat(async signal => {
    try {
      const data = await load(signal);
      if (!signal.aborted) setState({ data, at: Date.now() });
    } catch (error) {
      if (!signal.aborted) setState(old => ({ ...old, error }));
    }
  }, seconds, inputs);
  return state;
}

/**
 * What every view knows: `stats`, `gone`, and once signed in `frame`. `change` makes a change and reports on it, but throws
 * a refusal; `act` reports that too. `changes` rises with each.
 */
export const Server = createContext();
export const useServer = () => useContext(Server);

/** The reply of a route under /api/. It is read again after each change, when the server is back, and every so many seconds. */
export function useApi(path, given = {}, { seconds = 10, ...options } = {}) {
  const { changes, gone } = useServer();
  const state = usePoll(signal => call(`api/${path}`, given, { ...options, signal }), seconds, [path, JSON.stringify([given, options]), changes, gone]);
  return gone ? { ...state, error: null } : state;
}
