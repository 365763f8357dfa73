// One task: its figures, its timeline, its outcome and every step.

import { href } from "../address.js";
import { follow, get, poll } from "../api.js";
import { drawing, h, patch } from "../dom.js";
import { date, dollars, duration, number } from "../format.js";
import { onOverview } from "../overview.js";
import { Controls } from "../parts/controls.js";
import { outcome, requestOf } from "../parts/outcome.js";
import { card, heading, labelLinks, loading, named, notice, status, withCode } from "../parts/pieces.js";
import { storyLine } from "../parts/story.js";
import { timeline } from "../parts/timeline.js";
import { rowOf, waitCard } from "../parts/waits.js";
import { onArrival } from "../remote.js";
import { connected, now, Task } from "../task.js";

export function taskView(root, { id = "" }, signal) {
  const task = new Task(id);
  let [problem, latest] = [null, id];

  const redraw = drawing(signal, () => {
    if (problem) return patch(root, notice("This task cannot be shown", withCode(problem.message)));
    if (task.team === null) return patch(root, loading());
    const { pending } = controls;
    for (const about of pending.tasks) if (about.task_id === id && !task.acceptedAt) task.describe(about);
    const cards = [...task.waits.values()].filter((wait) => wait.approval_id || wait.question_id);
    const team = h("a", { href: href("team", { name: task.team }) }, named(task.team));
    const isRetried = task.result && latest !== id;
    patch(
      root,
      heading(
        ["Task ", h("bdi.id", null, id)],
        [
          status(task.status, task.result?.warnings),
          [" ", team, ` · submitted ${date(task.submittedAt)}`],
          labelLinks(task.labels, "tasks"),
        ],
        !task.result && controls.cancel(id),
        isRetried && h("a.button", { href: href("task", { id: latest }) }, "Open its retry"),
        task.result && task.result.status !== "done" && !isRetried && controls.retry(id, (again) => location.assign(href("task", { id: again }))),
        h("a.button", { href: href("chat", { team: task.team, session: task.session }) }, "Open session"),
      ),
      figures(task),
      card("Timeline", timeline(task, reveal)),
      h(
        "div.halves",
        null,
        card(
          "Exchange",
          h(
            "div.exchange",
            null,
            requestOf(task),
            cards.map((wait) => waitCard(rowOf(wait, task), controls)),
            outcome(task, pending.delay),
          ),
        ),
        card(
          "Steps",
          task.story.length ? task.story.map(storyLine) : h("p.muted", null, "No step has been stored yet."),
        ),
      ),
    );
  });
  const controls = new Controls(redraw);

  function reveal(eventId) {
    const step = root.querySelector(`.step[data-key="${CSS.escape(eventId)}"]`);
    if (step instanceof HTMLDetailsElement) step.open = true;
    step.firstChild.focus({ focusVisible: true });
  }

  function take(event) {
    const leadsTo = event.type === "open" ? event.leads_to : event.task_id;
    if (leadsTo !== id) return location.replace(href("task", { id: leadsTo })); // Its message has joined that task.
    if (event.type === "open") {
      connected(event, [task]);
      [task.team, task.session, task.submittedAt] = [event.team, event.session_id, event.submitted_at];
    } else task.take(event);
    redraw();
  }

  /** A task's events end with its result. After that it may still be retried, or erased. */
  async function checkOnIt() {
    if (problem || task.team === null) return;
    const found = await get("task/latest", { id }, signal).catch((error) => error);
    if (found.lasting) problem = found;
    else if (found.task_id && found.task_id !== latest) latest = found.task_id;
    else return;
    redraw();
  }

  follow("task/events", { id }, signal, take, (error) => {
    problem = error;
    redraw();
  });
  controls.watch(signal, () => task.team !== null && !task.result && { team: task.team, session: task.session });
  onArrival(signal, redraw);
  onOverview(signal, () => task.result || redraw());
  poll(signal, 1000, checkOnIt);
  poll(signal, 250, () => task.openTurns.length && redraw());
  redraw();
  return "Task";
}

function figures(task) {
  const all = (...types) => task.story.filter((event) => types.includes(event.type));
  const sum = (events, read) => events.reduce((total, event) => total + (read(event) ?? 0), 0);
  const usages = task.story.map((event) => event.usage).filter((usage) => usage?.input_tokens || usage?.output_tokens);
  const end = task.finishedAt ?? now();
  const isPriced = usages.length > 0 && usages.every((usage) => usage.cost != null);
  const shown = {
    Waited: duration(Math.max((task.startedAt ?? end) - task.submittedAt, 0)),
    Duration: task.startedAt ? duration(end - task.startedAt) : "–",
    "Model calls": number(all("model_call").length),
    "Tool calls": number(all("tool_call").length),
    "Tokens in": number(sum(usages, (usage) => usage.input_tokens)),
    "Tokens out": number(sum(usages, (usage) => usage.output_tokens)),
    Cost: isPriced ? dollars(sum(usages, (usage) => usage.cost)) : usages.length ? "Unknown" : "–",
    Recoveries: number(sum([...task.turns.values()], (turn) => turn.losses.at(-1)?.count)),
  };
  const figure = ([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value));
  return h("dl.figures", null, Object.entries(shown).map(figure));
}
