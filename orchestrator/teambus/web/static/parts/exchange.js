// The entries of a chat: a task, a message that is not yet known to be one, and what comes between tasks.

import { h } from "../dom.js";
import { count, dollars, duration } from "../format.js";
import { canSend, drop, send } from "../outbox.js";
import { moveOn } from "./controls.js";
import { files } from "./files.js";
import { outcome, reply, request, requestOf } from "./outcome.js";
import { labelLinks, problemLine, taskLink } from "./pieces.js";
import { storyLine } from "./story.js";
import { hasCard, waitCard } from "./waits.js";

/** The answer shows what an agent said, so a line for each reply would only be noise. */
function isInChat(event) {
  if (event.type === "model_call") return event.reason === "summary";
  return event.type !== "function_call" || event.reason === "interrupted";
}

export function exchange(task, controls, isCurrent) {
  const { result } = task;
  const step = (event) => {
    const wait = task.waitOf(event);
    if (event.type === "task_joined") return correction(event);
    if (wait?.kind === "signal" && !wait.verdict) return null; // Its card comes last.
    return wait && hasCard(wait) ? waitCard(wait, controls) : storyLine(event, task);
  };
  const steps = task.story.filter(isInChat).map(step).filter(Boolean);
  const canRetry = isCurrent && result && result.status !== "done";
  return h(
    "article.exchange",
    { key: task.id },
    requestOf(task),
    steps.length > 0 && h("div.steps", null, steps),
    outcome(task, controls, isCurrent && controls.pending.delay, !isCurrent),
    h(
      "div.meta",
      null,
      result ? [canRetry && controls.retry(task.id), h("span", null, spent(task))] : controls.cancel(task.id),
      taskLink(task.id, "Details"),
      labelLinks(task.labels, "sessions"),
    ),
  );
}

function correction({ id, content, attachments, message_id, at }) {
  const bubble = request(content, attachments, { id: message_id, at });
  return h("div.joined", { key: id }, bubble, h("p.hint", null, "Added to the request above"));
}

function spent({ result: { usage }, submittedAt, finishedAt }) {
  const tokens = usage.input_tokens + usage.output_tokens;
  const parts = [duration(Math.max(finishedAt - submittedAt, 0)), tokens > 0 && count(tokens, "token"), usage.cost > 0 && dollars(usage.cost)];
  return parts.filter(Boolean).join(" · ");
}

/** A note on the session, a message that it emitted, or one of those that it began with. */
export function otherEntry({ id, note, role, author, text, attachments, first_file, at }, team, session) {
  const source = { team, session, first: first_file, at };
  if (note) return h("div.exchange", { key: id }, h("p.note", null, note));
  if (role === "user") return h("div.exchange", { key: id }, request(text, attachments, source));
  return h("div.exchange", { key: id }, text && reply("answer", author, `${session} ${id}`, text), files(attachments, source));
}

export function unsentExchange(message) {
  const { id, text, attachments, problem } = message;
  const button = (label, act) => h("button", { onclick: (event) => event.detail > 1 || [act(message), moveOn()] }, label);
  const lostFiles = { message: "Its files were lost when the page was reloaded. Discard it, and write it again." };
  return h(
    "article.exchange.unsent",
    { key: id },
    request(text, attachments),
    problem && problemLine(canSend(message) ? problem : lostFiles),
    h("div.meta", null, problem ? [canSend(message) && button("Retry", send), button("Discard", drop)] : "Sending…"),
  );
}
