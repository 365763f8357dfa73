// Every team on the bus, and how today has gone.

import { href } from "../address.js";
import { h, patch } from "../dom.js";
import { count, KINDS } from "../format.js";
import { agentsOf, onOverview, overview } from "../overview.js";
import { health, toneOf } from "../parts/health.js";
import { heading, loading, named, notice, pill, withCode } from "../parts/pieces.js";
import { totals, watchReport } from "../parts/totals.js";

export function teamsView(root, _params, signal) {
  let report = null;

  function draw() {
    const { teams } = overview;
    const none = () => notice("No teams yet", withCode("Start one with `teambus up APP`, and it will show here."));
    patch(
      root,
      heading("Teams", "Every team that is defined on this bus.", h("a.button", { href: href("overview") }, "Open the overview")),
      teams?.length > 0 && h("section.stack.today", { "aria-label": "Today" }, h("h2.eyebrow", null, "Today, in UTC"), report && totals(report)),
      !teams ? loading() : teams.length ? h("div.tiles", null, teams.map(tile)) : none(),
    );
  }
  onOverview(signal, draw);
  watchReport({ days: 1 }, signal, (news) => {
    ({ report } = news);
    draw();
  });
  draw();
  return "Teams";
}

function tile(team) {
  const agents = agentsOf(team);
  const { tone, label } = health(team);
  const chip = (agent) =>
    h(
      "li",
      null,
      h("span.dot", { class: toneOf(agent) }),
      h("bdi.cut", null, agent.path.join(" / ")),
    );
  return h(
    "section.card.tile",
    { key: team.name },
    h(
      "header",
      null,
      h("h2.cut", null, h("a", { href: href("team", { name: team.name }) }, named(team.name))),
      pill(tone, label),
    ),
    h("p.muted", null, `${KINDS[team.kind]} · ${count(agents.length, "agent")}`),
    h("ul.chips", null, agents.map(chip)),
    h("a.button", { href: href("chat", { team: team.name }), "aria-label": `Chat with ${team.name}` }, "Chat"),
  );
}
