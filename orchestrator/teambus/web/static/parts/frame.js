// What surrounds every view: navigation, the theme, and the state of the connection.

import { here, href } from "../address.js";
import { h, patch } from "../dom.js";
import { overview } from "../overview.js";
import { health } from "./health.js";
import { withCode } from "./pieces.js";

const THEME_KEY = "teambus-theme";
const THEMES = ["auto", "light", "dark"];
let theme = THEMES.find((name) => name === localStorage.getItem(THEME_KEY)) ?? "auto";

export function drawFrame() {
  const { view, params } = here();
  const { teams, approvals, questions, problem } = overview;
  const link = (to, current, ...label) => h("a", { href: to, key: to, "aria-current": current && "page" }, label);
  const state = problem ? ["bad", "Reconnecting"] : teams ? ["good", "Live"] : ["idle", "Connecting"];
  document.documentElement.dataset.theme = theme;
  patch(
    document.getElementById("side"),
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), h("span", null, "teambus")),
    h(
      "nav.views",
      { "aria-label": "Views" },
      link(href(""), view === "", "Teams"),
      link(href("overview"), view === "overview", "Overview"),
      link(href("sessions"), view === "sessions", "Sessions"),
      link(href("tasks"), view === "tasks" || view === "task", "Tasks"),
      link(href("approvals"), view === "approvals", "Approvals ", approvals > 0 && h("span.badge", null, approvals)),
      link(href("questions"), view === "questions", "Questions ", questions > 0 && h("span.badge", null, questions)),
    ),
    teams?.length > 0 &&
      h(
        "nav.teams",
        { "aria-label": "Teams" },
        h("p.eyebrow", null, "On the bus"),
        teams.map((team) =>
          link(
            href("team", { name: team.name }),
            team.name === { team: params.name, chat: params.team }[view],
            h("span.dot", { class: health(team).tone }),
            h("span.cut", null, team.name),
          ),
        ),
      ),
    h(
      "div.foot",
      null,
      h("span.connection", null, h("span.dot", { class: state[0] }), state[1]),
      h("button.quiet", { onclick: nextTheme }, `Theme: ${theme}`),
    ),
  );
  patch(
    document.getElementById("banner"),
    problem && h("p", null, withCode(problem.message), " This page will catch up by itself."),
  );
}

function nextTheme() {
  theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  localStorage.setItem(THEME_KEY, theme);
  drawFrame();
}
