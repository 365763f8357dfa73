// Small pieces that several views show.

import { href } from "../address.js";
import { h } from "../dom.js";
import { ago, date } from "../format.js";
import { agentsOf, overview } from "../overview.js";

const STATUSES = {
  scheduled: ["idle", "Scheduled"],
  queued: ["idle", "Queued"],
  idle: ["idle", "Idle"],
  running: ["busy", "Running"],
  awaiting_approval: ["warn", "Needs approval"],
  waiting: ["warn", "Waiting"],
  done: ["good", "Done"],
  failed: ["bad", "Failed"],
  cancelled: ["idle", "Cancelled"],
};

export const pill = (tone, label) => h("span.pill", { class: tone }, label);

/** While the page is cut off, only a task that has ended is sure to be as it was last seen. */
export function status(name, warnings = []) {
  const [tone, label] = STATUSES[name] ?? ["idle", name];
  if (overview.problem && !["done", "failed", "cancelled"].includes(name)) return pill("idle", `${label} (stale)`);
  if (!warnings.length) return pill(tone, label);
  return pill(name === "failed" ? tone : "warn", `${label}, with ${warnings.length > 1 ? "warnings" : "a warning"}`);
}

export function labelLinks(labels, view) {
  const link = (label) => h("a.tag", { key: label, href: href(view, { label }) }, named(label));
  return Object.entries(labels ?? {}).map((pair) => [" ", link(pair.join("="))]);
}

export const named = (text) => h("bdi", null, text); // Right-to-left text must not reorder its neighbours.
export const when = (at) => h("time", { title: date(at) }, ago(at));
export const loading = () => h("p.loading", { role: "status" }, "Loading…");
export const taskLink = (id, ...label) => h("a", { href: href("task", { id }) }, label);
export const chatLink = (team, session, ...label) => h("a", { href: href("chat", { team, session }) }, label);

/** Our own messages mark commands with backticks. */
export const withCode = (message) =>
  message.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));
export const problemLine = (problem) => problem && h("p.problem", { role: "alert" }, withCode(problem.message));

export function notice(title, ...detail) {
  return h("div.notice", null, h("h2", null, title), h("p", null, detail));
}

export function noSuchTeam(name) {
  return notice(
    ["The bus knows no team ", named(name)],
    withCode("Start it with `teambus up APP`, and it will show here."),
  );
}

export function heading(title, about, ...actions) {
  return h(
    "header.heading",
    null,
    h("div", null, h("h1", { dir: "auto" }, title), h("p.about", null, about)),
    h("div.actions", null, actions),
  );
}

export function card(title, ...body) {
  return h("section.card", { key: title, "aria-label": title }, h("h2.eyebrow", null, title), body);
}

/** Each column is `[title, cell, class]`. */
export function table(columns, rows, keyOf) {
  const cells = (row) => columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": title }, cell(row)));
  return h(
    "table.rows",
    null,
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)),
      ),
    ),
    h(
      "tbody",
      null,
      rows.map((row) => h("tr", { key: keyOf(row) }, cells(row))),
    ),
  );
}

export function health(team) {
  const agents = agentsOf(team);
  const absent = agents.filter((agent) => !agent.replicas).length;
  const held = Object.values(team.held_back).reduce((sum, tasks) => sum + tasks, 0);
  if (overview.problem) return { tone: "idle", label: "Not known" };
  if (!team.served) return { tone: "bad", label: "No coordinator" };
  if (absent) return { tone: "warn", label: `${absent} without a worker` };
  if (agents.some((agent) => modelTrouble(agent)?.state === "down")) return { tone: "warn", label: "A model is down" };
  return held ? { tone: "warn", label: `${held} held back` } : { tone: "good", label: "Up" };
}

export const modelTrouble = (agent) => agent.models.find((model) => model.state !== "up");

export function toneOf(agent, busy = agent.load > 0) {
  if (overview.problem) return "idle";
  if (!agent.replicas) return "bad";
  return modelTrouble(agent) ? "warn" : busy ? "busy" : "good";
}
