// One session, folded from its events.

import { connected, Task } from "./task.js";

const NOTES = {
  agent_changed: (event) => `The session moved from ${event.from_agent} to ${event.to_agent}.`,
  agent_ref_changed: (event) => `${event.to_agent} now does the work of ${event.from_agent}.`,
  ban: () => "The session was banned.",
  unban: () => "The ban was lifted.",
  session_deleted: () => "The session was deleted. A new message starts it afresh.",
};

export class Conversation {
  /** Tasks, and between them `{ id, note }` and `{ id, author, text }`. */
  entries = [];
  tasks = new Map();

  /** The task that the team is on, or else the last. */
  get current() {
    const tasks = [...this.tasks.values()];
    return tasks.find((task) => !task.result) ?? tasks.at(-1);
  }

  task(id) {
    if (!this.tasks.has(id)) {
      this.tasks.set(id, new Task(id));
      this.entries.push(this.tasks.get(id));
    }
    return this.tasks.get(id);
  }

  take(event) {
    if (event.type === "open") return connected(event, this.tasks.values());
    if (event.type === "session_deleted") [this.entries, this.tasks] = [[], new Map()];
    if (event.task_id !== null) this.task(event.task_id).take(event);
    else if (event.type === "emit") this.entries.push({ id: event.id, author: event.agent_name, text: event.content });
    else if (event.type in NOTES) this.entries.push({ id: event.id, note: NOTES[event.type](event) });
  }
}
