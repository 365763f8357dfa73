// A task against time, with a lane for each agent.

import { h } from "../dom.js";
import { count, duration, placed, tokens } from "../format.js";
import { now } from "../task.js";
import { scaleOf } from "./scale.js";
import { secondsOf } from "./story.js";

const KEY = {
  model: "Model call",
  tool: "Tool call",
  code: "Function",
  wait: "Wait",
  unknown: "Cut off",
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
  const chart = h(
    "div.timeline",
    { style: { "--bars": bars.length } },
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
  return h("div.scrolls", { tabindex: 0, role: "group", "aria-label": "Timeline" }, chart);
}

function lanesOf(task) {
  const lanes = new Map();
  const end = task.finishedAt ?? now();
  const laneOf = (path, agent) => {
    const name = placed(agent, path);
    if (!lanes.has(name)) lanes.set(name, { turns: [], bars: [], tokens: 0 });
    return lanes.get(name);
  };
  for (const turn of task.turns.values()) {
    const lane = laneOf(turn.path, turn.agent);
    lane.turns.push({ from: turn.start, to: turn.end ?? end, row: 0 });
    lane.bars.push(...turn.steps.filter((step) => step.at && step.reason !== "denied").map((step) => stepBar(step, turn)));
    for (const { usage } of turn.steps) lane.tokens += usage ? usage.input_tokens + usage.output_tokens : 0;
    lane.bars.push(...turn.losses.map((recovery) => recoveryBar(turn, recovery)));
    if (!turn.end) {
      const label = turn.running.map((call) => call.tool).join(", ") || "at work";
      lane.bars.push({ kind: "open", from: reachedBy(turn, end), to: end, label, about: `${turn.agent} is at work` });
    }
  }
  for (const event of task.story) {
    const wait = task.waitOf(event);
    if (!wait) continue;
    const [from, to] = [wait.began_at, wait.ended_at ?? end];
    const about = `Wait: ${[wait.kind, wait.tool ?? wait.step].filter(Boolean).join(" ")}, ${duration(to - from)}`;
    laneOf(wait.path, wait.agent_name).bars.push({ id: event.id, kind: "wait", from, to, label: wait.kind, about });
  }
  return lanes;
}

/** When the turn had last got somewhere, before `time`. */
function reachedBy(turn, time) {
  const ends = [...turn.steps, ...turn.losses].map((event) => event.at + (event.seconds ?? 0));
  return Math.max(turn.start, ...ends.filter((end) => end < time));
}

function stepBar(step, turn) {
  const [kind, label] = {
    model_call: ["model", step.model || "model"],
    tool_call: ["tool", step.tool],
    function_call: ["code", "function"],
  }[step.type];
  const isUnknown = step.reason === "interrupted" || step.reason === "timed_out";
  const about = [
    `${KEY[kind]}: ${label}`,
    secondsOf(step) != null && duration(step.seconds),
    step.usage && tokens(step.usage),
    isUnknown ? "cut off" : step.failed && "failed",
  ];
  // A step that was stopped with its turn is dated at that moment. It had run since the step before.
  const from = step.seconds == null ? reachedBy(turn, step.at) : step.at;
  const span = { from, to: step.at + Math.max(step.seconds ?? 0, 1e-6) };
  return {
    id: step.id,
    kind: isUnknown ? "unknown" : step.failed ? `${kind} failed` : kind,
    label,
    about: about.filter(Boolean).join(", "),
    ...span,
  };
}

function recoveryBar(turn, { id, at }) {
  const from = reachedBy(turn, at);
  return { id, kind: "lost", label: "crash", about: `Lost to a crash, ${duration(at - from)}`, from, to: at };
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
