// Numbers, times and the server's words, for people.

export const count = number => Math.round(number).toLocaleString();
export const short = number => number.toLocaleString(undefined, { notation: "compact", maximumSignificantDigits: 3 });
export const percent = number => `${number.toLocaleString(undefined, { maximumFractionDigits: 1 })}%`;
export const milliseconds = ms => ms >= 1000 ? `${short(ms / 1000)} s` : `${ms.toLocaleString(undefined, { maximumFractionDigits: ms < 10 ? 1 : 0 })} ms`;
export const plural = (number, noun) => `${count(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;
export const sentence = text => text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
export const bare = name => name === "." ? name : name.replace(/\.$/, "") || "(no question)";
export const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);

export function duration(seconds) {
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= size) ?? [1, "second"];
  return plural(Math.max(0, Math.floor(seconds / size)), unit);
}

/** With the date, unless it is today's. */
export function clock(time, seconds = false) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString(undefined, { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...(seconds && { second: "2-digit" }) });
}

const TRANSPORTS = { udp: "UDP", tcp: "TCP", tls: "DoT", https: "DoH", http: "HTTP", quic: "DoQ", h3: "DoH3" };
export const transport = scheme => TRANSPORTS[scheme] ?? scheme;

const ENDINGS = {
  fin: "Client half-closed",
  close_notify: "Client closed TLS",
  goaway: "Client sent GOAWAY",
  client_close: "Client closed QUIC",
  reset: "Connection reset",
  stream_reset: "Query cancelled",
  vanished: "Client vanished",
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
