// Where a task stands: its answer and what went wrong, or else the text and the tools under way.

import { h } from "../dom.js";
import { clip, date, duration, placed } from "../format.js";
import { now } from "../task.js";
import { files } from "./files.js";
import { markdown } from "./markdown.js";
import { named, taskLink, WARNINGS, withCode } from "./pieces.js";
import { waitCard } from "./waits.js";

/** A user's own text stays as it was typed. */
export function request(text, attachments, source) {
  return h("div.bubble.request", null, text && h("p.text", { dir: "auto" }, clip(text)), files(attachments, source));
}

/** `key` tells this text from all others on the page. */
export function reply(kind, author, key, text, options) {
  return h("div.bubble", { class: kind }, author && h("p.author", null, named(author)), markdown(key, text, options));
}

export function requestOf(task) {
  const sender = task.trigger === "ctx.submit" ? "an earlier task" : ["the trigger ", named(task.trigger ?? "")];
  return [
    task.retryOf && h("p.note", { key: "retry" }, "A retry of ", taskLink(task.retryOf, "an earlier task")),
    task.trigger && h("p.note", { key: "trigger" }, "Sent by ", sender, ", not by a person"),
    task.message != null && request(task.message, task.attachments, task.acceptedAt && { id: task.id, at: task.acceptedAt }),
  ];
}

/** An answer takes the place of its draft, whose tree can stand in until its own has come. */
const answerKey = (task, turn = [...task.turns.keys()].at(-1)) => `${task.id} ${turn}`;

/** `delay` is why it stands still, if it does. */
export function outcome(task, controls, delay, isBehindAnother = false) {
  if (task.result) return ending(task);
  if (task.status === "scheduled") return h("p.muted.standing", null, "Scheduled for ", whenDue(task.view.start_at));
  const isQueued = task.status === "queued" && !task.startedAt;
  const held = delay ? `Waiting for ${delay}.` : isQueued && (isBehindAnother ? "Stored. It waits for the work above." : "Queued.");
  const waitsOfKind = (kind) => task.openWaits.filter((wait) => wait.kind === kind);
  return [
    task.openTurns.map((turn) => underWay(task, turn, held)),
    waitsOfKind("sleep").map((sleep) => h("p.muted.standing", null, "Sleeping until ", whenDue(sleep.until))),
    waitsOfKind("signal").map((signal) => waitCard({ ...signal, task_id: task.id }, controls)),
    held && h("p.held", null, withCode(held)),
  ];
}

const whenDue = (at) => `${date(at)}${at - now() >= 1 ? `, in ${duration(Math.floor(at - now()))}` : ""}.`;

function ending(task) {
  const { status, content, output, agent_name, error, warnings = [] } = task.result;
  const typed = () => h("div.bubble.answer", null, h("p.author", null, named(agent_name)), h("pre.text", { tabindex: 0 }, clip(content)));
  const said = () => reply(status === "done" ? "answer" : "aside", agent_name, answerKey(task), content);
  return [
    content && (output !== null && typeof output === "object" ? typed() : said()),
    error && h("p.problem", null, h("strong", null, `Failed (${error.code}). `), withCode(clip(error.message))),
    status === "cancelled" && h("p.muted", null, "This task was cancelled."),
    warnings.map(({ code, message }) => h("p.held.warning", null, h("strong", null, `${WARNINGS[code] ?? code}. `), withCode(message))),
  ];
}

function underWay(task, { number, agent, path, draft, running }, held) {
  const name = placed(agent, path);
  if (draft.text) return reply(`draft ${draft.final ? "" : "aside"}`, name, answerKey(task, number), draft.text, { isGrowing: true });
  const tools = running.map((call) => call.tool).filter(Boolean);
  const progress = running.map((call) => call.text).filter(Boolean);
  const doing = [
    tools.length ? [" is running ", h("code", null, tools.join(", "))] : " is working",
    progress.length > 0 && [": ", named(clip(progress.join("; "), 300))],
  ];
  return !held && h("p.working", null, h("span.dot.busy"), h("span", null, h("strong", null, named(name)), doing));
}
