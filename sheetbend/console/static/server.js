// Talking to the server. The token comes in the link's fragment, which a browser never sends, and is then kept here.
import { createContext, useContext, useEffect, useState } from "./vendor/preact.js";

const KEY = "sheetbend-token";

export const token = {
  get: () => localStorage.getItem(KEY) ?? "",
  set(text) {
    if (text) localStorage.setItem(KEY, text);
    else localStorage.removeItem(KEY);
    dispatchEvent(new Event("storage"));
  },
};

/** Throws an Error with a sentence for the user. Its `status` is 0 if the server did not answer. */
export async function call(path, given = {}, { method = "GET", seconds = method === "GET" ? 20 : 300, bearer = token.get() } = {}) {
  const query = new URLSearchParams(Object.entries(given).filter(([, value]) => value));
  const headers = path.startsWith("api/") ? { authorization: `Bearer ${bearer.replace(/[^ -~]/g, "?")}` } : {};
  let response, body;
  try {
    response = await fetch(`${path}?${query}`, { method, headers, signal: AbortSignal.timeout(1000 * seconds) });
    body = await response.text();
  } catch {
    throw Object.assign(new Error("The server does not answer."), { status: 0 });
  }
  if (response.ok) return JSON.parse(body);
  if (response.status === 401 && bearer === token.get()) token.set("");
  const json = response.headers.get("content-type") === "application/json";
  throw Object.assign(new Error(json ? JSON.parse(body).error : `The server replied with status ${response.status}.`), { status: response.status });
}

/** Runs `step` now, and again so many seconds after each run, while the page is visible. It gets a test of whether it is still wanted. */
export function useRepeat(step, seconds, inputs) {
  useEffect(() => {
    let timer, wanted = true;
    const run = async () => {
      if (!document.hidden) await step(() => wanted);
      if (wanted && (seconds || document.hidden)) timer = setTimeout(run, document.hidden ? 500 : 1000 * seconds);
    };
    run();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [seconds, ...inputs]);
}

/** The latest result of `load`, which stays while a later one fails. */
export function usePoll(load, seconds, inputs = []) {
  const [state, setState] = useState({});
  useRepeat(async wanted => {
    try {
      const data = await load();
      if (wanted()) setState({ data, at: Date.now() });
    } catch (error) {
      if (wanted()) setState(old => ({ ...old, error }));
    }
  }, seconds, inputs);
  return state;
}

/** What every page knows: `stats`, `settings` once signed in, and `act`, which steers the server and reports on it. */
export const Server = createContext();
export const useServer = () => useContext(Server);
