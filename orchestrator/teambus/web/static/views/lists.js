// Sessions and tasks, searched and paged. The address holds the search and the page, so both survive going back.

import { moveTo } from "../address.js";
import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { onOverview } from "../overview.js";
import { heading, loading, named, notice, problemLine, select, teamChoices, WARNINGS } from "../parts/pieces.js";
import { sessionTable, taskTable } from "../parts/tables.js";

const TYPING_MS = 250;
const REFRESH_MS = 3000;
const STATUSES = {
  "": "Any status",
  went_wrong: "Went wrong",
  scheduled: "Scheduled",
  queued: "Queued",
  running: "Running",
  waiting: "Waiting",
  awaiting_approval: "Needs approval",
  done: "Done",
  failed: "Failed",
  cancelled: "Cancelled",
};
const WARNING_CHOICES = { "": "Warning or none", any: "Any warning", ...WARNINGS };

export const tasksView = (...given) =>
  listView(...given, {
    view: "tasks",
    title: "Tasks",
    about: "Newest first.",
    hint: "Search text or ids",
    table: taskTable,
    choices: [
      ["status", "Status", STATUSES],
      ["warning", "Warning", WARNING_CHOICES],
    ],
  });

export const sessionsView = (...given) =>
  listView(...given, {
    view: "sessions",
    title: "Sessions",
    about: "Most recently used first.",
    hint: "Search first messages or ids",
    table: sessionTable,
  });

function listView(root, params, signal, { view, title, about, hint, table, choices = [] }) {
  const { pages: given, ...filter } = params;
  /** The cursor of each page up to this one, but the first. */
  let trail = given?.split(",") ?? [];
  let [page, problem, timer, reading, refreshedAt] = [null, null, null, null, 0];

  async function read() {
    reading?.abort();
    const mine = (reading = new AbortController());
    const either = AbortSignal.any([signal, mine.signal]);
    const found = await get(view, { ...filter, before: trail.at(-1) }, either).catch((error) => error);
    if (either.aborted) return;
    if (found instanceof Error) problem = found;
    else [page, problem] = [found, null];
    [reading, refreshedAt] = [null, Date.now()];
    draw();
  }

  function go(pages, changes) {
    if (signal.aborted) return;
    Object.assign(filter, changes);
    [trail, page, problem] = [pages, null, null];
    moveTo(view, { ...filter, pages: trail.join(",") }, { step: !changes });
    draw();
    read();
  }

  function typed({ target }) {
    clearTimeout(timer);
    Object.assign(filter, { [target.name]: target.value });
    timer = setTimeout(() => go([], {}), TYPING_MS);
  }

  const choice = (name, label, options) => select(label, options, filter[name], (value) => go([], { [name]: value }));

  function body() {
    if (!page) return problemLine(problem) ?? loading();
    const stopped = `The search stopped before it reached the oldest ${view}.`;
    if (page.rows.length) return [table(page.rows), page.timed_out && h("p.held", null, stopped)];
    if (page.timed_out) return notice("Nothing so far", stopped);
    if (filter.q)
      return notice("Nothing matches", `No ${trail.length ? "older " : ""}${view} hold “`, named(filter.q), "”.");
    if (filter.status || filter.warning || filter.label || filter.user) return notice("Nothing matches", "Try fewer filters.");
    return notice(
      `No ${trail.length ? "older " : ""}${view}`,
      h("a", { href: "#/" }, "Chat with a team"),
      " to start one.",
    );
  }

  function draw() {
    // These stay focusable when they lead nowhere, so that the keyboard keeps its place.
    const turn = (label, pages) =>
      h("button", { "aria-disabled": !pages && "true", onclick: () => pages && go(pages) }, label);
    patch(
      root,
      heading(title, filter.session ? ["In session ", named(filter.session), ". ", about] : about),
      h(
        "div.filters",
        { role: "search" },
        h("input", {
          type: "search",
          name: "q",
          value: params.q,
          placeholder: hint,
          "aria-label": hint,
          maxlength: 256,
          oninput: typed,
        }),
        choice("team", "Team", teamChoices(filter.team)),
        choices.map(([name, label, options]) => choice(name, label, Object.entries(options))),
        h("input.label", { key: "user", name: "user", value: params.user, placeholder: "User", "aria-label": "User", oninput: typed }),
        h("input.label", { name: "label", value: params.label, placeholder: "label=value", "aria-label": "Label", oninput: typed }),
      ),
      h("section.card.flush", { "aria-label": title, "aria-busy": String(!page && !problem) }, body()),
      (trail.length > 0 || page?.before != null) &&
        h(
          "nav.pager",
          { "aria-label": "Pages" },
          turn("Newer", trail.length > 0 && trail.slice(0, -1)),
          h("span.muted", null, `Page ${trail.length + 1}`),
          turn(page?.timed_out ? "Search further" : "Older", page?.before != null && [...trail, page.before]),
        ),
    );
  }

  onOverview(signal, () => {
    const stale = !problem?.lasting && Date.now() - refreshedAt > REFRESH_MS;
    if (stale && !reading) read();
    draw();
  });
  draw();
  read();
  return title;
}
