// Events in words.

import { h } from "../dom.js";
import { clip, count, duration, json, tokens } from "../format.js";
import { named } from "./pieces.js";

const who = (name) => h("strong", null, named(name));
const code = (text) => h("code", null, text);

/** An event's tone and its sentence, or null for one that is not worth a line. */
export function told(event) {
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
    case "model_call":
      return [
        "model",
        [agent, " asked ", code(event.model || "its model"), event.reason && ` (reply refused: ${event.reason})`],
      ];
    case "tool_call":
      return [event.failed ? "failed" : "tool", [agent, event.failed ? " failed to run " : " ran ", code(event.tool)]];
    case "function_call":
      return [event.failed ? "failed" : "code", [agent, event.failed ? " failed" : " ran its function"]];
    case "recovery":
      return ["lost", [agent, ` recovered from ${event.count > 1 ? `${event.count} crashes` : "a crash"}`]];
    case "approval_requested": {
      const verdict = event.decision && (event.decision.approved ? ": approved" : ": denied");
      return ["wait", [agent, " asked to run ", code(event.tool), verdict]];
    }
    case "task_finished": {
      const { status, error } = event.result;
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
  const cost = [event.usage && tokens(event.usage), event.seconds != null && duration(event.seconds)];
  const line = [
    h("i.mark", { class: tone }),
    h("span.what", null, sentence),
    h("span.cost", null, cost.filter(Boolean).join(" · ")),
  ];
  const details = [
    ["Arguments", event.arguments && json(event.arguments)],
    [{ tool_call: "Result", delegation: "Request" }[event.type] ?? "Text", event.content && clip(event.content)],
    ["Error", event.error?.message],
    ["Reason", event.decision?.reason],
    ["Recovery", event.count && `The turn was taken over ${count(event.count, "time")}, from its last stored step.`],
  ].filter(([, text]) => text);
  if (!details.length) return h("div.step", { key: event.id }, h("p.line", { tabindex: -1 }, line));
  const body = details.map(([title, text]) => [h("dt", null, title), h("dd", null, h("pre", { tabindex: 0 }, text))]);
  return h("details.step", { key: event.id }, h("summary.line", null, line), h("dl", null, body));
}
