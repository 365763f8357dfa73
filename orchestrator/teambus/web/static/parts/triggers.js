// A team's schedules, subscriptions and notices.

import { h } from "../dom.js";
import { count, date } from "../format.js";
import { now } from "../task.js";
import { named, pill, status, table, taskLink, withCode } from "./pieces.js";

const COLUMNS = [
  ["Trigger", (trigger) => named(trigger.name), "label"],
  ["Source", (trigger) => (trigger.source ? h("code", null, trigger.source) : "Each task that ends"), "prose"],
  ["Next", next, "prose"],
  ["Last task", lastTask, "prose"],
  ["Problems", problems, "prose"],
];

export const triggerTable = (triggers) => table(COLUMNS, triggers, (trigger) => trigger.name);

function next({ kind, next_at, backlog }) {
  if (kind === "schedule") return next_at && `${date(next_at)}${next_at < now() - 5 ? ", overdue" : ""}`;
  return backlog === null ? "Not known" : `${count(backlog, kind === "notices" ? "notice" : "message")} waiting`;
}

function lastTask({ kind, last_task_id, last_status }) {
  if (!last_task_id) return kind === "notices" ? "" : "None yet";
  return last_status ? taskLink(last_task_id, status(last_status)) : "Erased";
}

function problems({ skipped, set_aside, failing, problem }) {
  return [
    skipped > 0 && [pill("warn", `${count(skipped, "tick")} skipped`), " "],
    set_aside > 0 && [pill("warn", `${set_aside} set aside`), " "],
    failing > 0 && [pill("bad", `${failing} failing`), " "],
    problem && withCode(problem),
  ];
}
