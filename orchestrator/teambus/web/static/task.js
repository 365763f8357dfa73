// One task, folded from its events.

/** The server's time, as near as we know it. Bars that are still growing end here. */
let skew = 0;
export const now = () => Date.now() / 1000 + skew;

export function connected(event, tasks) {
  skew = event.at - Date.now() / 1000;
  for (const task of tasks) task.forgetDrafts();
}

const NOTES = new Set(["transfer", "delegation", "member_response", "reasoning", "agent_changed"]);
const noDraft = () => ({ text: "", final: false });

export class Task {
  constructor(id) {
    this.id = id;
    this.team = this.session = this.message = this.attachments = this.labels = this.retryOf = this.result = null;
    this.submittedAt = this.acceptedAt = this.startedAt = this.finishedAt = null;
    /** When it is due, while it is scheduled, and what sent it, if no person did. */
    this.startAt = this.trigger = null;
    this.turns = new Map();
    /** Approvals, questions, sleeps and signals: the events that began them, which gain their `end` later. */
    this.waits = new Map();
    /** What has happened, in order. */
    this.story = [];
    /** Goes up with each event. */
    this.version = 0;
  }

  get status() {
    if (this.result) return this.result.status;
    if (this.openWaits.some((wait) => wait.approval_id)) return "awaiting_approval";
    if (this.openWaits.length) return "waiting";
    return this.startedAt ? "running" : this.startAt ? "scheduled" : "queued";
  }

  get openWaits() {
    return this.result ? [] : [...this.waits.values()].filter((wait) => !wait.end);
  }

  get openTurns() {
    return this.result ? [] : [...this.turns.values()].filter((turn) => !turn.end);
  }

  /** From its `task_accepted`, or from what is known of it before that. */
  describe({ content, attachments, labels, retry_of, submitted_at, start_at, trigger }) {
    [this.startAt, this.trigger] = [start_at, trigger];
    [this.message, this.attachments, this.labels, this.retryOf] = [content, attachments, labels, retry_of];
    this.submittedAt = submitted_at ?? this.submittedAt;
  }

  take(event) {
    [this.team, this.session] = [event.team, event.session_id];
    this.version++;
    if (NOTES.has(event.type)) this.story.push(event);
    switch (event.type) {
      case "task_accepted":
        [this.acceptedAt, this.submittedAt] = [event.at, this.submittedAt ?? event.at];
        return this.describe(event);
      case "task_due":
        this.submittedAt = event.at;
        return (this.startAt = null);
      case "task_started":
        return (this.startedAt = event.at);
      case "task_joined":
        return event.content != null && this.story.push(event);
      case "task_finished":
        return ([this.result, this.finishedAt] = [event.result, event.at]);
      case "turn_started": {
        const { turn: number, agent_name: agent, path = [], at: start } = event;
        // Live text is not stored, so the text of a turn that began before we connected lacks its beginning.
        const draft = noDraft();
        return this.turns.set(number, { number, agent, path, start, steps: [], losses: [], running: [], draft });
      }
      case "approval_requested":
      case "question_asked":
      case "sleep_started":
      case "signal_awaited":
        this.waits.set(waitKey(event), Object.assign(event, { said: this.#lastSaid(event) }));
        return this.story.push(event);
      case "approval_decided":
      case "question_answered":
      case "question_withdrawn":
      case "sleep_ended":
      case "signal_received":
      case "signal_withdrawn":
        return Object.assign(this.waits.get(waitKey(event)) ?? {}, { end: event });
    }
    if (this.turns.has(event.turn)) this.#takeOfTurn(this.turns.get(event.turn), event);
  }

  #takeOfTurn(turn, event) {
    switch (event.type) {
      case "turn_finished":
        turn.end = event.at;
        break;
      case "model_call":
      case "tool_call":
      case "function_call":
        if (event.type === "model_call") event.number = turn.steps.filter((step) => step.type === event.type).length;
        turn.steps.push(event);
        turn.running = turn.running.filter((call) => call.call_id !== event.call_id);
        this.#insert(event);
        break;
      case "recovery":
        [turn.running, turn.draft] = [[], noDraft()];
        turn.losses.push(event);
        this.story.push(event);
        break;
      case "text":
        turn.draft = { ...turn.draft, text: turn.draft.text + event.text, final: event.final };
        break;
      case "text_reset":
        turn.draft = noDraft();
        break;
      case "tool_started":
      case "tool_progress": {
        turn.draft = noDraft(); // The text so far is not going to be the answer.
        const known = turn.running.find((call) => call.call_id === event.call_id);
        const done = turn.steps.some((step) => step.call_id && step.call_id === event.call_id);
        if (known) known.text = event.text;
        else if (!done) turn.running.push(event);
        break;
      }
    }
  }

  /** A stored turn tells of its takeover before its steps, of which some came earlier. */
  #insert(step) {
    const later = this.story.findIndex((each) => each.type === "recovery" && each.turn === step.turn && each.at > step.at);
    this.story.splice(later < 0 ? this.story.length : later, 0, step);
  }

  #lastSaid({ agent_name }) {
    return this.story.findLast((event) => event.type === "model_call" && event.agent_name === agent_name)?.content;
  }

  forgetDrafts() {
    for (const turn of this.openTurns) turn.draft = noDraft();
  }
}

const waitKey = (event) => event.approval_id ?? event.question_id ?? JSON.stringify([event.path, event.tool, event.type.split("_")[0]]);
