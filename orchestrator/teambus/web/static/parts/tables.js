// Tasks and sessions as tables.

import { h } from "../dom.js";
import { dollars } from "../format.js";
import { chatLink, labelLinks, pill, status, table, taskLink, when } from "./pieces.js";

export function taskTable(rows, { withTeam = true } = {}) {
  const columns = [
    ["Message", (row) => taskLink(row.task_id, h("bdi", null, row.message.trim() || row.task_id)), "main"],
    withTeam && ["Team", (row) => row.team, "team"],
    ["Session", (row) => chatLink(row.team, row.session_id, row.session_id), "id wide"],
    ["Status", (row) => status(row.status, row.warnings), "state"],
    rows.some((row) => row.cost) && ["Cost", (row) => (row.cost == null ? "" : dollars(row.cost)), "figure bare"],
    ["Submitted", (row) => when(row.at), "time"],
  ];
  return table(columns.filter(Boolean), rows, (row) => row.task_id);
}

export function sessionTable(rows) {
  const columns = [
    ["First message", (row) => chatLink(row.team, row.session_id, h("bdi", null, row.title.trim() || row.session_id)), "main"],
    ["Session", (row) => row.session_id, "id wide"],
    ["Team", (row) => row.team, "team"],
    ["Active agent", (row) => row.agent_name, "wide"],
    rows.some((row) => Object.keys(row.labels).length) && ["Labels", (row) => labelLinks(row.labels, "sessions")],
    ["Status", (row) => (row.banned ? pill("bad", "Banned") : status(row.status)), "state"],
    ["Last used", (row) => when(row.at), "time"],
  ];
  return table(columns.filter(Boolean), rows, (row) => JSON.stringify([row.team, row.session_id]));
}
