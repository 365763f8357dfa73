// One session: its tasks in order, and what came between them.

import { connected, Task } from "./task.js";

const NOTES = {
  session_begun: () => "The messages above came from an earlier conversation.",
  agent_changed: (event) => `The session moved from ${event.from_agent} to ${event.to_agent}.`,
  agent_ref_changed: (event) => `${event.to_agent} now does the work of ${event.from_agent}.`,
  ban: () => "The session was banned.",
  unban: () => "The ban was lifted.",
  session_deleted: () => "The session was deleted. A new message starts it afresh.",
};

export class Conversation {
  #heard = [];
  #tasks = new Map();
  /** What is stored and has no event yet. It stays last, since older entries may still be on their way. */
  #sent = new Map();
  #joined = new Set();
  /** Whose it is, if it is a user's. */
  user = null;
  /** When it was given a past, if it was. */
  begunAt = null;

  /** Tasks, and between them `{ id, note }` and `{ id, author, text }`. */
  get entries() {
    return [...this.#heard, ...this.#sent.values()];
  }

  /** The task that the team is on, or else the last that is not for later. */
  get current() {
    const tasks = [...this.#tasks.values(), ...this.#sent.values()].filter((task) => task.status !== "scheduled");
    return tasks.find((task) => !task.result) ?? tasks.at(-1);
  }

  has(id) {
    return this.#tasks.has(id) || this.#sent.has(id) || this.#joined.has(id);
  }

  /** A task that is stored. With no coordinator up, there is no event of it yet. */
  stored(about) {
    if (this.has(about.task_id)) return;
    const task = new Task(about.task_id);
    task.describe(about);
    this.#sent.set(task.id, task);
  }

  #task(id) {
    if (!this.#tasks.has(id)) {
      this.#tasks.set(id, this.#sent.get(id) ?? new Task(id));
      this.#sent.delete(id);
      this.#heard.push(this.#tasks.get(id));
    }
    return this.#tasks.get(id);
  }

  /** The message is shown among the steps of the task that it has joined. */
  #join(id) {
    this.#heard = this.#heard.filter((entry) => entry !== this.#tasks.get(id));
    this.#tasks.delete(id);
    this.#sent.delete(id);
    this.#joined.add(id);
  }

  /** A scheduled task takes its place in the conversation when its time comes. */
  #moveToEnd(id) {
    const task = this.#task(id);
    this.#heard = [...this.#heard.filter((entry) => entry !== task), task];
    this.#tasks.delete(id);
    this.#tasks.set(id, task);
  }

  take(event) {
    if (event.type === "open") return connected(event, this.#tasks.values());
    if (event.type === "session_deleted") this.#clear();
    else this.user ??= event.user_id;
    if (event.type === "session_begun") this.begunAt = event.at;
    if (event.type === "task_joined") this.#join(event.message_id);
    if (event.type === "task_due") this.#moveToEnd(event.task_id);
    const id = `event ${event.id}`;
    if (event.task_id !== null) this.#task(event.task_id).take(event);
    else if (event.type === "emit") this.#heard.push({ id, author: event.agent_name, text: event.content });
    else if (event.type in NOTES) this.#heard.push({ id, note: NOTES[event.type](event) });
  }

  #clear() {
    this.#heard = [];
    for (const kept of [this.#tasks, this.#sent, this.#joined]) kept.clear();
    this.user = this.begunAt = null;
  }
}
