// The approvals, or the questions, that wait in every team. A card keeps its place for as long as the view is open.

import { href } from "../address.js";
import { get, poll } from "../api.js";
import { drawing, h, patch } from "../dom.js";
import { Controls } from "../parts/controls.js";
import { chatLink, heading, loading, named, notice, problemLine, taskLink, when, withCode } from "../parts/pieces.js";
import { dropDraftsOf, nameBox, verdictOf, waitCard } from "../parts/waits.js";
import { onArrival } from "../remote.js";

const CHECKS_AT_ONCE = 4;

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
  const list = root.appendChild(h("div.stack.narrow"));
  const rows = new Map();
  /** By id, when each row that is no longer listed was last asked about. */
  const checkedAt = new Map();
  let [more, problem] = [null, null];
  const redraw = drawing(signal, () => patch(list, body()));
  const controls = new Controls(redraw);

  function body() {
    if (more === null) return problemLine(problem) ?? loading();
    const isOpen = (row) => !row.isErased && !verdictOf(row, controls);
    return [
      [...rows.values()].map((row) => (row.isErased ? erased(row) : waitCard(row, controls, about(row)))),
      more > 0 && h("p.muted", null, `${more} more wait behind these.`),
      !more && ![...rows.values()].some(isOpen) && notice("Nothing is waiting", withCode(hint)),
    ];
  }

  async function read() {
    const found = await get(path, {}, signal);
    more = found.total - found.rows.length;
    for (const { id, isErased } of rows.values()) if (!isErased && !checkedAt.has(id)) checkedAt.set(id, 0);
    for (const row of found.rows) {
      // The list lags a moment behind the inbox, so a verdict that has left the inbox is kept, unless it was refused.
      const before = rows.get(row.id);
      const isSameTry = before?.began_at === row.began_at && before.refusals === row.refusals;
      rows.set(row.id, { ...row, verdict: row.verdict ?? (isSameTry ? before.verdict : null) });
      checkedAt.delete(row.id);
    }
  }

  /** Learns how a wait ended, and goes on asking, since its session may yet be erased. */
  async function check(id) {
    checkedAt.set(id, Date.now());
    const verdict = await get("verdict", { id }, signal).catch((error) => error);
    if (!checkedAt.has(id)) return;
    if (verdict.lasting || !(verdict instanceof Error)) dropDraftsOf({ id });
    if (verdict.lasting) {
      rows.set(id, { id, isErased: true });
      checkedAt.delete(id);
    } else if (!(verdict instanceof Error)) rows.get(id).verdict = verdict;
    redraw();
  }

  poll(signal, 1000, async () => {
    await read().catch((error) => (problem = error));
    redraw();
    const due = [...checkedAt].sort(([, one], [, other]) => one - other).slice(0, CHECKS_AT_ONCE);
    await Promise.all(due.map(([id]) => check(id)));
  });
  onArrival(signal, redraw);
  redraw();
}

const erased = ({ id }) => h("p.approval.decided.muted", { key: id }, "This was erased with its session.");

function about(row) {
  const user = row.user_id && [h("a", { href: href("tasks", { user: row.user_id }) }, "For ", named(row.user_id)), " · "];
  const links = [chatLink(row.team, row.session_id, "Chat with ", named(row.team)), " · ", taskLink(row.task_id, "Task")];
  return h("span.whence", null, user, links, " · ", when(row.began_at));
}
