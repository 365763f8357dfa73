// Tasks and sessions as tables.

import { h } from "../dom.js";
import { chatLink, pill, status, table, taskLink, when } from "./pieces.js";

export function taskTable(rows, { withTeam = true } = {}) {
  const columns = [
    ["Message", (row) => taskLink(row.task_id, h("bdi", null, row.message.trim() || row.task_id)), "main"],
    withTeam && ["Team", (row) => row.team, "wide"],
    ["Session", (row) => chatLink(row.team, row.session_id, row.session_id), "id wide"],
    ["Status", (row) => status(row.status), "state"],
    ["Submitted", (row) => when(row.at), "time"],
  ];
  return table(columns.filter(Boolean), rows, (row) => row.task_id);
}

export function sessionTable(rows) {
  const columns = [
    ["Session", (row) => chatLink(row.team, row.session_id, h("bdi", null, row.session_id)), "main"],
    ["Team", (row) => row.team, "wide"],
    ["Active agent", (row) => row.agent_name, "wide"],
    ["Status", (row) => (row.banned ? pill("bad", "Banned") : status(row.status)), "state"],
    ["Last used", (row) => when(row.at), "time"],
  ];
  return table(columns, rows, (row) => JSON.stringify([row.team, row.session_id]));
}
