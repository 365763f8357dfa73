// Small pieces that several views show.

import { href } from "../address.js";
import { h } from "../dom.js";
import { ago, date } from "../format.js";
import { agentsOf } from "../overview.js";

const STATUSES = {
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
export const status = (name) => pill(...(STATUSES[name] ?? ["idle", name]));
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
  const cells = (row) => columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  return h(
    "table",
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
  const absent = agentsOf(team).filter((agent) => !agent.replicas).length;
  if (!team.served) return { tone: "bad", label: "No coordinator" };
  return absent ? { tone: "warn", label: `${absent} without a worker` } : { tone: "good", label: "Up" };
}
