// One task, folded from its events.

import { Places } from "./places.js";

/** The server's time, as near as we know it. Bars that are still growing end here. */
let skew = 0;
let connectedAt = 0;
export const now = () => Date.now() / 1000 + skew;

export function connected(event, tasks) {
  connectedAt = event.at;
  skew = event.at - Date.now() / 1000;
  for (const task of tasks) task.forgetDrafts();
}

const STEPS = new Set(["model_call", "tool_call", "function_call"]);
const NOTES = new Set(["transfer", "delegation", "member_response", "reasoning", "agent_changed"]);

export class Task {
  constructor(id) {
    this.id = id;
    this.team = this.session = this.message = this.result = this.waiting = null;
    this.acceptedAt = this.startedAt = this.finishedAt = null;
    this.turns = new Map();
    this.approvals = new Map();
    this.places = new Places();
    /** What has happened, in order: stored events, of which approvals gain their `decision` later. */
    this.story = [];
  }

  get status() {
    if (this.result) return this.result.status;
    if (this.pending.length) return "awaiting_approval";
    return this.startedAt ? "running" : "queued";
  }

  get pending() {
    return this.result ? [] : [...this.approvals.values()].filter((approval) => !approval.decision);
  }

  get openTurns() {
    return this.result ? [] : [...this.turns.values()].filter((turn) => !turn.end);
  }

  take(event) {
    const turn = this.turns.get(event.turn);
    [this.team, this.session] = [event.team, event.session_id];
    this.waiting = event.type === "waiting" ? event.reason : null;
    this.places.take(event);
    if (STEPS.has(event.type)) turn?.steps.push(event);
    if (STEPS.has(event.type) || NOTES.has(event.type)) this.story.push(event);
    switch (event.type) {
      case "task_accepted":
        [this.message, this.acceptedAt] = [event.content, event.at];
        break;
      case "task_started":
        this.startedAt = event.at;
        break;
      case "task_finished":
        [this.result, this.finishedAt] = [event.result, event.at];
        break;
      case "turn_started": {
        // Live text is not stored, so the text of a turn that began before we connected lacks its beginning.
        const draft = { text: "", final: false, partial: event.at < connectedAt };
        this.turns.set(event.turn, {
          agent: event.agent_name,
          place: this.places.of(event),
          start: event.at,
          steps: [],
          running: [],
          draft,
        });
        break;
      }
      case "turn_finished":
        if (turn) turn.end = event.at;
        if (turn?.recovery) this.#placeRecovery(turn);
        break;
      case "recovery":
        if (turn) turn.recovery = event;
        this.story.push(event);
        break;
      case "approval_requested":
        this.approvals.set(event.approval_id, event);
        this.story.push(event);
        break;
      case "approval_decided":
        if (this.approvals.has(event.approval_id)) this.approvals.get(event.approval_id).decision = event;
        break;
      case "text":
        if (!turn) break;
        turn.running = [];
        turn.draft = { ...turn.draft, text: turn.draft.text + event.text, final: event.final };
        break;
      case "tool_started":
      case "text_reset":
        if (!turn) break;
        // Either way, the text so far is not going to be the answer.
        turn.draft = { text: "", final: false, partial: false };
        if (event.tool && !turn.running.some((call) => call.call_id === event.call_id)) turn.running.push(event);
        break;
    }
  }

  /** The step that a crash cut short is not stored, so the crash is in the turn's longest stretch without one. */
  #placeRecovery(turn) {
    const steps = turn.steps.filter((step) => step.at).sort((a, b) => a.at - b.at);
    let [reached, gap] = [turn.start, { from: turn.start, to: turn.start }];
    for (const step of [...steps, { at: turn.end, seconds: 0 }]) {
      if (step.at - reached > gap.to - gap.from) gap = { from: reached, to: step.at, before: step };
      reached = Math.max(reached, step.at + step.seconds);
    }
    turn.lost = { from: gap.from, to: gap.to };
    this.story.splice(this.story.indexOf(turn.recovery), 1);
    const index = this.story.indexOf(gap.before);
    this.story.splice(index < 0 ? this.story.length : index, 0, turn.recovery);
  }

  forgetDrafts() {
    for (const turn of this.openTurns) turn.draft = { text: "", final: false, partial: true };
  }
}
