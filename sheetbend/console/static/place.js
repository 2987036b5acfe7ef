// The address bar holds the view and its search, so that Back, a reload and a bookmark all keep them.

export function link(view, given = {}) {
  const query = String(new URLSearchParams(Object.entries(given).filter(([, value]) => value)));
  return `#/${view}${query && `?${query}`}`;
}

/** Notes a view's state without leaving it. */
export const remember = (view, given) => history.replaceState(null, "", link(view, given));

export function readPlace() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view: view || "overview", given: Object.fromEntries(new URLSearchParams(query)) };
}

/** Takes the token of a sign-in link out of the address, so that it stays out of the browser's history. */
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return null;
  const text = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname);
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
