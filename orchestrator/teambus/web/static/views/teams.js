// Every team on the bus.

import { href } from "../address.js";
import { h, patch } from "../dom.js";
import { count, KINDS } from "../format.js";
import { agentsOf, onOverview, overview } from "../overview.js";
import { heading, health, loading, named, notice, pill, toneOf, withCode } from "../parts/pieces.js";

export function teamsView(root, _params, signal) {
  function draw() {
    const { teams } = overview;
    const none = () => notice("No teams yet", withCode("Start one with `teambus up APP`, and it will show here."));
    patch(
      root,
      heading("Teams", "Every team that is defined on this bus."),
      !teams ? loading() : teams.length ? h("div.tiles", null, teams.map(tile)) : none(),
    );
  }
  onOverview(signal, draw);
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
