// Talking to the web server: requests, polling, and streams of events that resume by themselves.

import { query } from "./address.js";
import { replaceToken, token } from "./token.js";

const WRITE_MS = 40_000; // The server itself waits 30 s for the bus.
const SILENCE_MS = 15_000; // Three of the server's heartbeats.
const RETRY_MS = 1000;

/** When a request last failed that may succeed if it is made again. */
export const lastFailure = { at: 0 };

class Problem extends Error {
  constructor(message, code, lasting = false) {
    super(message);
    this.code = code;
    this.lasting = lasting; // Asking again would get the same answer.
    this.at = Date.now();
    if (!lasting) lastFailure.at = this.at;
  }

  get isOutage() {
    return this.code === "offline" || this.code === "bus_unavailable";
  }
}

const unreachable = () =>
  new Problem("The web server cannot be reached. Check that `teambus web` is running.", "offline");

export const get = (path, params, signal) => exchange(path + query(params), {}, signal);

export const download = async (path, params) => (await send(path + query(params), {}, () => null)).blob();

export function post(path, body) {
  // Text that was cut in the middle of an emoji is not valid Unicode, and the server would refuse it.
  const text = JSON.stringify(body, (_, value) => (typeof value === "string" ? value.toWellFormed() : value));
  return exchange(path, { method: "POST", body: text, headers: { "Content-Type": "application/json" } });
}

/** Calls `read` now and then again and again, while the tab can be seen. `milliseconds` may be a function. */
export async function poll(signal, milliseconds, read) {
  while (!signal.aborted) {
    await read();
    await pause(typeof milliseconds === "function" ? milliseconds() : milliseconds);
  }
}

/**
 * Hands `take` each stored event once and in order, and live ones in between. Each connection begins with an `open`.
 * A hidden tab lets go of its stream, because a browser allows only six connections to one server.
 */
export async function follow(path, params, signal, take, fail) {
  let after;
  while (!signal.aborted) {
    const ending = new AbortController();
    const either = AbortSignal.any([signal, ending.signal]);
    document.addEventListener("visibilitychange", () => document.hidden && ending.abort(), { signal: either });
    try {
      const response = await send(path + query({ ...params, after }), {}, () => either);
      for await (const event of eventsIn(response, () => ending.abort())) {
        if (event.type === "end") return;
        if (!event.type) throw new Problem(event.error.message, event.error.code, event.error.type !== "server_error");
        after = event.cursor ?? after;
        take(event);
      }
    } catch (error) {
      if (error.lasting && !signal.aborted) return fail(error);
    } finally {
      ending.abort();
    }
    await pause(RETRY_MS);
  }
}

async function exchange(path, options, signal) {
  const limit = () =>
    AbortSignal.any([AbortSignal.timeout(options.body ? WRITE_MS : SILENCE_MS), ...(signal ? [signal] : [])]);
  const response = await send(path, options, limit);
  return response.json().catch(() => Promise.reject(unreachable()));
}

/** `limit` makes each attempt's signal, so that the time it takes a person to find the token does not count. */
async function send(path, options, limit) {
  for (;;) {
    const sent = token();
    const headers = { ...options.headers, ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(`api/${path}`, { ...options, headers, signal: limit() }).catch(() => null);
    if (response?.ok) return response;
    const error = (await response?.json().catch(() => null))?.error;
    if (!error?.message) throw unreachable(); // Or a proxy has answered in its place.
    if (response.status !== 401) throw new Problem(error.message, error.code, response.status < 500);
    await replaceToken(sent);
  }
}

async function* eventsIn(response, giveUp) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const watchdog = setTimeout(giveUp, SILENCE_MS);
    const { done, value } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

async function pause(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
