// Events in words.

import { h } from "../dom.js";
import { clip, count, date, dollars, duration, placed, readable, tokens } from "../format.js";
import { modelCall } from "./call.js";
import { files } from "./files.js";
import { named } from "./pieces.js";

const code = (text) => h("code", null, text);
const UNUSED_REPLY = {
  empty: "its reply was empty",
  unrouted: "its reply chose no member",
  invalid: "its reply did not fit the output type",
  abandoned: "the call was given up",
};

/**
 * An event's tone and its sentence, or null for one that is not worth a line.
 * `wait` is the server's view of the wait that the event began. Without it, nothing is said of how that stands now.
 */
export function told(event, wait) {
  const who = (name) => h("strong", null, named(placed(name, event.path)));
  const agent = who(event.agent_name);
  const inStep = event.tool && [", in the step ", code(event.tool)];
  switch (event.type) {
    case "transfer":
      return ["move", [who(event.from_agent), " transferred to ", who(event.to_agent)]];
    case "delegation":
      return ["move", [who(event.from_agent), " delegated to ", who(event.to_agent), inStep]];
    case "agent_changed":
      return ["move", ["The session moved from ", who(event.from_agent), " to ", who(event.to_agent)]];
    case "member_response":
      if (event.error?.code === "interrupted") return ["wait", [agent, " was stopped"]];
      return event.error ? ["failed", [agent, " failed"]] : ["move", [agent, " answered its leader"]];
    case "reasoning":
      return ["model", [agent, " planned a step"]];
    case "task_joined":
      return ["move", ["A message joined the task"]];
    case "model_call":
      if (event.reason === "summary")
        return [event.failed ? "failed" : "model", [agent, event.failed ? " could not summarise" : " summarised", " earlier tasks"]];
      return ["model", [agent, " asked ", code(event.model || "its model"), event.reason && `, and ${UNUSED_REPLY[event.reason]}`]];
    case "tool_call":
      return ofCall(event, agent, code(event.tool));
    case "function_call":
      return ofCall(event, agent, "its function");
    case "recovery":
      return ["lost", [agent, ` recovered from ${event.count > 1 ? `${event.count} crashes` : "a crash"}`]];
    case "approval_requested":
      return ["wait", [agent, " asked to run ", code(event.tool), ending(wait)]];
    case "question_asked":
      return ["wait", [agent, " asked a question", inStep, ending(wait)]];
    case "answer_refused":
      return ["failed", ["An answer to ", agent, " was refused"]];
    case "sleep_started":
      return ["wait", ["The workflow ", verb(wait, "began to sleep", "sleeps", "slept"), " at ", code(event.tool), ending(wait)]];
    case "signal_awaited":
      return ["wait", ["The workflow ", verb(wait, "began to wait", "waits", "waited"), " for the signal ", code(event.tool), ending(wait)]];
    case "signal_accepted":
      return ["move", ["The signal ", code(event.tool), " came"]];
    case "clean_up_started":
      return ["wait", ["The workflow was stopped, and began to clean up"]];
    case "task_finished": {
      const { status, error, warnings } = event.result;
      const warned = warnings?.length > 0 && `, with ${count(warnings.length, "warning")}`;
      const how = { done: "is done", failed: `failed (${error?.code})`, cancelled: "was cancelled" }[status];
      return [status === "failed" ? "failed" : warned ? "wait" : status === "done" ? "tool" : "move", [`A task ${how}`, warned]];
    }
    default:
      return null;
  }
}

/** A call that was cut off, or that was never allowed, has not failed. */
function ofCall(event, agent, what) {
  if (event.reason === "interrupted") return ["wait", [agent, " was cut off in ", what, ", which may have taken effect"]];
  if (event.reason === "timed_out") return ["wait", [agent, " gave up waiting for ", what, ", which may have taken effect"]];
  if (event.reason === "denied") return ["move", [agent, " did not run ", what, ", since it was not approved"]];
  if (event.failed) return ["failed", [agent, " ran ", what, ", which failed"]];
  return [event.type === "tool_call" ? "tool" : "code", [agent, " ran ", what]];
}

function verb(wait, unknown, open, ended) {
  if (!wait) return unknown;
  return wait.verdict ? ended : open;
}

function ending(wait) {
  const verdict = wait?.verdict;
  if (!verdict) return null;
  if (verdict.withdrawn) return wait.kind === "sleep" || wait.kind === "signal" ? ", and was stopped" : ": withdrawn";
  if (wait.kind === "question") return ": answered";
  if (wait.kind === "approval") return verdict.expired ? ": expired" : verdict.approved ? ": approved" : ": denied";
  return null;
}

/** How long a step took. For one that was cut off, nobody knows. */
export const secondsOf = (event) => (event.reason === "interrupted" ? null : event.seconds);

/** A line that opens to show the event's text and arguments, if it has any. */
export function storyLine(event, task) {
  if (event.type === "turn_finished") return failedCall(event, task);
  const wait = task.waitOf(event);
  const [tone, sentence] = told(event, wait);
  const { usage } = event;
  const seconds = wait?.ended_at ? wait.ended_at - wait.began_at : secondsOf(event);
  const cost = [usage && tokens(usage), usage?.cost > 0 && dollars(usage.cost), seconds != null && duration(seconds)];
  const line = lineOf(tone, sentence, cost.filter(Boolean).join(" · "));
  if (event.type === "model_call" && event.reason !== "summary")
    return modelCall({ id: event.task_id, turn: event.turn, number: event.number }, event.id, h("summary.line", null, line));
  const details = detailsOf(event, wait).filter(([, text]) => text);
  if (!details.length) return h("div.step", { key: event.id }, h("p.line", { tabindex: -1 }, line));
  const body = details.map(([title, text]) => [h("dt", null, title), h("dd", null, h("pre", { tabindex: 0 }, clip(text)))]);
  return [
    h("details.step", { key: event.id }, h("summary.line", null, line), h("dl", null, body)),
    files(event.attachments, { id: event.message_id ?? event.task_id, call: event.call_id, at: event.at }),
  ];
}

function lineOf(tone, sentence, cost) {
  return [h("i.mark", { class: tone }), h("span.what", null, sentence), h("span.cost", null, cost)];
}

function detailsOf(event, wait) {
  const verdict = wait?.verdict ?? {};
  const content = { tool_call: event.failed ? "Outcome" : "Result", delegation: "Request", signal_accepted: "Value", model_call: "Summary" };
  return [
    ["Arguments", event.arguments_text && readable(event.arguments_text)],
    ["Changed to", verdict.arguments_text && readable(verdict.arguments_text)],
    [content[event.type] ?? "Text", event.content],
    ["Error", event.error?.message],
    ["Until", wait?.kind === "sleep" && date(wait.until)],
    ["Answer", verdict.answer],
    ["Decided by", verdict.by],
    ["Reason", wait?.kind === "approval" && verdict.reason],
    ["Recovery", event.count && `The turn was taken over ${count(event.count, "time")}, from its last stored step.`],
  ];
}

/** Whoever's call it was, and whatever became of the task, it opens to what the model was sent. */
function failedCall(event, task) {
  if (!task.view?.failed_model_calls.includes(event.turn)) return null;
  const sentence = [h("strong", null, named(placed(event.agent_name, event.path))), " asked its model, and got no reply"];
  return modelCall({ id: event.task_id, turn: event.turn }, event.id, h("summary.line", null, lineOf("failed", sentence)));
}
