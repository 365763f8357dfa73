// One task in a chat, and a message that is not yet known to be one.

import { h } from "../dom.js";
import { count, dollars, duration } from "../format.js";
import { canSend, drop, send } from "../outbox.js";
import { arrivals } from "../remote.js";
import { moveOn } from "./controls.js";
import { isParsed } from "./markdown.js";
import { answerKey, outcome, request, requestOf } from "./outcome.js";
import { labelLinks, problemLine, taskLink } from "./pieces.js";
import { storyLine } from "./story.js";
import { rowOf, waitCard } from "./waits.js";

const NOT_IN_CHAT = new Set(["model_call", "function_call"]);

/** Changes whenever a task that has ended would be drawn differently. Null for one that must always be drawn. */
export function versionOf(task, controls, canRetry) {
  if (!task.result || task.waits.size) return null;
  return [task.version, controls.version, arrivals.count, canRetry, isParsed(answerKey(task), task.result.content)].join();
}

export function exchange(task, controls, { delay, canRetry }) {
  const { result } = task;
  const step = (event) => {
    if (event.type === "task_joined") return h("div.joined", { key: event.id }, request(event.content, event.attachments, { id: event.message_id }));
    return event.approval_id || event.question_id ? waitCard(rowOf(event, task), controls) : storyLine(event);
  };
  const steps = task.story.filter((event) => !NOT_IN_CHAT.has(event.type));
  return h(
    "article.exchange",
    { key: task.id, "data-version": versionOf(task, controls, canRetry) },
    requestOf(task),
    steps.length > 0 && h("div.steps", null, steps.map(step)),
    outcome(task, delay),
    h(
      "div.meta",
      null,
      result ? [canRetry && controls.retry(task.id), h("span", null, spent(task))] : controls.cancel(task.id),
      taskLink(task.id, "Details"),
      labelLinks(task.labels, "sessions"),
    ),
  );
}

function spent({ result: { usage }, submittedAt, finishedAt }) {
  const tokens = count(usage.input_tokens + usage.output_tokens, "token");
  return [duration(Math.max(finishedAt - submittedAt, 0)), tokens, usage.cost > 0 && dollars(usage.cost)].filter(Boolean).join(" · ");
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
