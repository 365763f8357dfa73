// Events in words.

import { h } from "../dom.js";
import { clip, count, dollars, duration, placed, readable, tokens } from "../format.js";
import { modelCall } from "./call.js";
import { files } from "./files.js";
import { named } from "./pieces.js";

const code = (text) => h("code", null, text);

/** An event's tone and its sentence, or null for one that is not worth a line. */
export function told(event) {
  const who = (name) => h("strong", null, named(placed(name, event.path)));
  const agent = who(event.agent_name);
  switch (event.type) {
    case "transfer":
      return ["move", [who(event.from_agent), " transferred to ", who(event.to_agent)]];
    case "delegation":
      return ["move", [who(event.from_agent), " delegated to ", who(event.to_agent)]];
    case "agent_changed":
      return ["move", ["The session moved from ", who(event.from_agent), " to ", who(event.to_agent)]];
    case "member_response":
      return event.error ? ["failed", [agent, " failed"]] : ["move", [agent, " answered its leader"]];
    case "reasoning":
      return ["model", [agent, " planned a step"]];
    case "task_joined":
      return ["move", ["A message joined the task"]];
    case "model_call":
      if (event.reason === "summary")
        return [event.failed ? "failed" : "model", [agent, event.failed ? " could not summarise" : " summarised", " earlier tasks"]];
      return [
        "model",
        [agent, " asked ", code(event.model || "its model"), event.reason && ` (reply refused: ${event.reason})`],
      ];
    case "tool_call":
      if (event.reason === "interrupted")
        return ["wait", [agent, " was cut off in ", code(event.tool), ", which may have taken effect"]];
      return [event.failed ? "failed" : "tool", [agent, event.failed ? " failed to run " : " ran ", code(event.tool)]];
    case "function_call":
      return [event.failed ? "failed" : "code", [agent, event.failed ? " failed" : " ran its function"]];
    case "recovery":
      return ["lost", [agent, ` recovered from ${event.count > 1 ? `${event.count} crashes` : "a crash"}`]];
    case "approval_requested": {
      const verdict = event.end && (event.end.withdrawn ? ": withdrawn" : event.end.approved ? ": approved" : ": denied");
      return ["wait", [agent, " asked to run ", code(event.tool), verdict]];
    }
    case "question_asked":
      return ["wait", [agent, " asked a question", event.end && (event.end.content ? ": answered" : ": withdrawn")]];
    case "sleep_started":
      return ["wait", ["The workflow ", event.end ? "slept at " : "sleeps at ", code(event.tool)]];
    case "signal_awaited":
      return ["wait", ["The workflow ", event.end ? "waited for the signal " : "waits for the signal ", code(event.tool)]];
    case "task_finished": {
      const { status, error, warnings } = event.result;
      if (status === "done" && warnings?.length) return ["wait", [`A task is done, with ${count(warnings.length, "warning")}`]];
      const ending = { done: "is done", failed: `failed (${error?.code})`, cancelled: "was cancelled" }[status];
      return [status === "failed" ? "failed" : status === "done" ? "tool" : "move", [`A task ${ending}`]];
    }
    default:
      return null;
  }
}

/** A line that opens to show the event's text and arguments, if it has any. */
export function storyLine(event) {
  const [tone, sentence] = told(event);
  const { usage, seconds, end } = event;
  const cost = [usage && tokens(usage), usage?.cost > 0 && dollars(usage.cost), seconds != null && duration(seconds)];
  const line = [
    h("i.mark", { class: tone }),
    h("span.what", null, sentence),
    h("span.cost", null, cost.filter(Boolean).join(" · ")),
  ];
  if (event.type === "model_call")
    return modelCall({ id: event.task_id, turn: event.turn, number: event.number }, event.id, h("summary.line", null, line));
  const details = [
    ["Arguments", event.arguments_text && readable(event.arguments_text)],
    ["Changed to", end?.arguments_text && readable(end.arguments_text)],
    [{ tool_call: "Result", delegation: "Request" }[event.type] ?? "Text", event.content],
    ["Error", event.error?.message],
    ["Answer", end?.content],
    ["Decided by", end?.by],
    ["Reason", end?.reason],
    ["Recovery", event.count && `The turn was taken over ${count(event.count, "time")}, from its last stored step.`],
  ].filter(([, text]) => text);
  if (!details.length) return h("div.step", { key: event.id }, h("p.line", { tabindex: -1 }, line));
  const body = details.map(([title, text]) => [h("dt", null, title), h("dd", null, h("pre", { tabindex: 0 }, clip(text)))]);
  return [
    h("details.step", { key: event.id }, h("summary.line", null, line), h("dl", null, body)),
    files(event.attachments, { id: event.message_id ?? event.task_id, call: event.call_id }),
  ];
}
