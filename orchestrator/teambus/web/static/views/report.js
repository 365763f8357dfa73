// The overview for operators: tasks, failures and cost over time, and by agent and by user.

import { href, moveTo } from "../address.js";
import { h, patch } from "../dom.js";
import { dollars, duration, number } from "../format.js";
import { onOverview } from "../overview.js";
import { chart, sparkline } from "../parts/chart.js";
import { card, heading, loading, named, pill, problemLine, select, table, teamChoices } from "../parts/pieces.js";
import { costOf, slowestOf, totals, watchReport } from "../parts/totals.js";

const RANGES = [["1", "Today, by hour"], ["7", "Last 7 days"], ["30", "Last 30 days"], ["90", "Last 90 days"]];
const SPLITS = [["", "In all"], ["agents", "By agent"], ["users", "By user"]];
const MOST_LINES = 5;
const COLOURS = 10;
const USERS_SHOWN = 20;
const HOUR = 3600;

export function reportView(root, params, signal) {
  const chosen = { days: "7", ...params };
  let [report, problem, reading] = [null, null, null];

  function read() {
    reading?.abort();
    reading = new AbortController();
    [report, problem] = [null, null];
    watchReport({ team: chosen.team, days: chosen.days }, AbortSignal.any([signal, reading.signal]), (news) => {
      ({ report, problem } = news);
      draw();
    });
  }

  function choice(name, label, options) {
    return select(label, options, chosen[name], (value) => {
      chosen[name] = value;
      moveTo("overview", chosen);
      if (name !== "by") read();
      draw();
    });
  }

  function draw() {
    patch(
      root,
      heading("Overview", "Tasks count on the day that they end. Days and hours are in UTC."),
      h(
        "div.filters",
        null,
        choice("team", "Team", teamChoices(chosen.team)),
        choice("days", "Period", RANGES),
        chosen.days !== "1" && choice("by", "Split the plots", SPLITS),
      ),
      problemLine(problem),
      report ? body(report, chosen) : !problem && loading(),
    );
  }

  onOverview(signal, () => report || draw());
  read();
  draw();
  return "Overview";
}

function body(report, { team, by }) {
  const shares = report.step === HOUR ? null : { agents: report.agents, users: report.users }[by];
  const hasManyTeams = new Set([...report.agents, ...report.users].map((share) => share.team)).size > 1;
  const nameOf = (share) => `${share.name ?? "No user"}${hasManyTeams ? ` (${share.team})` : ""}`;

  /** A name has one colour in all three plots. */
  const coloured = [];
  const colourOf = (name) => (coloured.includes(name) ? coloured.indexOf(name) : coloured.push(name) - 1) % COLOURS;

  function plot(title, field, tone, write) {
    const series = shares
      ?.filter((share) => share.total[field] > 0)
      .sort((one, other) => other.total[field] - one.total[field])
      .map((share) => ({ name: nameOf(share), values: share.days.map((day) => day[field]) }));
    const drawn = series?.length ? series.slice(0, MOST_LINES).map((one) => ({ ...one, colour: colourOf(one.name) })) : [{ values: report.periods.map((period) => period[field]) }];
    const more = series?.length > MOST_LINES && h("p.hint", null, `The ${MOST_LINES} highest of those below.`);
    return card(title, chart({ title, tone, labels: labelsOf(report), series: drawn, write, isCount: field !== "cost" }), more);
  }

  const hasNoPrices = !report.total.is_all_priced && report.total.cost === 0;
  const others = report.users.length >= USERS_SHOWN;
  return [
    totals(report, team),
    h(
      "div.plots",
      null,
      plot("Tasks", "tasks", "busy", number),
      plot("Failures", "failed", "bad", number),
      hasNoPrices ? plot("Tokens", "tokens", "code", number) : plot("Cost", "cost", "code", dollars),
    ),
    card("Agents", report.agents.length ? agentTable(report) : nothing()),
    card(
      "Users",
      report.users.length ? userTable(report) : nothing(),
      others && h("p.hint", null, `Those who cost the most, of ${number(report.user_count)}. `, h("code", null, "teambus usage --by user"), " lists all."),
    ),
  ];
}

const nothing = () => h("p.muted", null, "No task has ended in this period.");

function labelsOf({ since, step, periods }) {
  const style = step === HOUR ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } : { day: "numeric", month: "short" };
  const format = new Intl.DateTimeFormat([], { ...style, timeZone: "UTC" });
  return periods.map((_, index) => format.format((since + index * step) * 1000));
}

function commonColumns(report) {
  return [
    ["Team", (share) => named(share.team), "team"],
    report.step !== HOUR && ["Tasks by day", (share) => sparkline(share.days.map((day) => day.tasks)), "trend wide"],
    ["Tasks", (share) => number(share.total.tasks), "figure"],
    ["Failed", (share) => number(share.total.failed), "figure"],
    ["Tokens", (share) => number(share.total.tokens), "figure wide"],
    ["Cost", (share) => costOf(share.total), "figure money"],
  ].filter(Boolean);
}

const keyOf = (share) => JSON.stringify([share.team, share.name]);

function agentTable(report) {
  const slowest = slowestOf(report);
  const name = (agent) => [named(agent.name), agent === slowest && report.agents.length > 1 && [" ", pill("warn", "Slowest")]];
  const time = (agent) => (agent.seconds_per_task === null ? "–" : duration(agent.seconds_per_task));
  return table([["Agent", name, "label"], ...commonColumns(report), ["Time per task", time, "figure money"]], report.agents, keyOf);
}

function userTable(report) {
  const name = ({ name, team }) => {
    if (name === null || name === "(erased)") return h("span.muted", null, name ?? "No user");
    return h("a", { href: href("tasks", { team, user: name }) }, named(name));
  };
  const quota = ({ quota_used: used }) => {
    if (used === null) return "–";
    return used >= 1 ? pill("bad", "All of it") : `${Math.floor(used * 100)}%`;
  };
  return table([["User", name, "label"], ...commonColumns(report), ["Quota used", quota, "figure money"]], report.users, keyOf);
}
