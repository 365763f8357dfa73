// One model call, as it was sent and answered.

import { get } from "../api.js";
import { h } from "../dom.js";
import { clip, readable } from "../format.js";
import { Remote } from "../remote.js";
import { files } from "./files.js";
import { loading, problemLine } from "./pieces.js";

const calls = new Remote((params) => get("task/call", params), 50);

const json = (value) => JSON.stringify(value, null, 2);

/** A `details` that fetches the call when it is opened. */
export function modelCall(params, key, summary) {
  const { value, problem } = calls.peek(params);
  const ontoggle = ({ target }) => target.open && calls.ask(params);
  return h("details.step", { key, ontoggle }, summary, value ? body(value) : (problemLine(problem) ?? loading()));
}

function body({ request, reply, error, failed_attempts, exact }) {
  const field = (title, text, more) =>
    (text || more) && [h("dt", null, title), h("dd", null, text && h("pre", { tabindex: 0 }, clip(text)), more)];
  const message = (title, { content, calls = [], attachments }) => {
    const made = calls.map((call) => `→ ${call.name} ${readable(call.arguments)}`);
    return field(title, [content, ...made].filter(Boolean).join("\n") || "(empty)", files(attachments));
  };
  return h(
    "dl",
    null,
    reply && [field("Reasoning", reply.reasoning), message("Reply", reply)],
    field("Error", error),
    field("Failed attempts", failed_attempts.map((attempt) => `${attempt.model}: ${attempt.error}`).join("\n")),
    field("Request: system", request.system),
    field("Request: tools", request.tools.map((tool) => `${tool.name}: ${tool.description}\n${json(tool.parameters)}`).join("\n\n")),
    field("Request: output schema", request.schema && json(request.schema)),
    field("Request: parameters", Object.keys(request.params).length > 0 && json(request.params)),
    request.messages.map((each) => message(`Request: ${each.role}`, each)),
    !exact && field("Note", "Another version of teambus made this request, so it may have differed."),
  );
}
