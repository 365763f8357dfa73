// A report's headline figures, and keeping a report up to date.

import { href } from "../address.js";
import { get, poll } from "../api.js";
import { h } from "../dom.js";
import { count, dollars, duration, number } from "../format.js";
import { figures, named } from "./pieces.js";

const EVERY_MS = 5000;

/** Calls `take` with `{ report }` or `{ problem }`, now and then again and again. */
export function watchReport(params, signal, take) {
  let report = null;
  poll(signal, () => (report ? EVERY_MS : 1000), async () => {
    const found = await get("report", params, signal).catch((problem) => problem);
    if (signal.aborted) return;
    if (!(found instanceof Error)) report = found;
    take({ report, problem: found instanceof Error ? found : null });
  });
}

export function costOf({ cost, is_all_priced }) {
  if (is_all_priced) return dollars(cost);
  return cost > 0 ? `Over ${dollars(cost)}` : "No price";
}

export function slowestOf({ agents }) {
  const timed = agents.filter((agent) => agent.seconds_per_task !== null);
  return timed.sort((one, other) => other.seconds_per_task - one.seconds_per_task)[0];
}

export function totals(report, team) {
  const { total } = report;
  const slowest = slowestOf(report);
  const wentWrong = h("a", { href: href("tasks", { team, status: "went_wrong" }) }, "What went wrong");
  const unpriced = !total.is_all_priced && "Some models have no price";
  return [
    figures([
      ["Tasks ended", number(total.tasks), report.user_count > 0 && count(report.user_count, "active user")],
      ["Failed", number(total.failed), wentWrong],
      ["Cost", costOf(total), unpriced || `${number(total.tokens)} tokens`],
      ["Slowest agent", slowest ? named(slowest.name) : "–", slowest && [`${duration(slowest.seconds_per_task)} per task`, !team && [", in ", named(slowest.team)]]],
    ]),
    report.is_behind && h("p.held", null, "The latest work is not counted yet, because no coordinator is up."),
  ];
}
