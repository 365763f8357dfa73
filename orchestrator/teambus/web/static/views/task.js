// One task: its figures, its timeline, its outcome and every step.

import { href } from "../address.js";
import { follow, get, poll } from "../api.js";
import { drawing, h, patch } from "../dom.js";
import { date, dollars, duration, number } from "../format.js";
import { onOverview } from "../overview.js";
import { Controls } from "../parts/controls.js";
import { outcome, request, requestOf } from "../parts/outcome.js";
import { card, figures, heading, labelLinks, loading, named, notice, status, withCode } from "../parts/pieces.js";
import { storyLine } from "../parts/story.js";
import { timeline } from "../parts/timeline.js";
import { hasCard, waitCard } from "../parts/waits.js";
import { onArrival } from "../remote.js";
import { connected, now, Task } from "../task.js";

const ERASED = { message: "It was erased, and its id now belongs to another task. Reload to see that one." };

export function taskView(root, { id = "" }, signal) {
  const task = new Task(id);
  let problem = null;
  /** The id of its last retry, and its session's labels. */
  let latest = { task_id: id, labels: {} };

  const redraw = drawing(signal, () => {
    if (problem) return patch(root, notice("This task cannot be shown", withCode(problem.message)));
    if (!task.view) return patch(root, loading());
    for (const about of controls.pending.tasks) if (about.task_id === id && !task.acceptedAt) task.describe(about);
    const steps = task.story.map((event) => storyLine(event, task)).filter(Boolean);
    patch(
      root,
      top(),
      figures(figuresOf(task), "eight"),
      card("Timeline", timeline(task, reveal)),
      h(
        "div.halves",
        null,
        card("Exchange", h("div.exchange", null, requestOf(task), task.story.map(said), outcome(task, controls, controls.pending.delay))),
        card("Steps", steps.length ? steps : h("p.muted", null, "No step has been stored yet.")),
      ),
    );
  });
  const controls = new Controls(redraw);

  function top() {
    const { team, session_id: session, user_id: user } = task.view;
    const isRetried = task.result && latest.task_id !== id;
    const canRetry = task.result && task.status !== "done" && !isRetried;
    return heading(
      ["Task ", h("bdi.id", null, id)],
      [
        status(task.status, task.result?.warnings, Boolean(controls.pending.delay)),
        [" ", h("a", { href: href("team", { name: team }) }, named(team))],
        user && [" · for ", h("a", { href: href("tasks", { user }) }, named(user))],
        ` · submitted ${date(task.view.submitted_at)}`,
        labelLinks({ ...latest.labels, ...task.labels }, "tasks"),
      ],
      !task.result && controls.cancel(id),
      isRetried && h("a.button", { href: href("task", { id: latest.task_id }) }, "Open its retry"),
      canRetry && controls.retry(id, (again) => location.assign(href("task", { id: again }))),
      h("a.button", { href: href("chat", { team, session }) }, "Open session"),
    );
  }

  /** What passed between the team and a person. */
  function said(event) {
    if (event.type === "task_joined") return request(event.content, event.attachments, { id: event.message_id, at: event.at });
    const wait = task.waitOf(event);
    return wait && hasCard(wait) && waitCard(wait, controls);
  }

  function reveal(eventId) {
    const step = root.querySelector(`.step[data-key="${CSS.escape(eventId)}"]`);
    if (step instanceof HTMLDetailsElement) step.open = true;
    step.firstChild.focus({ focusVisible: true });
  }

  function take(event) {
    if (event.type === "open") return connected(event, [task]);
    if (event.task_id !== id) return location.replace(href("task", { id: event.task_id })); // Its message has joined that.
    const isFirst = !task.view;
    task.take(event);
    if (isFirst) poll(signal, 1000, checkOnIt);
    redraw();
  }

  /** A task's events end with its result. After that it may still be retried, or erased. */
  async function checkOnIt() {
    if (problem) return;
    const found = await get("task/latest", { id }, signal).catch((error) => error);
    if (found.lasting) problem = found;
    else if (found instanceof Error || JSON.stringify(found) === JSON.stringify(latest)) return;
    else if (found.task_id === id && found.submitted_at !== task.view.submitted_at) problem = ERASED;
    else latest = found;
    redraw();
  }

  follow("task/events", { id }, signal, take, (error) => {
    problem = error;
    redraw();
  });
  controls.watch(signal, () => task.view && !task.result && { team: task.view.team, session: task.view.session_id });
  onArrival(signal, redraw);
  onOverview(signal, () => task.result || redraw());
  poll(signal, 250, () => task.openTurns.length && redraw());
  redraw();
  return "Task";
}

function figuresOf(task) {
  const all = (type) => task.story.filter((event) => event.type === type);
  const sum = (events, read) => events.reduce((total, event) => total + (read(event) ?? 0), 0);
  const usages = (task.result ? [task.result] : task.story)
    .map(({ usage }) => usage)
    .filter((usage) => usage?.input_tokens || usage?.output_tokens || usage?.cost);
  const end = task.finishedAt ?? now();
  const isPriced = usages.length > 0 && usages.every((usage) => usage.cost != null);
  return [
    ["Waited", task.status === "scheduled" ? "–" : duration(Math.max((task.startedAt ?? end) - task.submittedAt, 0))],
    ["Duration", task.startedAt ? duration(end - task.startedAt) : "–"],
    ["Model calls", number(all("model_call").length + task.view.failed_model_calls.length)],
    ["Tool calls", number(all("tool_call").filter((call) => call.reason !== "denied").length)],
    ["Tokens in", number(sum(usages, (usage) => usage.input_tokens))],
    ["Tokens out", number(sum(usages, (usage) => usage.output_tokens))],
    ["Cost", isPriced ? dollars(sum(usages, (usage) => usage.cost)) : usages.length ? "Unknown" : "–"],
    ["Recoveries", number(sum([...task.turns.values()], (turn) => turn.losses.at(-1)?.count))],
  ];
}
