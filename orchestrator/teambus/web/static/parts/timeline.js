// A task against time, with a lane for each agent.

import { h } from "../dom.js";
import { count, duration, tokens } from "../format.js";
import { now } from "../task.js";
import { scaleOf } from "./scale.js";

const KEY = {
  model: "Model call",
  tool: "Tool call",
  code: "Function",
  wait: "Approval",
  lost: "Recovery",
  open: "At work",
};
const TICKS = [0, 0.25, 0.5, 0.75, 1];

/** With `pick`, each bar that stands for an event is a button, which passes it that event's id. */
export function timeline(task, pick) {
  if (!task.turns.size)
    return h("p.muted", null, task.result ? "No agent worked on this task." : "No agent has begun yet.");
  const lanes = lanesOf(task);
  const bars = [...lanes.values()].flatMap((lane) => lane.bars);
  const scale = scaleOf(
    [...lanes.values()].flatMap((lane) => lane.turns),
    bars,
    task.finishedAt ?? now(),
  );
  const place = ({ from, to, row }) => ({ "--from": scale.share(from), "--to": scale.share(to), "--row": row });
  const bar = (each) => {
    const [look, label] = [{ class: each.kind, style: place(each), title: each.about }, h("span", null, each.label)];
    if (!pick || !each.id) return h("span.bar", look, label);
    return h("button.bar", { ...look, key: each.id, "aria-label": each.about, onclick: () => pick(each.id) }, label);
  };
  const kinds = Object.keys(KEY).filter((kind) => bars.some((each) => each.kind.startsWith(kind)));
  return h(
    "div.timeline",
    null,
    [...lanes].map(([agent, lane]) =>
      h(
        "div.lane",
        { key: agent, role: "group", "aria-label": agent },
        h("div.who", null, h("bdi", null, agent), lane.tokens > 0 && h("small", null, count(lane.tokens, "token"))),
        h(
          "div.track",
          { style: { "--rows": stack(lane.bars) } },
          lane.turns.map((turn) => h("span.turn", { style: place(turn) })),
          lane.bars.map(bar),
        ),
      ),
    ),
    h(
      "div.axis",
      { "aria-hidden": "true" },
      TICKS.map((share) => h("span", null, share ? duration(scale.elapsed(share)) : "0")),
    ),
    h(
      "p.legend",
      null,
      h("span", null, h("i.whole"), "Turn"),
      kinds.map((kind) => h("span", { key: kind }, h("i", { class: kind }), KEY[kind])),
      scale.squeezed && h("span.squeezed", null, "Long waits are drawn shorter"),
    ),
  );
}

function lanesOf(task) {
  const lanes = new Map();
  const end = task.finishedAt ?? now();
  const laneOf = (place, agent) => {
    const name = [...place, agent].join(" / ");
    if (!lanes.has(name)) lanes.set(name, { turns: [], bars: [], tokens: 0 });
    return lanes.get(name);
  };
  for (const turn of task.turns.values()) {
    const lane = laneOf(turn.place, turn.agent);
    lane.turns.push({ from: turn.start, to: turn.end ?? end, row: 0 });
    lane.bars.push(...turn.steps.filter((step) => step.at).map(stepBar));
    for (const { usage } of turn.steps) lane.tokens += usage ? usage.input_tokens + usage.output_tokens : 0;
    if (turn.lost) lane.bars.push(recoveryBar(turn));
    if (!turn.end) {
      // Steps are stored when their turn ends.
      const label = turn.running.map((call) => call.tool).join(", ") || "at work";
      lane.bars.push({ kind: "open", from: turn.start, to: end, label, about: `${turn.agent} is at work` });
    }
  }
  for (const approval of task.approvals.values()) {
    const { id, at, agent_name, tool, decision } = approval;
    const to = decision?.at ?? end;
    const about = `Approval of ${tool}, ${duration(to - at)}`;
    laneOf(task.places.of(approval), agent_name).bars.push({
      id,
      kind: "wait",
      from: at,
      to,
      label: "approval",
      about,
    });
  }
  return lanes;
}

function stepBar(step) {
  const [kind, label] = {
    model_call: ["model", step.model || "model"],
    tool_call: ["tool", step.tool],
    function_call: ["code", "function"],
  }[step.type];
  const about = [
    `${KEY[kind]}: ${label}`,
    duration(step.seconds),
    step.usage && tokens(step.usage),
    step.failed && "failed",
  ];
  const span = { from: step.at, to: step.at + Math.max(step.seconds, 1e-6) };
  return {
    id: step.id,
    kind: step.failed ? `${kind} failed` : kind,
    label,
    about: about.filter(Boolean).join(", "),
    ...span,
  };
}

function recoveryBar({ recovery, lost }) {
  const about = `Recovery after a crash, ${duration(lost.to - lost.from)}`;
  return { id: recovery.id, kind: "lost", label: "recovery", about, ...lost };
}

/** Gives bars that overlap rows of their own, and returns the number of rows. */
function stack(bars) {
  const ends = [];
  for (const bar of bars.sort((a, b) => a.from - b.from)) {
    const free = ends.findIndex((end) => end <= bar.from);
    bar.row = free < 0 ? ends.length : free;
    ends[bar.row] = bar.to;
  }
  return Math.max(ends.length, 1);
}
