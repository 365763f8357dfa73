// The tool calls that wait for a person, in every team.

import { get, poll } from "../api.js";
import { drawing, h, patch } from "../dom.js";
import { Controls } from "../parts/controls.js";
import { heading, loading, named, notice, problemLine, taskLink, when, withCode } from "../parts/pieces.js";

export function approvalsView(root, _params, signal) {
  let [found, problem] = [null, null];
  const redraw = drawing(signal, () =>
    patch(root, heading("Approvals", "Tool calls that wait for a decision, oldest first."), body()),
  );
  const controls = new Controls(redraw);

  function body() {
    if (!found) return problemLine(problem) ?? loading();
    if (!found.total)
      return notice("Nothing is waiting", withCode("Calls of a tool marked `@tool(approval=True)` stop here."));
    const forms = found.rows.map((row) =>
      controls.approval(
        row.id,
        row,
        h(
          "span.muted",
          null,
          " in ",
          taskLink(row.task_id, "a task of ", named(row.team)),
          ", ",
          when(row.requested_at),
        ),
      ),
    );
    const more = found.total - found.rows.length;
    return h("div.stack.narrow", null, forms, more > 0 && h("p.muted", null, `${more} more wait behind these.`));
  }

  poll(signal, 1000, async () => {
    try {
      found = await get("approvals", {}, signal);
    } catch (error) {
      problem = error;
    }
    redraw();
  });
  redraw();
  return "Approvals";
}
