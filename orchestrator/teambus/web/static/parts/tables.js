// Tasks and sessions as tables.

import { href } from "../address.js";
import { h } from "../dom.js";
import { dollars } from "../format.js";
import { chatLink, labelLinks, named, pill, status, table, taskLink, when, withCode } from "./pieces.js";

const userColumn = (rows, view) =>
  rows.some((row) => row.user_id) && [
    "User",
    (row) => row.user_id && h("a", { href: href(view, { user: row.user_id }) }, named(row.user_id)),
    "user",
  ];

export function taskTable(rows, { withTeam = true } = {}) {
  const columns = [
    ["Message", message, "main"],
    withTeam && ["Team", (row) => row.team, "team"],
    userColumn(rows, "tasks"),
    ["Session", (row) => chatLink(row.team, row.session_id, row.session_id), "id wide"],
    ["Status", (row) => status(row.status, row.warnings, row.is_held_up), "state"],
    rows.some((row) => row.cost) && ["Cost", (row) => (row.cost == null ? "" : dollars(row.cost)), "figure bare"],
    ["Submitted", (row) => when(row.at), "time"],
  ];
  return table(columns.filter(Boolean), rows, (row) => row.task_id);
}

function message(row) {
  const sender = row.trigger && h("span.tag.muted", null, "From ", row.trigger === "ctx.submit" ? "a task" : named(row.trigger));
  const retry = row.retry_of && [" ", h("span.tag.muted", null, "Retry")];
  const tags = [sender, retry, ...labelLinks(row.labels, "tasks")].filter(Boolean);
  return [
    taskLink(row.task_id, h("bdi", null, row.message.trim() || row.task_id)),
    row.cause && h("p.cause", { title: row.cause }, withCode(row.cause)),
    tags.length > 0 && h("div.tags", null, tags),
  ];
}

export function sessionTable(rows) {
  const columns = [
    ["First message", (row) => chatLink(row.team, row.session_id, h("bdi", null, row.title.trim() || row.session_id)), "main"],
    ["Session", (row) => row.session_id, "id wide"],
    ["Team", (row) => row.team, "team"],
    userColumn(rows, "sessions"),
    ["Active agent", (row) => row.agent_name, "wide"],
    rows.some((row) => Object.keys(row.labels).length) && ["Labels", (row) => labelLinks(row.labels, "sessions")],
    ["Status", (row) => (row.banned ? pill("bad", "Banned") : status(row.status)), "state short"],
    ["Last used", (row) => when(row.at), "time"],
  ];
  return table(columns.filter(Boolean), rows, (row) => JSON.stringify([row.team, row.session_id]));
}
