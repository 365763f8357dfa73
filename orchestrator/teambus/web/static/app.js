// The page's entry point: it shows the view that the address names.

import { here } from "./address.js";
import { h, patch } from "./dom.js";
import { onOverview, watchOverview } from "./overview.js";
import { drawFrame } from "./parts/frame.js";
import { notice } from "./parts/pieces.js";
import { restorePlace } from "./place.js";
import { chatView } from "./views/chat.js";
import { sessionsView, tasksView } from "./views/lists.js";
import { reportView } from "./views/report.js";
import { taskView } from "./views/task.js";
import { teamView } from "./views/team.js";
import { teamsView } from "./views/teams.js";
import { approvalsView, questionsView } from "./views/waits.js";

const VIEWS = new Map([
  ["", teamsView],
  ["overview", reportView],
  ["team", teamView],
  ["chat", chatView],
  ["sessions", sessionsView],
  ["tasks", tasksView],
  ["task", taskView],
  ["approvals", approvalsView],
  ["questions", questionsView],
]);
const main = document.getElementById("view");
const forever = new AbortController().signal;
let shown = null;

function nowhere(root) {
  patch(root, notice("There is no such page", h("a", { href: "#/" }, "See the teams")));
}

/** A view draws into `root` until its signal is aborted, and returns its title. */
function show() {
  const { view, params } = here();
  const root = h("div.page");
  main.replaceChildren(root);
  if (shown) main.focus();
  shown?.abort();
  shown = new AbortController();
  const title = (VIEWS.get(view) ?? nowhere)(root, params, shown.signal);
  document.title = title ? `${title} · teambus` : "teambus";
  drawFrame();
  restorePlace(root, shown.signal);
}

document.getElementById("skip").onclick = () => main.focus();
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const field = main.querySelector("input[type=search], .composer textarea");
  if (event.key === "/" && field && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    field.focus();
  }
});
onOverview(forever, drawFrame);
watchOverview(forever);
show();
