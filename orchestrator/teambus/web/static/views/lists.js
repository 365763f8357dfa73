// Sessions and tasks, searched and paged. The address holds the search and the page, so both survive going back.

import { href } from "../address.js";
import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { onOverview, overview } from "../overview.js";
import { heading, loading, named, notice, problemLine } from "../parts/pieces.js";
import { sessionTable, taskTable } from "../parts/tables.js";

const TYPING_MS = 250;
const REFRESH_MS = 3000;

export const tasksView = (...given) =>
  listView(...given, {
    view: "tasks",
    title: "Tasks",
    about: "Newest first.",
    hint: "Search text or ids",
    table: taskTable,
  });

export const sessionsView = (...given) =>
  listView(...given, {
    view: "sessions",
    title: "Sessions",
    about: "Most recently used first.",
    hint: "Search ids",
    table: sessionTable,
  });

function listView(root, params, signal, { view, title, about, hint, table }) {
  const filter = { team: params.team, session: params.session, q: params.q };
  /** The cursor of each page up to this one, but the first. */
  let trail = params.pages?.split(",") ?? [];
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

  function go(pages, changes = {}) {
    if (signal.aborted) return;
    Object.assign(filter, changes);
    [trail, page, problem] = [pages, null, null];
    history.replaceState(null, "", href(view, { ...filter, pages: trail.join(",") }));
    draw();
    read();
  }

  function typed({ target }) {
    clearTimeout(timer);
    timer = setTimeout(() => go([], { q: target.value }), TYPING_MS);
  }

  function body() {
    if (!page) return problemLine(problem) ?? loading();
    if (page.rows.length) return table(page.rows);
    if (page.timed_out) return notice("Nothing so far", `The search stopped before it reached the oldest ${view}.`);
    if (filter.q)
      return notice("Nothing matches", `No ${trail.length ? "older " : ""}${view} hold “`, named(filter.q), "”.");
    return notice(
      `No ${trail.length ? "older " : ""}${view}`,
      h("a", { href: "#/" }, "Chat with a team"),
      " to start one.",
    );
  }

  function draw() {
    const teams = new Set([filter.team, ...(overview.teams ?? []).map((team) => team.name)].filter(Boolean));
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
          value: params.q,
          placeholder: hint,
          "aria-label": hint,
          maxlength: 256,
          oninput: typed,
        }),
        h(
          "select",
          { "aria-label": "Team", onchange: ({ target }) => go([], { team: target.value }) },
          h("option", { value: "" }, "All teams"),
          [...teams].map((name) => h("option", { key: name, value: name, selected: name === filter.team }, name)),
        ),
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
    // A search may scan for seconds, so it is not repeated unless it failed.
    const stale = (problem ? !problem.lasting : !filter.q && !page?.timed_out) && Date.now() - refreshedAt > REFRESH_MS;
    if (stale && !reading) read();
    draw();
  });
  draw();
  read();
  return title;
}
