// The teams as last seen, which every view shares. Its polling is also how the page knows that it is cut off.

import { get, lastFailure, poll } from "./api.js";
import { askAgain } from "./remote.js";

const EVERY_MS = 1000;
const changes = new EventTarget();

/** `reachedAt` is when the last request that succeeded was sent. */
export const overview = { teams: null, approvals: 0, questions: 0, problem: null, reachedAt: 0 };
export const teamNamed = (name) => overview.teams?.find((team) => team.name === name);

export function onOverview(signal, listener) {
  changes.addEventListener("change", listener, { signal });
}

export function watchOverview(signal) {
  poll(signal, EVERY_MS, async () => {
    const [before, reachedAt] = [overview.reachedAt, Date.now()];
    try {
      Object.assign(overview, await get("overview", {}, signal), { problem: null, reachedAt });
      if (lastFailure.at >= before) askAgain();
    } catch (problem) {
      overview.problem = problem;
    }
    changes.dispatchEvent(new Event("change"));
  });
}

/** Every agent in a team's tree, each with the names of the nested teams above it. */
export function agentsOf(team, above = []) {
  return team.members.flatMap((member) =>
    member.kind ? agentsOf(member, [...above, member.name]) : [{ ...member, path: [...above, member.name] }],
  );
}
