// A team as a graph. The browser lays the agents out, and the edges are drawn to wherever they land.

import { drawing, h, patch, svg } from "../dom.js";
import { count, KINDS } from "../format.js";
import { onOverview, overview, teamNamed } from "../overview.js";
import { now } from "../task.js";
import { modelTrouble, stateOf, toneOf } from "./health.js";

const FRESH_SECONDS = 3;
const keyOf = (...path) => JSON.stringify(path);

export class Graph {
  #name;
  #nodes = h("div.nodes");
  #edges = svg("svg", { class: "edges", "aria-hidden": "true" });
  #canvas = h("div.canvas", null, this.#edges, this.#nodes);
  #redraw;
  /** Events are quicker than the roll call but may be missed, so they count only while they are fresh. */
  #turns = new Map();
  #heard = new Map();
  /** By its team and the names at its two ends: how often the work has gone that way, and when last. */
  #moves = new Map();

  constructor(host, name, signal) {
    this.#name = name;
    this.#redraw = drawing(signal, () => this.#draw());
    host.append(h("div.graph", { tabindex: 0, role: "group", "aria-label": "The team's agents" }, this.#canvas));
    const sizes = new ResizeObserver(this.#redraw);
    sizes.observe(this.#canvas);
    signal.addEventListener("abort", () => sizes.disconnect());
    onOverview(signal, this.#redraw);
  }

  take(event) {
    const [turn, path] = [keyOf(event.session_id, event.turn), event.path ?? []];
    const agent = keyOf(...path, event.agent_name);
    if (event.type === "turn_started") this.#turns.set(turn, { agent, at: event.at });
    else if (event.type === "turn_finished") this.#turns.delete(turn);
    else if (event.type === "transfer" || event.type === "delegation") {
      const key = keyOf(...path, event.from_agent, event.to_agent);
      this.#moves.set(key, { times: (this.#moves.get(key)?.times ?? 0) + 1, at: event.at });
    } else return;
    if (event.agent_name) this.#heard.set(agent, event.at);
    this.#redraw();
  }

  #draw() {
    const team = teamNamed(this.#name);
    for (const [key, turn] of this.#turns) if (turn.at < now() - FRESH_SECONDS) this.#turns.delete(key);
    patch(this.#nodes, team && this.#team(team, []));
    const boxes = new Map([...this.#nodes.querySelectorAll("[data-key]")].map((node) => [node.dataset.key, node]));
    patch(this.#edges, team && this.#edgesOf(team, [], (...path) => this.#measure(boxes.get(keyOf(...path)))));
  }

  #team(team, path) {
    const [first, ...rest] = team.members.map((member) => {
      const key = keyOf(...path, member.name);
      if (!member.kind) return this.#agent(member, key);
      const label = h("p.eyebrow", null, h("bdi", null, member.name), ` · ${KINDS[member.kind]}`);
      return h("div.nested", { key }, label, this.#team(member, [...path, member.name]));
    });
    return h("div.cluster", { class: team.kind }, first, rest.length > 0 && h("div.members", null, rest));
  }

  #agent(agent, key) {
    const fresh = this.#heard.get(key) > now() - FRESH_SECONDS;
    const tone = toneOf(agent, fresh ? [...this.#turns.values()].some((turn) => turn.agent === key) : agent.load > 0);
    const facts = overview.problem
      ? ["not known"]
      : [
          agent.replicas ? count(agent.replicas, "replica") : "no worker",
          tone === "busy" && "working",
          tone === "warn" && `model ${stateOf(modelTrouble(agent))}`,
          agent.queue.waiting > 0 && `${agent.queue.waiting} queued`,
        ];
    return h(
      "div.node",
      { key, class: tone, title: agent.role },
      h("p.name", null, h("span.dot", { class: tone }), h("bdi", null, agent.name)),
      h("p.facts", null, facts.filter(Boolean).join(" · ")),
    );
  }

  #edgesOf(team, path, boxAt) {
    const members = team.members.map(({ name }) => ({ name, box: boxAt(...path, name) }));
    const own = members.flatMap((one, index) =>
      members.slice(index + 1).map((other) => {
        const [out, back] = [
          this.#moves.get(keyOf(...path, one.name, other.name)),
          this.#moves.get(keyOf(...path, other.name, one.name)),
        ];
        if (index > 0 && !out && !back) return null;
        const key = keyOf(...path, one.name, other.name);
        return edge(key, index ? around(one.box, other.box) : across(one.box, other.box), out, back);
      }),
    );
    const nested = team.members.filter((member) => member.kind);
    return [own, nested.map((member) => this.#edgesOf(member, [...path, member.name], boxAt))];
  }

  #measure(node) {
    const [box, origin] = [node.getBoundingClientRect(), this.#canvas.getBoundingClientRect()];
    const [left, top] = [box.left - origin.left, box.top - origin.top];
    return { left, right: left + box.width, y: top + box.height / 2, bottom: top + box.height };
  }
}

/** From the first agent to a member, which on a narrow screen is below it. */
function across(from, to) {
  if (to.left < from.right) {
    const x = from.left + 14;
    return { d: `M${x} ${from.bottom}V${to.y - 8}q0 8 8 8H${to.left}`, label: [(x + to.left) / 2, to.y] };
  }
  const x = (from.right + to.left) / 2;
  const label = [from.right + (to.left - from.right) * 0.62, from.y + (to.y - from.y) * 0.74];
  return { d: `M${from.right} ${from.y}C${x} ${from.y} ${x} ${to.y} ${to.left} ${to.y}`, label };
}

/** Between two members, by their far side. */
function around(from, to) {
  const bulge = Math.min((to.y - from.y) / 2.4, 48);
  const x = from.right + bulge;
  const label = [from.right + bulge * 0.75, (from.y + to.y) / 2];
  return { d: `M${from.right} ${from.y}C${x} ${from.y} ${x} ${to.y} ${to.right} ${to.y}`, label };
}

function edge(key, { d, label: [x, y] }, out, back) {
  const times = (out?.times ?? 0) + (back?.times ?? 0);
  const flow = (move, direction) =>
    move?.at > now() - FRESH_SECONDS &&
    svg("path", { class: `flow ${direction}`, d, pathLength: 100, "data-key": direction });
  const text = times > 999 ? `${Math.floor(times / 1000)}k` : String(times);
  return svg(
    "g",
    { "data-key": key, class: times ? "edge used" : "edge" },
    svg("path", { class: "wire", d }),
    flow(out, "out"),
    flow(back, "back"),
    times > 0 && [svg("circle", { cx: x, cy: y, r: text.length > 2 ? 13 : 10 }), svg("text", { x, y }, text)],
  );
}
