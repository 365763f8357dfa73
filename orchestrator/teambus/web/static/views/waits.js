// The approvals, or the questions, that wait in every team. A card keeps its place for as long as the view is open.

import { get, poll } from "../api.js";
import { drawing, h, patch } from "../dom.js";
import { Controls } from "../parts/controls.js";
import { chatLink, heading, loading, named, notice, problemLine, taskLink, when, withCode } from "../parts/pieces.js";
import { nameBox, waitCard } from "../parts/waits.js";
import { onArrival } from "../remote.js";

export function approvalsView(root, _params, signal) {
  root.append(heading("Approvals", "Tool calls that wait for a decision, oldest first.", nameBox()));
  showWaits(root, "approvals", "Calls of a tool marked `@tool(approval=True)` stop here.", signal);
  return "Approvals";
}

export function questionsView(root, _params, signal) {
  root.append(heading("Questions", "What agents and workflows have asked, oldest first."));
  showWaits(root, "questions", "An agent with `ask_user=True`, or a workflow's `ctx.ask`, stops here.", signal);
  return "Questions";
}

function showWaits(root, path, hint, signal) {
  const [list, rows] = [root.appendChild(h("div.stack.narrow")), new Map()];
  let [more, problem] = [null, null];
  const redraw = drawing(signal, () => patch(list, body()));
  const controls = new Controls(redraw);

  function body() {
    if (more === null) return problemLine(problem) ?? loading();
    const isOpen = (row) => !row.verdict && !controls.stateOf(row.id).stored;
    return [
      [...rows.values()].map((row) => waitCard(row, controls, about(row))),
      more > 0 && h("p.muted", null, `${more} more wait behind these.`),
      !more && ![...rows.values()].some(isOpen) && notice("Nothing is waiting", withCode(hint)),
    ];
  }

  async function read() {
    const found = await get(path, {}, signal);
    for (const row of found.rows) rows.set(row.id, { ...row, verdict: rows.get(row.id)?.verdict ?? row.verdict });
    more = found.total - found.rows.length;
    for (const row of rows.values()) {
      if (row.verdict || found.rows.some(({ id }) => id === row.id)) continue;
      // Its session may have been deleted.
      const gone = (error) => (error.lasting ? { withdrawn: true } : null);
      row.verdict = await get("verdict", { id: row.id }, signal).catch(gone);
    }
  }

  poll(signal, 1000, async () => {
    await read().catch((error) => (problem = error));
    redraw();
  });
  onArrival(signal, redraw);
  redraw();
}

function about(row) {
  const links = [chatLink(row.team, row.session_id, "Chat with ", named(row.team)), " · ", taskLink(row.task_id, "Task")];
  return h("span.whence", null, links, " · ", when(row.requested_at ?? row.asked_at));
}
