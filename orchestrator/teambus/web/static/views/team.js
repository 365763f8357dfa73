// One team: its live graph, what it is doing, its agents, its triggers and its latest tasks.

import { href } from "../address.js";
import { follow, get, poll } from "../api.js";
import { drawing, h, patch } from "../dom.js";
import { clock, count, dollars, KINDS } from "../format.js";
import { agentsOf, onOverview, overview, teamNamed } from "../overview.js";
import { Graph } from "../parts/graph.js";
import { health, modelTrouble, stateOf } from "../parts/health.js";
import { card, heading, loading, named, noSuchTeam, pill, problemLine, table, taskLink } from "../parts/pieces.js";
import { told } from "../parts/story.js";
import { taskTable } from "../parts/tables.js";
import { triggerTable } from "../parts/triggers.js";
import { connected } from "../task.js";

const ACTIVITY_LINES = 40;
const LATEST_TASKS = 6;

const AGENT_COLUMNS = [
  ["Agent", (agent) => [named(agent.path.join(" / ")), agent.remote && [" ", pill("idle", "remote")]], "label"],
  ["Role", (agent) => agent.role || "–", "prose wide"],
  [
    "Tools",
    (agent) => (agent.tools.length ? agent.tools.map((tool) => [h("code", null, tool), " "]) : "–"),
    "prose wide",
  ],
  ["Model", modelState, "prose"],
  ["Replicas", (agent) => agent.replicas, "figure"],
  ["Working on", (agent) => agent.load, "figure money"],
  ["Queued", (agent) => agent.queue.waiting, "figure"],
];

/** Each of its models, as the replica that fares worst finds it. */
function modelState(agent) {
  const line = (id) => {
    const model = agent.models.find((each) => each.id === id && each.state !== "up");
    return h("p", { key: id }, named(id), model && [" ", pill("warn", stateOf(model)), model.cause && ` ${model.cause}`]);
  };
  return agent.models.length ? [...new Set(agent.models.map(({ id }) => id))].map(line) : null;
}

function quotaOf({ quota }) {
  if (!quota) return null;
  const limits = [quota.cost && dollars(quota.cost), quota.tokens && count(quota.tokens, "token")].filter(Boolean);
  return ` · each user may spend ${limits.join(" or ")} ${quota.period === "hour" ? "an" : "a"} ${quota.period}`;
}

export function teamView(root, { name = "" }, signal) {
  const [top, picture, feed, rest] = [h("div.stack"), card("Live graph"), h("div.feed", { tabindex: 0 }), h("div.stack")];
  const live = h("div.live", null, picture, card("Activity", feed));
  const graph = new Graph(picture, name, signal);
  const activity = [];
  let [heard, tasks, problem] = [0, null, null];

  const redraw = drawing(signal, () => {
    const team = teamNamed(name);
    live.hidden = rest.hidden = !team;
    if (!team) return patch(top, overview.teams ? noSuchTeam(name) : loading());
    const [agents, { tone, label }] = [agentsOf(team), health(team)];
    const backlog = team.inbox.waiting > 0 && ` · ${team.inbox.waiting} in its inbox`;
    const held = Object.entries(team.held_back).filter(([, tasks]) => tasks);
    const heldBack = held.map(([priority, tasks]) => count(tasks, `${priority}-priority task`)).join(" and ");
    const trouble = agents.map(modelTrouble).find(Boolean);
    const why = trouble ? `of the model ${trouble.id} (${stateOf(trouble)})` : "the team is overloaded";
    patch(
      top,
      heading(
        name,
        [pill(tone, label), ` ${KINDS[team.kind]} · ${count(agents.length, "agent")}`, backlog, quotaOf(team)],
        h("a.button", { href: href("overview", { team: name }) }, "Overview"),
        h("a.button", { href: href("sessions", { team: name }) }, "Sessions"),
        h("a.button", { href: href("tasks", { team: name }) }, "Tasks"),
        h("a.button.primary", { href: href("chat", { team: name }) }, "New chat"),
      ),
      held.length > 0 && h("p.held", null, `Held back, because ${why}: ${heldBack}. Their deadlines have not begun to run.`),
    );
    const quiet = h("p.muted", null, "Transfers, tool calls and results show here as they happen.");
    patch(feed, activity.length ? activity.map(activityLine) : quiet);
    const latest = tasks?.length ? taskTable(tasks, { withTeam: false }) : h("p.muted", null, "No recent tasks.");
    patch(
      rest,
      card(
        "Agents",
        table(AGENT_COLUMNS, agents, (agent) => JSON.stringify(agent.path)),
      ),
      team.triggers.length > 0 && card("Triggers", triggerTable(team.triggers)),
      card(
        "Latest tasks",
        tasks ? latest : (problemLine(problem) ?? loading()),
        h("p.more", null, listed("went_wrong", "What went wrong"), " · ", listed("waiting", "Waiting"), " · ", listed("scheduled", "Scheduled")),
      ),
    );
  });

  const listed = (status, label) => h("a", { href: href("tasks", { team: name, status }) }, label);

  function take(event) {
    if (event.type === "open") return connected(event, []);
    graph.take(event);
    if ((event.type === "model_call" && event.reason !== "summary") || !told(event)) return;
    activity.unshift({ ...event, number: heard++ });
    activity.splice(ACTIVITY_LINES);
    redraw();
  }

  root.append(top, live, rest);
  live.hidden = true;
  onOverview(signal, redraw);
  follow("team/events", { team: name }, signal, take, redraw);
  poll(signal, 2000, async () => {
    try {
      tasks = (await get("tasks", { team: name }, signal)).rows.slice(0, LATEST_TASKS);
    } catch (error) {
      problem = error;
    }
    redraw();
  });
  redraw();
  return name;
}

function activityLine(event) {
  const [tone, sentence] = told(event);
  const time = event.task_id ? taskLink(event.task_id, clock(event.at)) : clock(event.at);
  return h(
    "p.line",
    { key: event.number },
    h("i.mark", { class: tone }),
    h("span.what", null, sentence),
    h("span.cost", null, time),
  );
}
