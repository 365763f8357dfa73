// Where a task stands: its answer and what went wrong, or else the text and the tools under way.

import { h } from "../dom.js";
import { clip, date, placed } from "../format.js";
import { modelCall } from "./call.js";
import { files } from "./files.js";
import { markdown } from "./markdown.js";
import { named, taskLink, withCode } from "./pieces.js";

const WARNINGS = {
  tool_failed: "Something failed. ",
  outcome_unknown: "Outcome unknown. ",
  cut_off: "Cut off. ",
  not_run: "Not run. ",
  not_stored: "Not stored. ",
  file_not_read: "File not read. ",
  history_dropped: "History left out. ",
};

/** A user's own text stays as it was typed. */
export function request(text, attachments, source) {
  return h("div.bubble.request", null, text && h("p.text", { dir: "auto" }, clip(text)), files(attachments, source));
}

/** `key` tells this text from all others on the page. */
export function reply(kind, author, key, text) {
  return h("div.bubble", { class: kind }, author && h("p.author", null, named(author)), markdown(key, text));
}

export function requestOf(task) {
  if (task.retryOf) return h("p.note", null, "A retry of ", taskLink(task.retryOf, "an earlier task"));
  const sender = task.trigger === "ctx.submit" ? "an earlier task" : ["the trigger ", named(task.trigger ?? "")];
  return [
    task.trigger && h("p.note", null, "Sent by ", sender, ", not by a person"),
    task.message != null && request(task.message, task.attachments, task.acceptedAt && { id: task.id }),
  ];
}

/** An answer takes the place of its draft, whose tree can stand in until its own has come. */
export const answerKey = (task, turn = [...task.turns.keys()].at(-1)) => `${task.id} ${turn}`;

/** `delay` is why it stands still, if it does. */
export function outcome(task, delay) {
  if (task.result) return ending(task);
  if (task.startAt) return h("p.muted", null, "Scheduled for ", date(task.startAt), ".");
  const sleeps = task.openWaits.filter((wait) => wait.type === "sleep_started");
  const signals = task.openWaits.filter((wait) => wait.type === "signal_awaited");
  const held = delay ? `Waiting for ${delay}.` : !task.startedAt && "Queued.";
  return [
    task.openTurns.map((turn) => underWay(task, turn, held)),
    sleeps.map((sleep) => h("p.muted", null, "Sleeping until ", date(sleep.until), ".")),
    signals.map((signal) => h("p.muted", null, `Waiting for the signal “${signal.tool}”.`)),
    held && h("p.held", null, withCode(held)),
  ];
}

function ending(task) {
  const { status, content, output, agent_name, error, warnings = [] } = task.result;
  const typed = () => h("div.bubble.answer", null, h("p.author", null, named(agent_name)), h("pre.text", { tabindex: 0 }, clip(content)));
  const said = () => reply(status === "done" ? "answer" : "aside", agent_name, answerKey(task), content);
  return [
    content && (output !== null && typeof output === "object" ? typed() : said()),
    error && h("p.problem", null, h("strong", null, `Failed (${error.code}). `), withCode(clip(error.message))),
    error?.message.startsWith("The model of") &&
      modelCall({ id: task.id }, "failed", h("summary.line", null, h("span.what", null, "What the model was sent"))),
    status === "cancelled" && h("p.muted", null, "This task was cancelled."),
    warnings.map(({ code, message }) => h("p.held.warning", null, h("strong", null, WARNINGS[code]), message)),
  ];
}

function underWay(task, { number, agent, path, draft, running }, held) {
  const name = placed(agent, path);
  if (draft.text) return reply(`draft ${draft.final ? "" : "aside"}`, name, answerKey(task, number), draft.text);
  const tools = running.map((call) => call.tool).filter(Boolean);
  const progress = running.map((call) => call.text).filter(Boolean);
  const doing = [
    tools.length ? [" is running ", h("code", null, tools.join(", "))] : " is working",
    progress.length > 0 && [": ", named(clip(progress.join("; "), 300))],
  ];
  return !held && h("p.working", null, h("span.dot.busy"), h("span", null, h("strong", null, named(name)), doing));
}
