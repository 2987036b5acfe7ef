// The views: their titles, what each is for, and their places in the menu. Those that are `open` need no token.
import { html } from "./vendor/preact.js";
import { Icon } from "./parts.js";
import { Backup } from "./views/backup.js";
import { Changes } from "./views/changes.js";
import { Connect } from "./views/connect.js";
import { Devices } from "./views/devices.js";
import { Groups } from "./views/groups.js";
import { Lists } from "./views/lists.js";
import { Names } from "./views/names.js";
import { Overview } from "./views/overview.js";
import { Queries } from "./views/queries.js";
import { Rules } from "./views/rules.js";
import { Sessions } from "./views/sessions.js";
import { Try } from "./views/try.js";
import { Upstreams } from "./views/upstreams.js";

/** A phone has a tab for each view with `tab`, and finds the others under More. */
export const VIEWS = {
  overview: { title: "Overview", body: Overview, open: true, tab: true },
  queries: { title: "Queries", body: Queries, tab: true, about: "What your devices asked for. Choose a query to see why, or to allow or block it." },
  try: { title: "Try a name", body: Try, about: "See whether a name is blocked, and why." },
  devices: { title: "Devices", body: Devices, tab: true, heading: "Household", about: "A device shows up here once it has asked. Give it a name and a group." },
  groups: { title: "Groups", body: Groups, about: "Give some devices rules and lists of their own." },
  rules: { title: "Rules", body: Rules, tab: true, about: "Block or allow a website or a service. Your rules come before all lists." },
  lists: { title: "Lists", body: Lists, about: "Published lists of ads, trackers and more, kept up to date for you." },
  connect: { title: "Connect a device", body: Connect, heading: "Network", about: "Have the whole network, or one phone or computer, use this server." },
  names: { title: "Local names", body: Names, about: "Names for things at home, such as a printer." },
  upstreams: { title: "Upstreams", body: Upstreams, about: "The servers that are asked when an answer is not known here." },
  sessions: { title: "Sessions", body: Sessions, open: true, about: "How connections have ended since the server started, and what became of their queries." },
  changes: { title: "Changes", body: Changes, heading: "Upkeep", about: "What was changed lately. Each change can be undone." },
  backup: { title: "Backup", body: Backup, about: "Save your settings to a file, or bring them back." },
  more: { title: "More", body: More, open: true, tab: true },
};

export const Menu = ({ view }) => html`
  <nav aria-label="Views">${Object.entries(VIEWS).map(([name, { title, tab, heading }]) => html`
    ${heading ? html`<span>${heading}</span>` : null}
    <a href="#/${name}" class=${name === "more" ? "tab more" : tab ? "tab" : ""}
      aria-current=${name === view ? "page" : name === "more" && !VIEWS[view]?.tab ? "true" : null}><${Icon} name=${name} />${title}</a>`)}
  </nav>`;

function More() {
  return html`
    <section class="card flush"><ul class="entries">${Object.entries(VIEWS).filter(([, view]) => !view.tab).map(([name, view]) => html`
      <li><a class="entry" href="#/${name}"><${Icon} name=${name} /><span class="text"><b>${view.title}</b><small>${view.about}</small></span><${Icon} name="next" /></a></li>`)}
    </ul></section>`;
}
