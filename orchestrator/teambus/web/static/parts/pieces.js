// Small pieces that several views show.

import { href } from "../address.js";
import { h } from "../dom.js";
import { ago, clock, date } from "../format.js";
import { overview } from "../overview.js";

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

export const WARNINGS = {
  tool_failed: "Something failed",
  outcome_unknown: "Outcome unknown",
  cut_off: "Reply cut off",
  not_run: "Not run",
  not_stored: "Not stored",
  code_changed: "Code changed",
  file_not_read: "File not read",
  history_dropped: "History left out",
};

export const pill = (tone, label) => h("span.pill", { class: tone }, label);

/** While the page is cut off, only a task that has ended is sure to be as it was last seen. */
export function status(name, warnings = [], isHeldUp = false) {
  const [tone, label] = isHeldUp && ["running", "waiting", "awaiting_approval"].includes(name) ? ["warn", "Held up"] : (STATUSES[name] ?? ["idle", name]);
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

/** Once the server has answered again, a request that could not reach it is told of in the past tense. */
export function problemLine(problem) {
  if (!problem) return null;
  const isOver = problem.isOutage && overview.reachedAt > problem.at;
  const over = () => `The connection failed at ${clock(problem.at / 1000)}. It is back, and it is safe to try again.`;
  return h("p.problem", { role: "alert" }, isOver ? over() : withCode(problem.message));
}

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

/** Each is `[name, value, remark]`. */
export function figures(shown, kind) {
  const figure = ([name, value, remark]) =>
    h("div", { key: name }, h("dt", null, name), h("dd", null, value), remark && h("dd.remark", null, remark));
  return h("dl.figures", { class: kind }, shown.map(figure));
}

/** Each option is `[value, text]`. */
export function select(label, options, chosen, choose) {
  const option = ([value, text]) => h("option", { key: value, value, selected: value === (chosen ?? "") }, text);
  return h("select", { key: label, "aria-label": label, onchange: ({ target }) => choose(target.value) }, options.map(option));
}

export function teamChoices(chosen) {
  const names = new Set([chosen, ...(overview.teams ?? []).map((team) => team.name)].filter(Boolean));
  return [["", "All teams"], ...[...names].sort().map((name) => [name, name])];
}
