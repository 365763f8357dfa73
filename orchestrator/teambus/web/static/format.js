// Numbers, times and names as the page writes them.

export const KINDS = {
  swarm: "Swarm",
  hub: "Triage hub",
  route: "Leader routes",
  coordinate: "Leader coordinates",
  collaborate: "Members collaborate",
  workflow: "Workflow",
};

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const tokens = (usage) => `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out`;
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hour12: false });
export const date = (at) => new Date(at * 1000).toLocaleString();

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
  return `${Math.floor(seconds / 86400)} days ${Math.floor((seconds % 86400) / 3600)} h`;
}

export function ago(at, { exact = false } = {}) {
  const seconds = Math.floor(Date.now() / 1000 - at);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return exact ? `${seconds} s ago` : "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h ago` : new Date(at * 1000).toLocaleDateString();
}

/** A message may be 16 MiB, and laying that out would freeze the tab. */
export function clip(text, limit = 100_000) {
  if (text.length <= limit) return text;
  return `${text.slice(0, limit)}\n[The first ${number(limit)} of ${number(text.length)} characters.]`;
}

/** JSON text from the server, with its line breaks shown as such. Quotes stay escaped, so no text can pass for a field. */
export const readable = (json) => json.replace(/\\./g, (escape) => (escape === "\\n" ? "\n" : escape));

/** A sum below a dollar gets more places, unless it is whole cents. */
export function dollars(cost) {
  const isWholeCents = Math.abs(cost * 100 - Math.round(cost * 100)) < 1e-9;
  const places = cost >= 1 || isWholeCents ? 2 : cost >= 0.001 ? 4 : 6;
  return `$${cost.toLocaleString("en", { minimumFractionDigits: places, maximumFractionDigits: places })}`;
}

export function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${Math.round(size / 1000)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** Nested teams may each have an agent of one name. */
export const placed = (name, path = []) => [...path, name].join(" / ");
