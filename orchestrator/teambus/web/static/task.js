// One task. Its status and its waits are the server's view of it. Its events add the story of how it got there.

/** The server's time, as near as we know it. Bars that are still growing end here. */
let skew = 0;
export const now = () => Date.now() / 1000 + skew;

export function connected(event, tasks) {
  skew = event.at - Date.now() / 1000;
  for (const task of tasks) task.forgetWhatWasLive();
}

const TOLD = new Set([
  ...["transfer", "delegation", "member_response", "reasoning", "agent_changed", "clean_up_started"],
  ...["approval_requested", "question_asked", "sleep_started", "signal_awaited", "signal_accepted"],
]);
const noDraft = () => ({ text: "", final: false });

export class Task {
  /** The latest that the server sent. Null until a coordinator has accepted the task, or while its past is read. */
  view = null;
  message = null;
  attachments = null;
  labels = null;
  retryOf = null;
  /** What sent it, if no person did. */
  trigger = null;
  result = null;
  submittedAt = null;
  acceptedAt = null;
  startedAt = null;
  finishedAt = null;
  turns = new Map();
  /** What has happened, in order. */
  story = [];
  /** Goes up with each change. */
  version = 0;

  constructor(id) {
    this.id = id;
  }

  get status() {
    return this.view?.status ?? "queued";
  }

  /** Its approvals, questions, sleeps and signals. One that has ended has a `verdict`. */
  get waits() {
    return this.view?.waits ?? [];
  }

  get openWaits() {
    return this.waits.filter((wait) => !wait.verdict);
  }

  get openTurns() {
    return this.result ? [] : [...this.turns.values()].filter((turn) => !turn.end);
  }

  /** The wait that this event began, if it began one. */
  waitOf(event) {
    const id = event.approval_id ?? event.question_id ?? event.wait_id;
    if (!id) return undefined;
    const namesakes = this.waits.filter((wait) => wait.id === id); // One that was withdrawn can begin again.
    return namesakes.findLast((wait) => wait.began_at <= event.at) ?? namesakes[0];
  }

  /** From its `task_accepted`, or from what is known of it before that. */
  describe({ content, attachments, labels, retry_of, submitted_at, trigger }) {
    Object.assign(this, { message: content, attachments, labels, retryOf: retry_of, trigger });
    this.submittedAt = submitted_at ?? this.submittedAt;
  }

  take(event) {
    this.version++;
    if (TOLD.has(event.type)) this.story.push(event);
    switch (event.type) {
      case "view":
        this.view = event;
        this.submittedAt ??= event.submitted_at;
        break;
      case "task_accepted":
        this.acceptedAt = event.at;
        this.submittedAt ??= event.at;
        this.describe(event);
        break;
      case "task_due":
        this.submittedAt = event.at;
        break;
      case "task_started":
        this.startedAt = event.at;
        break;
      case "task_joined":
        if (event.content != null) this.story.push(event);
        break;
      case "task_finished":
        this.result = event.result;
        this.finishedAt = event.at;
        break;
      case "turn_started": {
        const { turn: number, agent_name: agent, path = [], at: start } = event;
        this.turns.set(number, { number, agent, path, start, steps: [], losses: [], running: [], draft: noDraft() });
        break;
      }
      default:
        if (this.turns.has(event.turn)) this.#takeOfTurn(this.turns.get(event.turn), event);
    }
  }

  #takeOfTurn(turn, event) {
    switch (event.type) {
      case "turn_finished":
        turn.end = event.at;
        this.story.push(event); // It gets a line only if the turn ended in a model call that failed.
        break;
      case "model_call":
      case "tool_call":
      case "function_call":
        if (event.type === "model_call") event.number = turn.steps.filter((step) => step.type === event.type).length;
        if (event.type === "tool_call") turn.draft = noDraft();
        turn.steps.push(event);
        turn.running = turn.running.filter((call) => call.call_id !== event.call_id);
        this.#insert(event);
        break;
      case "recovery":
        turn.running = [];
        turn.draft = noDraft();
        turn.losses.push(event);
        this.story.push(event);
        break;
      case "text":
        turn.draft = { text: turn.draft.text + event.text, final: event.final };
        break;
      case "text_reset":
        turn.draft = noDraft();
        break;
      case "tool_started":
      case "tool_progress": {
        turn.draft = noDraft(); // The text so far is not going to be the answer.
        const known = turn.running.find((call) => call.call_id === event.call_id);
        const done = turn.steps.some((step) => step.call_id && step.call_id === event.call_id);
        if (known) known.text = event.text ?? known.text;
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

  /** Each new connection is told the text so far again, from its beginning. */
  forgetWhatWasLive() {
    for (const turn of this.openTurns) turn.draft = noDraft();
  }
}
