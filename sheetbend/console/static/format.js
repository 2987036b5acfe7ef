// Numbers, times and the server's words, for people.

export const count = number => Math.round(number).toLocaleString();
export const short = number => number.toLocaleString(undefined, { notation: "compact", maximumSignificantDigits: 3 });
export const percent = number => `${number.toLocaleString(undefined, { maximumFractionDigits: 1 })}%`;
export const milliseconds = ms => ms >= 1000 ? `${short(ms / 1000)} s` : `${ms.toLocaleString(undefined, { maximumFractionDigits: ms < 10 ? 1 : 0 })} ms`;
export const plural = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;
export const bytes = number => number < 1e6 ? `${count(Math.ceil(number / 1e3))} kB` : `${short(number / 1e6)} MB`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const forWhom = group => group || "everyone";
/** Splits what was typed as a list. */
export const items = text => text.split(/[\s,]+/).filter(Boolean);
export const bare = name => name === "." ? name : name.replace(/\.$/, "") || "(no question)";
export const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);

export function duration(seconds) {
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= size) ?? [1, "second"];
  return plural(Math.max(0, Math.floor(seconds / size)), unit);
}

/** Every time is shown on the server's clock, since that is the one that daily rules follow. */
const server = { shift: 0, ahead: 0, zone: "" };

export function setClock({ time, zone, utc_offset }) {
  Object.assign(server, { shift: utc_offset + 60 * new Date().getTimezoneOffset(), ahead: time - Date.now() / 1000, zone });
}

export const now = () => Date.now() / 1000 + server.ahead;
/** The name of the server's time zone, if this device is in another. */
export const otherZone = () => server.shift ? server.zone : "";
/** A date whose local fields read as the server's clock did at that Unix time. */
export const wallClock = time => new Date(1000 * (time + server.shift));
export const ago = time => now() - time < 90 ? "just now" : `${duration(now() - time)} ago`;

function written(date, seconds) {
  const day = date.toDateString() === wallClock(now()).toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString(undefined, { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...(seconds && { second: "2-digit" }) });
}

/** Writes a Unix time, with the date unless it is today's. */
export const clock = (time, seconds = false) => written(wallClock(time), seconds);

/** Makes a sentence of the server's words, with their times written as ours are. A domain name at its start keeps its case. */
export function sentence(words) {
  const text = words.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) [\w+-]+/g, (_, day, time) => written(new Date(`${day}T${time}`)));
  return text.replace(/^[a-z]+(?=[ :,]|$)/, word => ["url", "mac", "id"].includes(word) ? word.toUpperCase() : word[0].toUpperCase() + word.slice(1)) + (/[.!?]$/.test(text) ? "" : ".");
}

const TRANSPORTS = { udp: "UDP", tcp: "TCP", tls: "DoT", https: "DoH", http: "HTTP", quic: "DoQ", h3: "DoH3" };
export const transport = scheme => TRANSPORTS[scheme] ?? scheme;

const ENDINGS = {
  fin: "Client closed the connection",
  close_notify: "Client closed TLS",
  goaway: "Client closed HTTP/2",
  client_close: "Client closed QUIC",
  reset: "Connection reset",
  stream_reset: "Query cancelled",
  vanished: "Client vanished",
  handshake_aborted: "Certificate rejected",
  protocol_error: "Protocol error",
  idle: "Idle for too long",
  handshake_timeout: "Handshake too slow",
  message_timeout: "Query too slow",
  unread: "Answers not read",
  shutdown: "Server stopped",
  evicted: "Closed to make room",
  flood: "Closed as a flood",
  dropped: "Dropped by policy",
  send_failed: "Sending failed",
  worker_ended: "Worker ended",
};
export const ending = word => ENDINGS[word] ?? sentence(word.replaceAll("_", " ")).slice(0, -1);
