// How a team and its agents are doing, in a few words.

import { ago } from "../format.js";
import { agentsOf, overview } from "../overview.js";
import { now } from "../task.js";

/** While work waits for a model, it is tried every few seconds. After this long, nobody knows how it is. */
const FRESH_SECONDS = 15;
const STATES = { down: "down", recovering: "recovering", rate_limited: "rate limited", failing: "failing" };

export const isFresh = (model) => !model.failed_at || model.failed_at > now() - FRESH_SECONDS;
export const modelTrouble = (agent) => agent.models.find((model) => model.state !== "up");

export function stateOf(model) {
  return isFresh(model) ? STATES[model.state] : `failed when last tried, ${ago(model.failed_at, { exact: true })}`;
}

export function health(team) {
  const agents = agentsOf(team);
  const absent = agents.filter((agent) => !agent.replicas).length;
  const held = Object.values(team.held_back).reduce((sum, tasks) => sum + tasks, 0);
  const failed = agents.flatMap((agent) => agent.models).filter((model) => ["down", "failing"].includes(model.state));
  const fresh = failed.find(isFresh);
  if (overview.problem) return { tone: "idle", label: "Not known" };
  if (!team.served) return { tone: "bad", label: "No coordinator" };
  if (absent) return { tone: "warn", label: `${absent} without a worker` };
  if (fresh) return { tone: "warn", label: `A model is ${fresh.state}` };
  if (held) return { tone: "warn", label: `${held} held back` };
  if (team.triggers.some((trigger) => trigger.problem)) return { tone: "warn", label: "A trigger has a problem" };
  if (failed.length) return { tone: "warn", label: `A model failed ${ago(Math.max(...failed.map((model) => model.failed_at)), { exact: true })}` };
  return { tone: "good", label: "Up" };
}

export function toneOf(agent, busy = agent.load > 0) {
  if (overview.problem) return "idle";
  if (!agent.replicas) return "bad";
  return modelTrouble(agent) ? "warn" : busy ? "busy" : "good";
}
