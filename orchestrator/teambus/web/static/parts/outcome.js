// Where a task stands: its answer, or else the text, tools and approvals under way.

import { h } from "../dom.js";
import { clip } from "../format.js";
import { agentsOf, teamNamed } from "../overview.js";
import { named, withCode } from "./pieces.js";

export function bubble(kind, author, text) {
  return h(
    "div.bubble",
    { class: kind },
    author && h("p.author", null, named(author)),
    h("p.text", { dir: "auto" }, clip(text)),
  );
}

export function outcome(task, controls) {
  const { result } = task;
  if (result) {
    return [
      result.content && bubble(result.status === "done" ? "answer" : "aside", result.agent_name, result.content),
      result.error &&
        h(
          "p.problem",
          null,
          h("strong", null, `Failed (${result.error.code}). `),
          withCode(clip(result.error.message)),
        ),
      result.status === "cancelled" && h("p.muted", null, "This task was cancelled."),
    ];
  }
  const held = holdUp(task);
  return [
    task.openTurns.map((turn) => underWay(turn, held)),
    task.pending.map((approval) => controls.approval(approval.approval_id, approval)),
    held && h("p.held", null, withCode(held)),
  ];
}

function underWay({ agent, draft, running }, held) {
  if (draft.text) return bubble(`draft ${draft.final ? "" : "aside"}`, agent, (draft.partial ? "… " : "") + draft.text);
  const doing = running.length
    ? [" is running ", h("code", null, running.map((call) => call.tool).join(", "))]
    : " is working";
  return !held && h("p.working", null, h("span.dot.busy"), h("span", null, h("strong", null, named(agent)), doing));
}

function holdUp(task) {
  const team = teamNamed(task.team);
  if (team && !team.served) return "Waiting for a coordinator. Start one with `teambus up APP`.";
  const absent =
    team && agentsOf(team).find((agent) => !agent.replicas && task.openTurns.some((turn) => turn.agent === agent.name));
  if (absent) return `Waiting for ${absent.name}, which no worker serves. The task goes on when one is up.`;
  if (task.waiting && !task.pending.length && !task.openTurns.length) return `Waiting for ${task.waiting}.`;
  return task.startedAt ? null : "Queued.";
}
