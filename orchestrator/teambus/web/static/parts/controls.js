// What a person can do to a task, and what has come of it. Nothing is said to be done until the server has stored it.

import { get, poll, post } from "../api.js";
import { announce, h } from "../dom.js";
import { problemLine } from "./pieces.js";

const PENDING_MS = 1000;
const NOTHING_PENDING = { tasks: [], verdicts: {}, cancels: [], signals: [], delay: null };

export class Controls {
  #asked = new Map();
  #redraw;
  /** Commands that are stored and that no coordinator has taken, and why the session's next task stands still. */
  pending = NOTHING_PENDING;
  /** Goes up with each change. */
  version = 0;

  constructor(redraw) {
    this.#redraw = redraw;
  }

  /** `where()` gives the team and the session, whenever there is something to ask about. */
  watch(signal, where) {
    poll(signal, PENDING_MS, async () => {
      const params = where();
      if (params) this.pending = await get("session/pending", params, signal).catch(() => this.pending);
      if (params) this.#redraw();
    });
  }

  /** `{ busy }`, `{ stored }` with the server's reply, `{ problem }`, or `{}`. */
  stateOf(key) {
    return this.#asked.get(key) ?? {};
  }

  set(key, state) {
    this.#asked.set(key, state);
    this.changed();
  }

  changed() {
    this.version++;
    this.#redraw();
  }

  /** For a session that was erased. */
  forgetPending() {
    this.pending = NOTHING_PENDING;
    this.#asked.clear();
  }

  /** Gives the server's reply, if it stored the command. */
  async ask(key, path, body, done) {
    if (this.stateOf(key).busy || this.stateOf(key).stored) return null;
    this.set(key, { busy: true });
    try {
      this.set(key, { stored: await post(path, body) });
      announce(done);
    } catch (problem) {
      this.set(key, { problem });
    }
    return this.stateOf(key).stored;
  }

  cancel(taskId) {
    const key = `cancel ${taskId}`;
    const { busy, stored, problem } = this.stateOf(key);
    const isAsked = busy || stored || this.pending.cancels.includes(taskId);
    const onclick = async (event) => {
      if (isAsked || event.detail > 1) return; // A second click could land on the next task's button.
      await this.ask(key, "cancel", { task_id: taskId }, "The cancellation is stored.");
      moveOn();
    };
    const button = h("button.cancel", { onclick, "aria-disabled": isAsked && "true" }, isAsked ? "Cancelling…" : "Cancel");
    return [button, problemLine(problem)];
  }

  retry(taskId, then = moveOn) {
    const key = `retry ${taskId}`;
    const { busy, stored, problem } = this.stateOf(key);
    const onclick = async (event) => {
      if (event.detail > 1) return;
      const again = stored ?? (await this.ask(key, "retry", { task_id: taskId }, "It goes on as a new task."));
      if (again) then(again.task_id);
    };
    const title = "Go on from where it stopped. No finished tool call is repeated.";
    return [h("button.retry", { onclick, title, "aria-disabled": busy && "true" }, "Retry"), problemLine(problem)];
  }
}

/** The button that was pressed has gone, and the keyboard's place with it. A phone's keyboard is not called up. */
export function moveOn() {
  const field = matchMedia("(pointer: fine)").matches && document.querySelector(".composer textarea");
  (field || document.querySelector("main")).focus({ preventScroll: true });
}
